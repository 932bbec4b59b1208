package transport

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
	"github.com/saferetry/saferetry/transport/internal/deadline"
)

// send is the last step of a segment: it hands one attempt to what is below.
// Every send asks the operation whether a write may leave, and the one nearest
// the base has the last word, so no order of layers can repeat a write unsafely.
type send struct {
	next  http.RoundTripper
	below below
}

func newSend(next http.RoundTripper) *send { return &send{next: next, below: whatIs(next)} }

func (s *send) enter(*exchange) handler { return s }

func (s *send) roundTrip(x *exchange) *result {
	date := time.Now()
	now := x.call.clock.At(date)
	until := deadline.Sooner(x.deadline, deadline.After(now, x.attempt))
	if refusal := x.refuseIfLate(until, now); refusal != nil {
		return refusal
	}
	if op := x.call.op; op != nil && !op.Declared() && (x.contract().RequireOperation || x.to.policy.RequireOperation) {
		return x.refuse(policy.Permanent, policy.ReasonOperation, operation.ErrRequired)
	}

	a := x.call.newAttempt()
	a.x, a.began, a.deadline, a.below, a.tentative = x, now, until, s.below, x.handsOn(s.below)
	var under safety.Protection
	if err := a.admit(date, &under); errors.Is(err, ErrOperation) {
		refusal := x.refuse(policy.Permanent, policy.ReasonUnsafe, err)
		refusal.rare = &rare{refusedUnder: x.contract()}
		return refusal
	} else if err != nil {
		return x.refuse(policy.Permanent, policy.ReasonPermanent, err)
	}
	if refusal := a.saveTicket(); refusal != nil {
		a.withdraw()
		return refusal
	}
	body, err := x.body.Open()
	if err != nil {
		a.withdraw()
		return x.refuse(policy.Transient, policy.ReasonBody, redact.Error(err, x.req.URL))
	}

	a.attach(s)
	var r *result
	defer func() {
		if r.response() == nil { // after a panic too
			a.end()
		}
	}()
	resp, err := s.next.RoundTrip(a.start(body))
	if r = a.judge(resp, err, &under); x.call.read && err == nil && r.from == a {
		x.noteAnsweredRead(r)
	}
	return r
}

// refuseIfLate refuses an attempt whose caller has left, or whose time is up.
func (x *exchange) refuseIfLate(until deadline.Deadline, now time.Duration) *result {
	if err := interruption(x.req); err != nil {
		return x.refuse(policy.Transient, reasonFor(err), err)
	}
	if until.Left(now) <= 0 {
		return x.refuse(policy.Transient, policy.ReasonDeadline, until.Err())
	}
	return nil
}

// admit describes the attempt, and has the operation admit a write. It sets p
// to the protection of that write.
func (a *attempt) admit(now time.Time, p *safety.Protection) error {
	x, c := a.x, a.x.call
	a.facts = classify.Attempt{Read: c.read, Delete: c.method == http.MethodDelete}
	if !c.read {
		var err error
		*p, err = x.protection()
		if err = cmp.Or(err, x.checkFirstSent(p.Key)); err != nil {
			return err
		}
		if !a.tentative && c.op.Declared() {
			if x.req.Response == nil {
				c.op.LeavesFor(p.Store, hostHeader(x.req), x.tenant())
			} else {
				c.op.RedirectedTo(p.Store, hostHeader(x.req), x.tenant())
			}
			if err := c.op.KeepToStore(operation.ScopeOf(x.req.Context()), x.contract().Key.Store); err != nil {
				return err
			}
		}
		asked := x.attemptUnder(*p, now, a.deadline.Left(a.began))
		asked.Tentative = a.tentative
		admission, err := c.op.Admit(asked, x.mayGetKey(a.below))
		if err != nil {
			return err
		}
		a.facts.Key, a.facts.Keyed, a.facts.Ticketed = p.Key, x.keyedBy(p.Key), admission.Ticketed
		a.facts.NewKey, a.facts.SaidNew, a.facts.InDoubt = admission.NewKey, admission.SaidNew, admission.InDoubt
		a.facts.Dated = admission.Dated
	}
	a.admitted = true
	a.number = int32(c.earlierAttempts()) + c.sends.Add(1)
	return nil
}

// saveTicket runs the operation's hook for a write that may leave from here.
func (a *attempt) saveTicket() *result {
	x, op := a.x, a.x.call.op
	if op == nil || !op.Declared() || a.below == ourSegment {
		return nil
	}
	if !a.tentative || !a.facts.InDoubt { // a tentative repeat may yet be refused
		op.NoteSend(x.hosts(), x.longestSettle(), x.contract().Key.Retention)
	}
	if err := op.SaveTickets(x.req.Context()); err != nil {
		return x.refuse(policy.Transient, policy.ReasonTicket, cmp.Or(interruption(x.req), err))
	}
	return x.refuseIfLate(a.deadline, x.call.clock.Now()) // the hook may have taken long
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
