package policy

import (
	"cmp"
	"strconv"

	"github.com/saferetry/saferetry/internal/field"
	"github.com/saferetry/saferetry/internal/route"
)

// Route gives a named policy to the requests that match it.
//
// A request takes the route with the closest host: its own name, then the longest
// wildcard, then any host, and in each case a route with its port first. Among
// those it takes the most specific path, and then its own method over any. A
// request that matches no route takes the transport's default policy.
//
// Servers differ on dot segments and escaped slashes. If resolving them leads to
// another route, the request is Keyed, or a read, only if both routes say so.
type Route struct {
	// Name names the downstream, in errors, events and snapshots. Routes with one
	// name must have one policy, and share their state: one rate limit and one
	// bulkhead, and for each host one breaker and one budget.
	Name   string
	Policy Policy

	// Host is a host's name, with or without a port. "*.shops.test" matches every
	// subdomain at any depth, but not "shops.test", and "" matches any host. Each
	// host has limits of its own, unless a route of this name gives an exact host.
	Host string
	// Method is "" for any.
	Method string
	// PathPrefix matches whole segments: "/v1/pay" matches "/v1/pay/9" but not
	// "/v1/payouts". It is "" for any path. As in [net/http.ServeMux], "{id}"
	// stands for one segment, and a final "{$}" for the end of the path.
	PathPrefix string

	// Reads is a promise that a POST to this endpoint changes nothing, as with a
	// search. It is then retried as a GET is, and gets no key. The promise covers
	// only the path itself, unless PathPrefix ends in a variable such as
	// "{rest...}". A GraphQL endpoint is refused, because it also takes mutations.
	Reads bool

	// LimitsOf names another downstream whose rate limit and bulkhead this one
	// shares, while keeping its own policy, breaker and budget.
	LimitsOf string
}

// ValidateRoutes returns an error that names the first route that is bad in
// itself or contradicts another, or nil.
func ValidateRoutes(routes ...Route) error {
	named := make(map[string]*Route, len(routes))
	matches := make([]route.Route, len(routes))
	for i, r := range routes {
		if named[r.Name] == nil {
			named[r.Name] = &routes[i]
		}
		matches[i] = route.Route{Name: r.Name, Host: r.Host, Method: r.Method, PathPrefix: r.PathPrefix, Reads: r.Reads}
	}
	return route.Check(matches, func(i int) error {
		r := routes[i]
		return cmp.Or(r.Policy.Validate(), checkRouteName(r, named[r.Name]), checkSharedLimits(r, named[r.LimitsOf]))
	})
}

func checkRouteName(r Route, first *Route) error {
	switch {
	case r.Name == "":
		return &field.Error{Name: "name", Value: `""`, Want: "a name for the downstream"}
	case r.Policy.WithDefaults() != first.Policy.WithDefaults() || r.LimitsOf != first.LimitsOf:
		return &field.Error{Name: "name", Value: "used for two different policies", Want: "a name for each; LimitsOf shares their limits"}
	}
	return nil
}

func checkSharedLimits(r Route, owner *Route) error {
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
