package transport

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/internal/trip"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/blame"
)

// Breaker refuses requests to a host that keeps failing, as p.Breaker says.
// A 5xx, a timeout or a connection error is a failure. A 429, the caller's
// cancellation and a local refusal do not count.
//
// A caller's own deadline holds back only callers who would wait no longer, and
// a tenant's failures hold back only that tenant, unless most tenants are failing.
func Breaker(p policy.Policy) Layer {
	return alone(p, func(next step) step { return &breaker{&delivery{next}} })
}

type breaker struct{ next step }

// hostHealth is what a host keeps beside its breaker.
type hostHealth struct {
	openedAt  atomic.Pointer[time.Time] // nil unless the breaker is open or half open
	impatient trip.Fuse                 // counts the attempts that a caller's own deadline cut short
	tenants   blame.Tenants
	probes    holders[*atomic.Bool] // each is set if a request that shared the probe has failed
}

func (h *hostHealth) enter(state circuit.State) {
	switch state {
	case circuit.Open:
		h.openedAt.Store(new(time.Now()))
	case circuit.HalfOpen:
	default:
		h.openedAt.Store(nil)
	}
}

func (b *breaker) enter(x *exchange) handler {
	if x.to.policy.Breaker.Disabled {
		return b.next.enter(x)
	}
	return b
}

func (b *breaker) roundTrip(x *exchange) (r *result) {
	if x.closing {
		return b.passClose(x)
	}
	if failed, ok := x.host.health.probes.around(x); ok {
		if r = b.next.enter(x).roundTrip(x); r.health == circuit.Failure {
			failed.Store(true)
		}
		return r
	}

	v := visit{x: x, health: &x.host.health}
	defer v.end()
	var running *runner // a probe that has outlasted its turn
	err := v.admit()
	if err == nil {
		err = x.to.state.breakers.DoTimed(x.req.Context(), x.host.name, func() (circuit.Result, time.Duration) {
			if v.begin(); v.sharedFailed == nil || !x.mayNeverEnd() {
				r = b.next.enter(x).roundTrip(x)
			} else if r, running = b.probeBriefly(x); running != nil {
				return circuit.Ignored, 0
			}
			return v.count(r), r.took
		})
	}
	if err != nil {
		return x.refuse(policy.Transient, policy.ReasonBreaker, err)
	}
	if running != nil {
		v.end()
		r = running.win()
		x.countLate(r)
	}
	return r
}

// mayNeverEnd reports whether no timeout bounds the wait for the attempt's answer.
// The timeouts stand still while an upload moves, and a stream has none.
func (x *exchange) mayNeverEnd() bool {
	t := x.timeouts()
	return min(t.Total, t.Attempt) == policy.Forever || x.req.ContentLength >= longUpload || x.req.ContentLength <= 0 && !x.body.Empty()
}

// probeBriefly waits for a probe's result for as long as the breaker rests. After
// that it returns the attempt still running, so that another call may probe.
func (b *breaker) probeBriefly(x *exchange) (*result, *runner) {
	timer := time.NewTimer(x.to.tripRule.OpenFor)
	defer timer.Stop()
	probe := run(func() {}, func() *result { return b.next.enter(x).roundTrip(x) })
	select {
	case <-probe.done:
		return probe.win(), nil
	case <-timer.C:
		return nil, probe
	}
}

// visit takes one attempt past the two fuses that stand before a host's breaker,
// and decides which of the three its failure counts against.
type visit struct {
	x      *exchange
	health *hostHealth
	tenant *tenantState // nil unless it has failed before

	probesHost, probesTenant, probesImpatient bool
	sharedFailed                              *atomic.Bool // nil unless it is a probe
}

func (v *visit) admit() error {
	x := v.x
	if v.tenant = x.knownTenant(); v.tenant != nil && !v.pass(&v.tenant.fuse, &v.probesTenant) {
		return fmt.Errorf("%w for this tenant, whose calls keep failing", circuit.ErrOpen)
	}
	if !v.pass(&v.health.impatient, &v.probesImpatient) {
		holds, _ := v.health.impatient.Holds()
		return fmt.Errorf("%w for calls that wait %v or less, which get no answer in time", circuit.ErrOpen, holds.Round(time.Millisecond))
	}
	if at := v.health.openedAt.Load(); at != nil && x.tenant() != "" {
		if rests := time.Since(*at).Seconds() / x.to.tripRule.OpenFor.Seconds(); rests < 1+v.health.tenants.Handicap(x.tenantHash()) {
			return circuit.ErrOpen
		}
	}
	return nil
}

