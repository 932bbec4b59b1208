package transport

import (
	"cmp"
	"net/http"

	"github.com/saferetry/saferetry/policy"
)

// Transport is the whole chain. It is safe for concurrent use, and holds the
// breakers, budgets and limits of its downstreams, so make one and share it.
type Transport struct {
	top    http.RoundTripper
	base   http.RoundTripper
	router *router
}

// New returns a transport that calls every downstream under p, except those
// that [WithRoutes] names. Its error names the setting that is wrong.
func New(p policy.Policy, options ...Option) (*Transport, error) {
	cfg, err := configure(options)
	if err != nil {
		return nil, err
	}
	r := &router{hooks: cfg.hooks, limiters: cfg.limiters, hasAttemptLayers: len(cfg.attemptLayers) > 0}
	if err := cmp.Or(r.update(p, cfg.routes), r.endpoints.change(cfg.endpoints, false)); err != nil {
		return nil, err
	}

	// From the base upwards.
	chain := r.through(cfg.attemptLayers, newSend(cfg.base))
	chain = &attemptTimeout{chain}
	chain = adaptiveLimit(chain)
	chain = rateLimit(chain)
	chain = bulkhead(chain)
	chain = &breaker{&delivery{chain}}
	chain = &chooseEndpoint{chain}
	chain = tenantRateLimit(chain)
	chain = &hedge{chain}
	if cfg.hasTokens {
		chain = &authorize{chain}
	}
	chain = &resuming{&retry{chain}}
	chain = &findEndpoints{chain}
	chain = r.through(cfg.callLayers, chain)
	if len(cfg.callLayers) > 0 {
		chain = &lookUpRefused{chain}
	}
	chain = &key{chain}
	chain = &totalTimeout{chain}
	chain = &fallback{chain}
	return &Transport{top: &segment{router: r, first: chain, role: wholeChain}, base: cfg.base, router: r}, nil
}

// MustNew is [New] for settings that are fixed in the source. It panics if one is wrong.
func MustNew(p policy.Policy, options ...Option) *Transport {
	t, err := New(p, options...)
	if err != nil {
		panic("transport.MustNew: " + err.Error())
	}
	return t
}

// RoundTrip makes one call. If the final attempt got an HTTP response, it returns
// that response and a nil error, whatever its status. Otherwise it returns a
// [*policy.Error]. Pass both to [ReportOf].
//
// There is one exception. If a write without an operation may have been applied,
// and its last response would read as "not applied", that response comes inside
// the error.
//
// It never changes req, and always closes its body.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.top.RoundTrip(req)
}

// Update replaces the default policy and all the routes. A downstream that keeps
// its name keeps its breakers, budgets and limits, and calls in flight finish as
// they began. After an error nothing has changed.
func (t *Transport) Update(p policy.Policy, routes ...policy.Route) error {
	return t.router.update(p, routes)
}

// CloseIdleConnections closes those of the base, if it has that method.
func (t *Transport) CloseIdleConnections() { closeIdle(t.base) }
