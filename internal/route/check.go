package route

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/saferetry/saferetry/internal/field"
	"github.com/saferetry/saferetry/policy"
)

// Error says which route is bad. Err is a *field.Error.
type Error struct {
	Index int
	Name  string
	Err   error
}

func (e *Error) Error() string { return fmt.Sprintf("policy %q: %v", e.Name, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// Check returns an [*Error] for the first route that is bad in itself or
// contradicts another.
func Check(routes []policy.Route) error {
	named := make(map[string]*policy.Route, len(routes))
	for i := range routes {
		if named[routes[i].Name] == nil {
			named[routes[i].Name] = &routes[i]
		}
	}
	taken := make(map[pattern]string, len(routes))
	for i, r := range routes {
		p, err := patternOf(r)
		err = cmp.Or(err, r.Policy.Validate(), checkName(r, named[r.Name]), checkLimits(r, named[r.LimitsOf]))
		if other, ok := taken[p]; ok && err == nil {
			err = &field.Error{
				Name:  "routes",
				Value: strconv.Quote(cmp.Or(r.Method, "*") + " " + cmp.Or(r.Host, "*") + r.PathPrefix),
				Want:  fmt.Sprintf("a route that %q does not have already", other),
			}
		}
		if err != nil {
			return &Error{Index: i, Name: r.Name, Err: err}
		}
		taken[p] = r.Name
	}
	return nil
}

func checkName(r policy.Route, first *policy.Route) error {
	switch {
	case r.Name == "":
		return &field.Error{Name: "name", Value: `""`, Want: "a name for the downstream"}
	case r.Policy.WithDefaults() != first.Policy.WithDefaults() || r.LimitsOf != first.LimitsOf:
		return &field.Error{Name: "name", Value: "used for two different policies", Want: "a name for each; LimitsOf shares their limits"}
	}
	return nil
}

func checkLimits(r policy.Route, owner *policy.Route) error {
	if r.LimitsOf == "" {
		return nil
	}
	bad := func(want string) error {
		return &field.Error{Name: "limitsOf", Value: strconv.Quote(r.LimitsOf), Want: want}
	}
	switch {
	case owner == nil || r.LimitsOf == r.Name:
		return bad("the name of another downstream that has a route")
	case owner.LimitsOf != "":
		return bad("a downstream with limits of its own, such as " + strconv.Quote(owner.LimitsOf))
	}
	own, shared := r.Policy.WithDefaults(), owner.Policy.WithDefaults()
	if own.Rate.PerSecond != 0 && own.Rate != shared.Rate || own.Bulkhead.MaxInFlight != 0 && own.Bulkhead != shared.Bulkhead {
		return bad("no other rate or bulkhead beside it")
	}
	if own.Rate.FollowServer && !shared.Rate.FollowServer {
		return bad("a downstream that follows the server too")
	}
	return nil
}