func (v *visit) pass(f *trip.Fuse, probe *bool) (ok bool) {
	x := v.x
	if !f.Active() || x.to.state.breakers.State(x.host.name) == circuit.ForcedClosed {
		return true
	}
	ok, *probe = f.Admit(&x.to.tripRule, x.patience(), time.Now())
	return ok
}

func (v *visit) begin() {
	v.probesHost = v.health.openedAt.Load() != nil && v.x.to.state.breakers.State(v.x.host.name) == circuit.HalfOpen
	if v.probesHost || v.probesTenant || v.probesImpatient {
		v.sharedFailed = new(atomic.Bool)
		v.health.probes.add(v.x, v.sharedFailed)
	}
}

// end gives up the attempt's probes. It may run more than once.
func (v *visit) end() {
	if v.sharedFailed != nil {
		v.health.probes.remove(v.x)
	}
	if v.probesTenant {
		v.tenant.fuse.EndProbe()
	}
	if v.probesImpatient {
		v.health.impatient.EndProbe()
	}
	v.sharedFailed, v.probesTenant, v.probesImpatient = nil, false, false
}

// count tells the fuses about a result, and returns what it means for the host's breaker.
func (v *visit) count(r *result) circuit.Result {
	switch {
	case r.health == circuit.Success:
		v.succeeded()
		return circuit.Success
	case r.health == circuit.Failure && v.x.cutShort(r):
		return v.failed(r.took, r.took)
	case r.health == circuit.Failure, v.sharedFailed != nil && v.sharedFailed.Load():
		return v.failed(r.took, trip.AnyWait)
	}
	return circuit.Ignored
}

func (v *visit) succeeded() {
	x := v.x
	v.health.impatient.Succeeded()
	if x.tenant() == "" {
		return
	}
	v.health.tenants.Succeeded(x.tenantHash(), time.Now())
	if v.tenant != nil && v.tenant.fuse.Succeeded() {
		x.emit(Event{Kind: EventTenantBreaker, From: circuit.Open, To: circuit.Closed})
	}
}

func (v *visit) failed(took, waited time.Duration) circuit.Result {
	x, rule, now := v.x, &v.x.to.tripRule, time.Now()
	if x.tenant() != "" {
		var window time.Duration
		if rule.Ratio > 0 {
			window = rule.Window
		}
		hostsFault := v.health.tenants.Failed(x.tenantHash(), v.probesHost, window, now) || v.probesHost || v.probesImpatient
		if (!hostsFault || v.probesTenant) && x.tenantAtHost().fuse.Failed(rule, v.probesTenant, took, waited, now) {
			x.emit(Event{Kind: EventTenantBreaker, From: circuit.Closed, To: circuit.Open})
		}
		if !hostsFault {
			return circuit.Ignored
		}
	}
	if waited == trip.AnyWait {
		return circuit.Failure
	}
	v.health.impatient.Failed(rule, v.probesImpatient, took, waited, now)
	return circuit.Ignored
}

// patience returns how long the caller lets an attempt take.
func (x *exchange) patience() time.Duration {
	if own := x.call.declared.timeouts.Attempt; own != 0 {
		return min(own, x.timeLeft())
	}
	return x.timeLeft()
}

// cutShort reports whether an attempt ran out of its caller's time well before
// the host had used the time that the policy gives it.
func (x *exchange) cutShort(r *result) bool {
	limits := &x.to.policy.Timeout
	allowed := min(limits.Attempt, limits.Total)
	return errors.Is(r.err, context.DeadlineExceeded) && r.took < allowed-allowed/10 && x.ranOut(r.took)
}

// ranOut tells the caller's deadline from a timeout of the base's own.
func (x *exchange) ranOut(took time.Duration) bool {
	own := x.call.declared.timeouts
	return x.timeLeft() <= 0 || own.Attempt != 0 && took >= own.Attempt || own.Total != 0 && x.call.clock.Now() >= own.Total
}
