package transport

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/saferetry/saferetry/internal/later"
	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/policy"
)

// declarations is what a context says about the calls made with it.
type declarations struct {
	read            bool
	keyed, keyedSet bool
	timeouts        policy.Timeouts
	tenant          tenant

	// The scopes in which AsRead and AsKeyed were used. A write that is declared
	// later is not what they spoke of.
	readIn, keyedIn *operation.Scope

	// promise is the value that the latest AsRead or AsKeyed made. Within and ForTenant
	// copy it, so it tells a layer's own promise from one that the layer has inherited.
	promise *declarations
}

var undeclared declarations

type declarationsKey = later.Key

// ForWrite implements [later.Source].
func (d *declarations) ForWrite(scope *operation.Scope) later.Declared {
	t := d.timeouts
	kept := later.Declared{Tenant: d.tenant.id, Total: t.Total, Attempt: t.Attempt, BodyIdle: t.BodyIdle, Settle: t.Settle}
	// A promise that was made for one operation's write does not pass to the next.
	if d.keyedSet && (!d.keyed || !scope.OutlivesWrite(d.keyedIn, nil)) {
		kept.Keyed = new(d.keyed)
	}
	return kept
}

// AsRead declares that the calls made with the returned context change nothing,
// whatever their method: a GraphQL query, a search or a token request. They are
// retried as a GET is, get no key, and pass freely through an operation.
//
// Whatever declares a write on that context afterwards ends this: [AsKeyed],
// [policy.Begin], [policy.Resume], [policy.Restore], [policy.Do] or a saga's step.
// A function under [policy.Idempotent] declares none, unless it calls [policy.KeyOf], or
// sends a PUT, a PATCH, a DELETE, or a key of the caller's in the policy's Key.Header.
func AsRead(ctx context.Context) context.Context {
	return declare(ctx, func(d *declarations) { d.read, d.readIn, d.promise = true, operation.ScopeOf(ctx), d })
}

// AsKeyed says whether the downstream honours the key of the writes made with the
// returned context, in place of their policy's Keyed.
func AsKeyed(ctx context.Context, keyed bool) context.Context {
	return declare(ctx, func(d *declarations) {
		d.read, d.keyed, d.keyedSet, d.keyedIn, d.promise = false, keyed, true, operation.ScopeOf(ctx), d
	})
}

// Within gives the calls made with the returned context other timeouts, longer
// or shorter. A zero field keeps the policy's; a negative one is already over.
func Within(ctx context.Context, timeouts policy.Timeouts) context.Context {
	return declare(ctx, func(d *declarations) { d.timeouts = overlay(timeouts, d.timeouts) })
}

// ForTenant says on whose behalf the calls with the returned context are made. The
// id goes into tickets, so it should not be a secret. A write that may have been
// applied for one tenant is not repeated for another, whose keys may be kept apart.
func ForTenant(ctx context.Context, tenant string) context.Context {
	return declare(ctx, func(d *declarations) { d.tenant = tenantNamed(tenant) })
}

func declare(ctx context.Context, change func(*declarations)) context.Context {
	d := *declarationsOf(ctx)
	change(&d)
	return context.WithValue(ctx, declarationsKey{}, &d)
}

func declarationsOf(ctx context.Context) *declarations {
	if d, ok := ctx.Value(declarationsKey{}).(*declarations); ok {
		return d
	}
	return &undeclared
}

// without returns what holds for a layer's own call, made during one that has declared outer.
func (d *declarations) without(outer *declarations) *declarations {
	switch {
	case d == outer:
		return &declarations{tenant: d.tenant}
	case d.promise != outer.promise:
		return d
	}
	return &declarations{tenant: d.tenant, timeouts: d.timeouts, keyedSet: d.deniesKeys()}
}

// deniesKeys reports whether AsKeyed has said that the downstream ignores keys.
func (d *declarations) deniesKeys() bool { return d.keyedSet && !d.keyed }

// reads reports whether AsRead holds for a request in the given scope. Inside a later
// Do it does so only for a request that could be a query. keyHeader is "" until the
// request's policy is known.
func (d *declarations) reads(req *http.Request, scope *operation.Scope, keyHeader string) bool {
	if !d.read || d.readIn == scope {
		return d.read
	}
	switch req.Method {
	case http.MethodPut, http.MethodPatch, http.MethodDelete:
		return false
	}
	names := func(header string) bool { return scope.Op().NamesWrite(strings.Trim(req.Header.Get(header), `"`)) }
	return scope.DeclaresNoWriteSince(d.readIn) && !names("Idempotency-Key") && !names(keyHeader)
}

func overlay(over, under policy.Timeouts) policy.Timeouts {
	return policy.Timeouts{
		Total:    cmp.Or(over.Total, under.Total),
		Attempt:  cmp.Or(over.Attempt, under.Attempt),
		BodyIdle: cmp.Or(over.BodyIdle, under.BodyIdle),
		Settle:   cmp.Or(over.Settle, under.Settle),
	}
}

func (x *exchange) timeouts() policy.Timeouts {
	t := x.call.rpcTimeouts(x.to.policy.Timeout)
	if own := x.call.declared.timeouts; own != (policy.Timeouts{}) {
		return overlay(own, t)
	}
	return t
}

// longestSettle returns the longest Timeout.Settle of this chain and those stacked on it.
func (x *exchange) longestSettle() (settle time.Duration) {
	for chain := range x.stack {
		settle = max(settle, chain.timeouts().Settle)
	}
	return settle
}

// contract returns the policy by which keys travel and answers are read. In a
// chain of separate layers it is the retry layer's, or else the first layer's.
func (x *exchange) contract() *policy.Policy {
	if x.chosenContract != nil {
		return x.chosenContract
	}
	return &x.to.policy
}

func (x *exchange) keyed() bool {
	if x.keysDenied {
		return false
	}
	d := x.call.declared
	if !d.keyedSet {
		return x.contract().Keyed
	}
	// A promise that was made for one operation's write does not pass to the next.
	if d.keyed && operation.ScopeOf(x.req.Context()).OutlivesWrite(d.keyedIn, x.call.op) {
		return x.contract().Keyed
	}
	return d.keyed
}
