package transport

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/saferetry/saferetry/internal/route"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
)

// target is where an attempt goes, and for whom. A step that chooses among a
// downstream's endpoints sets it anew for each attempt.
type target struct {
	host *host // the endpoint's state
	tour *tour // nil unless the caller's host has endpoints

	// keyStore names the hosts that know the endpoint's keys. If it is nil, the
	// policy or the request's Host header says.
	keyStore *string
}

func (x *exchange) tenant() string { return x.call.declared.tenant.id }

// storeName returns the key store that the request goes to.
func (x *exchange) storeName() string {
	if x.keyStore != nil {
		return *x.keyStore
	}
	if named := x.contract().Key.Store; named != "" {
		return named
	}
	return hostHeader(x.req)
}

// hostHeader returns the one spelling of the host that a request names to the
// server. A balancer that changes only the URL's address leaves it alone.
func hostHeader(req *http.Request) string {
	if req.Host == "" || req.Host == req.URL.Host {
		return route.Host(req.URL)
	}
	return route.Host(&url.URL{Scheme: req.URL.Scheme, Host: req.Host})
}

// method returns the method that the downstream will act on. A layer may have changed the
// caller's, or may only carry it in a POST, as X-HTTP-Method-Override does.
func (x *exchange) method() string {
	called, sent := x.call.method, cmp.Or(x.req.Method, http.MethodGet)
	if sent == called || strings.EqualFold(x.req.URL.Query().Get("_method"), called) {
		return called
	}
	for name, values := range x.req.Header {
		if strings.Contains(strings.ToLower(name), "method") && len(values) > 0 && strings.EqualFold(values[0], called) {
			return called
		}
	}
	return sent
}

// protection says why a repeat of the write, as it stands here, would be harmless.
func (x *exchange) protection() (safety.Protection, error) {
	key, err := x.honouredKey()
	rule := &x.contract().Key
	p := safety.Protection{Key: key, Tenant: x.tenant(), Store: x.storeName()}
	if key != "" && !rule.InBody {
		p.Header, p.Quoted = rule.Header, rule.Quoted
	}
	switch {
	case classify.IsIdempotent(x.method()):
		p.Basis = safety.Method
	case x.keyedBy(key):
		p.Basis = safety.Key
		if x.forgetsFailures() {
			p.Basis = safety.KeyOnSuccess
		}
	}
	return p, err
}

// forgetsFailures reports whether any stacked chain says that keys are kept only on success.
func (x *exchange) forgetsFailures() bool {
	return x.anyContract(func(p *policy.Policy) bool { return p.Key.SuccessOnly })
}

// keyedBy reports whether the downstream applies the write once for that key.
func (x *exchange) keyedBy(key string) bool {
	return key != "" && x.keyed() && honoursKey(&x.contract().Key, x.method())
}

// attemptUnder describes an attempt that begins at now to the state machine.
func (x *exchange) attemptUnder(p safety.Protection, now time.Time, takes time.Duration) safety.Attempt {
	a := safety.Attempt{Protection: p, Now: now, Takes: takes, ManyStores: x.manyStores}
	if at, ok := x.req.Context().Deadline(); ok {
		a.Takes = min(a.Takes, at.Sub(now))
	}
	a = a.Settling(x.timeouts().Settle)
	for chain := range x.stack {
		if kept := chain.contract().Key.Retention; kept > 0 && (a.Retention == 0 || kept < a.Retention) {
			a.Retention = kept
		}
	}
	return a
}
