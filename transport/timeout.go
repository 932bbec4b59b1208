package transport

import (
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/deadline"
)

// TotalTimeout bounds all that is below it by p.Timeout.Total, until response headers.
func TotalTimeout(p policy.Policy) Layer {
	return alone(p, func(next step) step { return &totalTimeout{next} })
}

// AttemptTimeout bounds each request by p.Timeout.Attempt, until response
// headers, and then each read of the body by p.Timeout.BodyIdle.
func AttemptTimeout(p policy.Policy) Layer {
	return alone(p, func(next step) step { return &attemptTimeout{next} })
}

// The timeouts only say how much time there is. Each wait below them keeps to
// that, and send arms one timer for both.
type totalTimeout struct{ next step }

func (t *totalTimeout) roundTrip(x *exchange) *result {
	x.deadline = deadline.Sooner(x.deadline, deadline.After(x.entered, x.timeouts().Total))
	return t.next.roundTrip(x)
}

type attemptTimeout struct{ next step }

func (t *attemptTimeout) roundTrip(x *exchange) *result {
	timeouts := x.timeouts()
	x.attempt, x.bodyIdle = timeouts.Attempt, timeouts.BodyIdle
	return t.next.roundTrip(x)
}
