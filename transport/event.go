package transport

import (
	"context"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/policy"
)

// EventKind says what an [Event] tells of. Later releases may add more.
type EventKind string

const (
	// EventAttempt follows an attempt, with its own Outcome, its Status or Err,
	// and its Duration as its timeout counts it. If it is an RPC whose status is
	// still to come, Reason says so, and the call's event waits for that status.
	EventAttempt EventKind = "attempt"
	// EventRetry comes before the wait of Duration for a retry, with the
	// Outcome, and the Status or Err, of the attempt that failed.
	EventRetry EventKind = "retry"
	// EventHedge comes before the second attempt of a slow read, which has taken Duration.
	EventHedge EventKind = "hedge"
	// EventWait says that the rate limit or the bulkhead, as Reason says, delays
	// an attempt. Duration is 0 if it is not known.
	EventWait EventKind = "wait"
	// EventRefusal says that an attempt was not sent, with Reason and Err.
	EventRefusal EventKind = "refusal"
	// EventCall ends each call, with the Outcome of its report and its Duration.
	// If the chain gave up, Reason says why. If there was doubt, SettledBy says
	// what ended it.
	EventCall EventKind = "call"
	// EventLookup follows a question to a lookup, with its Finding or Err, and
	// its Duration.
	EventLookup EventKind = "lookup"
	// EventCut says that the body of an attempt's response was cut short or
	// stalled, with Err. It may come after the call's own event.
	EventCut EventKind = "cut"
	// EventBreaker says that the breaker of Host went From one state To another.
	EventBreaker EventKind = "breaker"
	// EventTenantBreaker says that the breaker of one Tenant at Host went From
	// closed To open, or back.
	EventTenantBreaker EventKind = "tenant-breaker"
	// EventLimit says that the adaptive limit of Host has been set, to Limit, or
	// dropped, when Limit is 0. A snapshot shows how it moves in between.
	EventLimit EventKind = "limit"
	// EventEndpointDown says that the endpoint Host keeps failing. It is passed over,
	// and gets its first probe after Duration.
	EventEndpointDown EventKind = "endpoint-down"
	// EventEndpointUp says that an endpoint which was down has answered.
	EventEndpointUp EventKind = "endpoint-up"
	// EventFallback says that a read has failed for Reason, and its fallback was
	// asked. Status is that of the answer, or 0 if there was none. Err is the
	// fallback function's.
	EventFallback EventKind = "fallback"
	// EventForget says that state was forgotten to keep within the policy's
	// Remember. Err says how much. It has no Host.
	EventForget EventKind = "forget"
)

// Event is something that the chain did. It holds no query, header or body, as
// any of those can be a secret. Fields that its kind does not name are zero.
type Event struct {
	Kind       EventKind
	Downstream string // the route's name; "" for the default policy
	Host       string

	// These are set in every event of a call.
	EndpointOf string // the host in the caller's URL, if that has endpoints
	Route      string // the PathPrefix of its route, such as "/orders/{id}"; "" if there is none
	Method     string
	Key        string
	Attempt    int // the number of this attempt, or else of those made so far
	Tenant     string
	Priority   policy.Priority

	Outcome  policy.Outcome
	Status   int
	Err      error
	Duration time.Duration
	Reason   policy.Reason
	From, To circuit.State
	Limit    float64

	Finding   policy.Finding
	SettledBy policy.Settlement
}

func (h *hooks) emit(ctx context.Context, e Event) {
	if h == nil {
		return
	}
	for _, o := range h.observers.all() {
		o.observe(ctx, e)
	}
}

func (x *exchange) observed() bool { return x.hooks != nil && len(x.hooks.observers.all()) > 0 }

func (x *exchange) emit(e Event) {
	if !x.observed() {
		return
	}
	c := x.call
	e.Downstream, e.Host, e.Method = x.to.name, x.host.name, c.method
	e.Tenant, e.Priority, e.Route = x.tenant(), x.priority(), x.pattern()
	if x.tour != nil {
		e.EndpointOf = x.tour.origin
	}
	if e.Attempt == 0 {
		e.Attempt = c.earlierAttempts() + int(c.sends.Load())
	}
	if c.op != nil {
		e.Key = c.op.Summary().Key
	}
	x.hooks.emit(x.req.Context(), e)
}

func (x *exchange) emitLookup(finding policy.Finding, err error, took time.Duration) {
	if err != nil {
		err = redact.Error(err, x.req.URL)
	}
	x.emit(Event{Kind: EventLookup, Finding: finding, Err: err, Duration: took})
}

// emitCall tells of the call's end. A stream of an RPC ends with its status.
func (x *exchange) emitCall(r *receipt) {
	if !x.observed() {
		return
	}
	if stream := r.result.stream(); stream != nil {
		stream.whenEnded(func() { x.emitEnd(r) })
	} else {
		x.emitEnd(r)
	}
}

func (x *exchange) emitEnd(r *receipt) {
	rep := r.brief()
	if x.call.followsWrite() {
		rep.Outcome = r.result.Outcome // the write has had its own event
	}
	x.emit(Event{Kind: EventCall, Outcome: rep.Outcome, Status: rep.Status, Err: rep.Cause, Reason: rep.Reason, SettledBy: rep.SettledBy, Duration: x.call.clock.Elapsed()})
}
