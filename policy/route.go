package policy

// Route gives a named policy to the requests that match it.
//
// A request takes the route with the closest host (with its port, without, then
// any), then the longest prefix, then its own method over any. A request that
// matches none takes the transport's default policy. If resolving a path's dot
// segments and escaped slashes leads to another route, it takes one that is not Keyed.
type Route struct {
	// Name names the downstream, in errors, events and snapshots. Routes with one
	// name must have one policy, and share their state: one rate limit and one
	// bulkhead, and for each host one breaker and one budget.
	Name   string
	Policy Policy

	// Host is a host's name, with or without a port. If it is "", any host
	// matches, and each has limits of its own.
	Host string
	// Method is "" for any.
	Method string
	// PathPrefix matches whole segments: "/v1/pay" matches "/v1/pay/9" but not
	// "/v1/payouts". It is "" for any path.
	PathPrefix string

	// LimitsOf names another downstream whose rate limit and bulkhead this one
	// shares, while keeping its own policy, breaker and budget.
	LimitsOf string
}
