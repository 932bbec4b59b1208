package route

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/saferetry/saferetry/internal/field"
)

// Route is the part of a policy.Route that says which requests it takes.
type Route struct {
	Name, Host, Method, PathPrefix string
}

// Error says which route is bad. Err is a *field.Error.
type Error struct {
	Index int
	Name  string
	Err   error
}

func (e *Error) Error() string { return fmt.Sprintf("policy %q: %v", e.Name, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// Check returns an [*Error] for the first route that is misspelt, fails
// checkPolicy, or takes the same requests as another.
func Check(routes []Route, checkPolicy func(index int) error) error {
	taken := make(map[pattern]string, len(routes))
	for i, r := range routes {
		p, err := patternOf(r)
		err = cmp.Or(err, checkPolicy(i))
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
