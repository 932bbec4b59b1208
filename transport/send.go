package transport

import (
	"errors"
	"net/http"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
	"github.com/saferetry/saferetry/transport/internal/deadline"
)

// send is the last step of a segment: it hands one attempt to what is below.
// Every send asks the operation whether a write may leave, and the one nearest
// the base has the last word, so no order of layers can repeat a write unsafely.
type send struct {
	next   http.RoundTripper
	direct bool // next is net/http itself
	ours   bool // next is another segment
	opens  bool // next is a run of the user's layers, which ends in another segment
}

func newSend(next http.RoundTripper) *send {
	_, direct := next.(*http.Transport)
	_, segment := next.(*segment)
	_, whole := next.(*Transport)
	return &send{next: next, direct: direct, ours: segment || whole}
}

func (s *send) roundTrip(x *exchange) *result {
	if err := interruption(x.req); err != nil {
		return x.refuse(policy.Transient, reasonFor(err), err)
	}
	now := x.call.clock.Now()
	until := deadline.Sooner(x.deadline, deadline.After(now, x.attempt))
	if until.Left(now) <= 0 {
		return x.refuse(policy.Transient, policy.ReasonDeadline, until.Err())
	}

	a := x.call.newAttempt()
	a.x, a.began, a.deadline, a.amongLayers = x, now, until, s.opens || x.amongLayers
	a.provisional = !s.direct && (s.ours || a.amongLayers || x.sendsBelow > 0)
	if err := a.admit(s.ours); err != nil {
		reason := policy.ReasonPermanent
		if errors.Is(err, ErrOperation) {
			reason = policy.ReasonUnsafe
		}
		return x.refuse(policy.Permanent, reason, err)
	}
	body, err := x.body.Open()
	if err != nil {
		a.withdraw()
		return x.refuse(policy.Transient, policy.ReasonBody, redact.Error(err, x.req.URL))
	}

	var r *result
	defer func() {
		if r.response() == nil { // after a panic too
			a.end()
		}
	}()
	r = a.judge(s.next.RoundTrip(a.start(body, s.direct)))
	return r
}

// admit describes the attempt, and has the operation admit a write.
func (a *attempt) admit(toSegment bool) error {
	x, c := a.x, a.x.call
	a.facts = classify.Attempt{Read: c.read, Delete: c.method == http.MethodDelete}
	if !c.read {
		key, err := x.honouredKey()
		if err != nil {
			return err
		}
		a.facts.HasKey = key.Value != ""
		a.facts.Keyed = a.facts.HasKey && x.keyed() && honoursKey(&x.contract().Key, c.method)
		admission, err := c.op.Admit(operation.Send{
			Key: key, Keyed: a.facts.Keyed, Idempotent: classify.IsIdempotent(c.method),
			Provisional: a.provisional, MayGetKey: toSegment || !x.finalTerms || x.keyed(),
		})
		if err != nil {
			return err
		}
		a.facts.FirstArrival, a.facts.InDoubt = admission.FirstArrival, admission.InDoubt
	}
	a.admitted = true
	a.number = c.earlierAttempts() + int(c.sends.Add(1))
	return nil
}

// withdraw takes back the admission of an attempt that does not leave from here.
func (a *attempt) withdraw() {
	if !a.admitted {
		return
	}
	a.admitted = false
	a.x.call.sends.Add(-1)
	if op := a.x.call.op; op != nil {
		op.Withdraw()
	}
}
