package transport

import (
	"cmp"
	"context"

	"github.com/saferetry/saferetry/policy"
)

// declarations is what a context says about the calls made with it.
type declarations struct {
	read            bool
	keyed, keyedSet bool
	timeouts        policy.Timeouts
}

var undeclared declarations

type declarationsKey struct{}

// AsRead declares that the calls made with the returned context change nothing,
// whatever their method: a GraphQL query, a search or a token request. They are
// retried as a GET is, get no key, and pass freely through an operation.
func AsRead(ctx context.Context) context.Context {
	d := *declarationsOf(ctx)
	d.read = true
	return context.WithValue(ctx, declarationsKey{}, &d)
}

// AsKeyed says whether the downstream honours the key of the calls made with the
// returned context, in place of their policy's Keyed.
func AsKeyed(ctx context.Context, keyed bool) context.Context {
	d := *declarationsOf(ctx)
	d.keyed, d.keyedSet = keyed, true
	return context.WithValue(ctx, declarationsKey{}, &d)
}

// Within gives the calls made with the returned context other timeouts, longer
// or shorter. A zero field keeps the policy's; a negative one is already over.
func Within(ctx context.Context, timeouts policy.Timeouts) context.Context {
	d := *declarationsOf(ctx)
	d.timeouts = overlay(timeouts, d.timeouts)
	return context.WithValue(ctx, declarationsKey{}, &d)
}

func declarationsOf(ctx context.Context) *declarations {
	if d, ok := ctx.Value(declarationsKey{}).(*declarations); ok {
		return d
	}
	return &undeclared
}

func overlay(over, under policy.Timeouts) policy.Timeouts {
	return policy.Timeouts{
		Total:    cmp.Or(over.Total, under.Total),
		Attempt:  cmp.Or(over.Attempt, under.Attempt),
		BodyIdle: cmp.Or(over.BodyIdle, under.BodyIdle),
	}
}

func (x *exchange) timeouts() policy.Timeouts {
	return overlay(x.call.declared.timeouts, x.to.policy.Timeout)
}

// contract returns the policy by which keys travel and answers are read. In a
// chain of separate layers it is the retry layer's, or else the first layer's.
func (x *exchange) contract() *policy.Policy {
	return cmp.Or(x.terms, &x.to.policy)
}

func (x *exchange) keyed() bool {
	if d := x.call.declared; d.keyedSet {
		return d.keyed
	}
	return x.contract().Keyed
}
