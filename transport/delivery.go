package transport

import (
	"io"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/transport/internal/resume"
)

// delivery stands below the breaker, and tells it how the body of a read ended.
// Good headers would break any run of failures. So after a host has cut a body,
// a read counts as a success only at its end, until one gets there.
type delivery struct{ next step }

func (d *delivery) enter(x *exchange) handler {
	if !x.call.read || x.to.policy.Breaker.Disabled {
		return d.next.enter(x)
	}
	return d
}

func (d *delivery) roundTrip(x *exchange) *result {
	r := d.next.enter(x).roundTrip(x)
	if r.health != circuit.Success || r.resp == nil || !resume.Applies(r.resp) {
		return r
	}
	body := &deliveredBody{ReadCloser: r.resp.Body, x: x, sized: r.resp.ContentLength > 0}
	if body.owed = x.host.cutsBodies.Load(); body.owed {
		r.health = circuit.Ignored
	}
	r.resp.Body = body
	return r
}

type deliveredBody struct {
	io.ReadCloser
	x     *exchange
	sized bool // so it is not a feed, which may be quiet for long
	owed  bool // its success has not been counted
	told  atomic.Bool
}

func (b *deliveredBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	switch {
	case err == nil:
	case !resume.IsCut(err):
		b.tell(circuit.Success)
	case interruption(b.x.req) != nil, !b.sized && isTimeout(err):
		b.tell(circuit.Ignored)
	default:
		b.tell(circuit.Failure)
	}
	return n, err
}

// Close takes a caller who needs no more for satisfied, as many stop before the
// end. A resumed body is also closed for being of another version.
func (b *deliveredBody) Close() error {
	if b.x.resumed {
		b.tell(circuit.Ignored)
	}
	b.tell(circuit.Success)
	return b.ReadCloser.Close()
}

func (b *deliveredBody) tell(health circuit.Result) {
	if b.told.Swap(true) || health == circuit.Ignored || health == circuit.Success && !b.owed {
		return
	}
	b.x.host.cutsBodies.Store(health == circuit.Failure)
	b.x.tellBreaker(health)
}

// tellBreaker counts what became known after its attempt had returned.
func (x *exchange) tellBreaker(health circuit.Result) { x.countLate(&result{health: health}) }

// countLate counts a result that the breaker is not waiting for.
func (x *exchange) countLate(r *result) {
	if x.to.policy.Breaker.Disabled {
		return
	}
	v := visit{x: x, health: &x.host.health, tenant: x.knownTenant()}
	// An open breaker refuses the news, and needs none.
	_ = x.to.state.breakers.DoTimed(x.req.Context(), x.host.name, func() (circuit.Result, time.Duration) {
		return v.count(r), r.took
	})
}
