package transport

import (
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
)

// Breaker refuses requests to a host that keeps failing, as p.Breaker says.
// A 5xx, a timeout or a connection error is a failure. A 429, the caller's
// cancellation and a local refusal do not count.
func Breaker(p policy.Policy) Layer {
	return alone(p, func(next step) step { return &breaker{next} })
}

type breaker struct{ next step }

func (b *breaker) roundTrip(x *exchange) (r *result) {
	if x.to.policy.Breaker.Disabled {
		return b.next.roundTrip(x)
	}
	err := x.to.state.breakers.DoTimed(x.req.Context(), x.hostName, func() (circuit.Result, time.Duration) {
		r = b.next.roundTrip(x)
		return r.health, r.took
	})
	if err != nil {
		return x.refuse(policy.Transient, policy.ReasonBreaker, err)
	}
	return r
}
