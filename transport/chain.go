package transport

import (
	"cmp"
	"errors"
	"net/http"
	"slices"

	"github.com/saferetry/saferetry/policy"
)

// Layer wraps a RoundTripper. A layer of your own should pass each request on to
// next with a context derived from the request's.
//
// Each layer of this package reads its own part of the policy that it is given,
// and has state of its own each time it is applied. If that policy is bad, it
// refuses every call with the error of [policy.Policy.Validate].
type Layer = func(next http.RoundTripper) http.RoundTripper

var errNilLayer = errors.New("a layer is nil")

// Chain composes layers over base, outermost first. A nil base means the default
// of [New]. Both invariants hold in any order, and whatever the other layers
// repeat: a write that is unsafe to send again is refused just above the base.
//
// Keys and answers are read by the policy of the [Retry] layer, or without one
// by that of the first layer of this package.
func Chain(base http.RoundTripper, layers ...Layer) http.RoundTripper {
	if base == nil {
		base = newBase()
	}
	r := &router{}
	if slices.ContainsFunc(layers, func(l Layer) bool { return l == nil }) {
		return r.broken(errNilLayer)
	}
	if err := cmp.Or(checkBase(base), r.update(policy.Policy{}, nil)); err != nil {
		return r.broken(err)
	}
	r.borrows = true
	return &segment{router: r, first: r.through(layers, newSend(base)), below: base}
}

// through puts the user's layers in front of next.
func (r *router) through(layers []Layer, next step) step {
	if len(layers) == 0 {
		return next
	}
	var rt http.RoundTripper = &segment{router: r, first: next, role: afterLayers}
	for _, layer := range slices.Backward(layers) {
		rt = layer(rt)
	}
	return &send{next: rt, below: usersLayers}
}

// alone makes a Layer of one step.
func alone(p policy.Policy, wrap func(next step) step) Layer {
	return func(next http.RoundTripper) http.RoundTripper {
		if next == nil {
			next = newBase()
		}
		r := &router{}
		if err := cmp.Or(checkBase(next), r.update(p, nil)); err != nil {
			return r.broken(err)
		}
		return &segment{router: r, first: wrap(newSend(next)), below: next}
	}
}

// broken returns a RoundTripper that refuses every call with err.
func (r *router) broken(err error) http.RoundTripper {
	_ = r.update(policy.Policy{}, nil) // the zero policy is valid
	return &segment{router: r, first: misconfigured{err}}
}

type misconfigured struct{ err error }

func (m misconfigured) enter(x *exchange) handler {
	return refused{x.refuse(policy.Permanent, policy.ReasonPermanent, m.err)}
}
