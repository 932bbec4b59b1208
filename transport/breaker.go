package transport

import (
	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
)

// Breaker refuses requests to a host that keeps failing, as p.Breaker says.
// A 5xx, a timeout or a connection error is a failure. A 429, the caller's
// cancellation and a local refusal do not count.
func Breaker(p policy.Policy) Layer {
	return alone(p, func(next step) step { return breaker{next} })
}

type breaker struct{ next step }

func (b breaker) roundTrip(x exchange) (r result) {
	if x.to.policy.Breaker.Disabled {
		return b.next.roundTrip(x)
	}
	err := x.to.state.breakers.Do(x.req.Context(), x.hostName, func() circuit.Result {
		r = b.next.roundTrip(x)
		return r.health
	})
	if err != nil {
		return x.refuse(policy.Transient, policy.ReasonBreaker, err)
	}
	return r
}
