package saga

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
)

// maxLate bounds the runs in a row that are put off because their time had gone.
const maxLate = 5

// Advance makes one move, which is at most one run of one of the steps'
// functions, and returns the next state. It is for drivers: see [State].
//
// The run's context has the values of ctx. It ends with the step's timeout,
// counted from start, but not with ctx, because a write that is cut off is in
// doubt. To stop a saga, use [State.Cancel].
func (s *Saga[T]) Advance(ctx context.Context, state State, start time.Time) State {
	if !state.p.ready(start) {
		return state
	}
	m := move[T]{saga: s, progress: state.p.clone(), now: time.Now().UTC()}
	m.Due = time.Time{}
	m.make(context.WithoutCancel(ctx), start.UTC())
	if s.onEvent != nil && m.what != "" {
		s.onEvent(m.event(&state.p))
	}
	return State{m.progress}
}

func (m *move[T]) make(ctx context.Context, start time.Time) {
	t := m.task()
	if m.Saga != m.saga.name {
		m.halt(ReasonCorrupt, fmt.Sprintf("the state belongs to saga %q", m.Saga))
		return
	}
	if t.run == nil && !m.passesOver(m.At) {
		m.halt(ReasonStepGone, "the definition no longer has "+m.label(m.At, m.Undoing))
		return
	}
	if !m.Handover.IsZero() {
		m.takeOver()
		return
	}
	data, err := decode[T](m.Data)
	if err != nil {
		m.halt(ReasonCorrupt, err.Error())
		return
	}
	ctx = context.WithValue(ctx, actionKeyKey{}, m.key(m.At, false))
	if m.Next == nextAsk {
		m.ask(ctx, t, data)
	} else if end, ok := m.admit(t, start); ok {
		m.run(ctx, t, data, end)
	}
}

// admit returns the time by which a run must end, or moves on without one. It
// admits no run that State.Interrupted has not counted.
func (m *move[T]) admit(t task[T], start time.Time) (end time.Time, ok bool) {
	why := cmp.Or(m.stopped(start), m.stopped(m.now))
	switch {
	case m.open() && (why != "" || !t.policy.Keyed):
		m.Next = nextAsk
		return end, false
	case why != "":
		m.what = why
		m.compensate(why + " before step " + m.Steps[m.At].Name + " was applied")
		return end, false
	case m.now.Sub(start) > m.Limit/2:
		// Others take the saga over when its time is up, so a run with little of
		// it left would only be cut off.
		if m.Tries.Late++; m.Tries.Late >= maxLate {
			m.halt(ReasonLate, fmt.Sprintf("%v of the run's %v had gone before it could begin; check the store, the clocks and the step's timeout",
				m.now.Sub(start).Round(time.Millisecond), m.Limit))
		}
		return end, false
	}
	end = earlier(start, m.now).Add(m.Limit)
	if !m.Undoing && !m.Deadline.IsZero() {
		end = earlier(end, m.Deadline)
	}
	return end, true
}

func (m *move[T]) run(ctx context.Context, t task[T], data *T, end time.Time) {
	begin := policy.Begin
	if m.open() {
		begin = policy.Resume
	}
	ctx, op := begin(ctx, m.key(m.At, m.Undoing))
	record := operation.From(ctx)
	record.GivenUnasked()
	m.err = m.invoke(ctx, CallRun, end, func(ctx context.Context) error { return t.run(ctx, data) })
	rep := op.Report(m.err)
	m.ran(rep.Outcome, attemptsOf(rep), m.now)
	m.Tries.NoRepeat = m.Tries.NoRepeat || !repeatable(rep) || spent(record) || record.NestedAtRisk()
	m.Tries.Partial = m.Tries.Partial || record.NestedAtRisk() || record.State().Applied()

	if m.err == nil && rep.Outcome == policy.Succeeded {
		m.what = "succeeded"
		m.succeed(data)
		return
	}
	if m.err == nil {
		m.err = rep.Err() // the function overlooked that its write failed
	}
	r := m.current()
	r.Status, r.Error = rep.Status, describe(m.err)
	m.what = fmt.Sprintf("%s (%s)", r.Outcome, r.Error)
	if m.haltIfAsked(data) {
		return
	}
	m.planRetry(t, rep)
	if m.open() {
		m.doubt(t)
	} else {
		m.notApplied(t)
	}
}

func (m *move[T]) ask(ctx context.Context, t task[T], data *T) {
	if t.inquire == nil {
		m.what = fmt.Sprintf("%s (%s)", m.current().Outcome, m.current().Error)
		m.doubt(t)
		return
	}
	asked := m.now // the answer may be as old as the question
	var finding Finding
	ctx, op := policy.Begin(ctx, m.key(m.At, m.Undoing))
	operation.From(ctx).ForbidWrites()
	m.err = m.invoke(ctx, CallInquiry, m.now.Add(t.limit()), func(ctx context.Context) (err error) {
		finding, err = t.inquire(ctx, data)
		return err
	})
	m.what = "the inquiry says " + finding.String()
	if m.err != nil {
		finding, m.what = Undecided, "the inquiry failed ("+describe(m.err)+")"
	}
	if !m.haltIfAsked(data) {
		m.weigh(t, finding, data, asked, op.Report(m.err))
	}
}

// invoke runs one of the user's functions, and turns a panic into an error.
func (m *move[T]) invoke(ctx context.Context, call Call, end time.Time, fn func(context.Context) error) (err error) {
	ctx, cancel := context.WithDeadline(ctx, end)
	defer func() {
		if value := recover(); value != nil {
			err = newPanicError(value)
		}
		cancel()
		began := m.now
		m.now = time.Now().UTC()
		m.call, m.took = call, max(m.now.Sub(began), 0)
		if call == CallRun {
			m.Tries.Spent += m.took
		}
	}()
	if err = fn(ctx); err != nil {
		_ = describe(err) // an error's methods are the user's code too, and those of a typed nil panic
	}
	return err
}

func (m *move[T]) haltIfAsked(data *T) bool {
	if _, ok := errors.AsType[*panicError](m.err); ok {
		m.halt(ReasonPanic, describe(m.err))
		return true
	}
	_, asked := errors.AsType[personError](m.err)
	if asked && m.keep(data) {
		m.what = "asks for a person"
		m.halt(ReasonAsked, describe(m.err))
	}
	return asked
}

// spent reports whether the write may have been applied with nothing to protect a repeat.
func spent(record *operation.Op) bool {
	under, seen := record.State().Under()
	return seen && under.Basis == safety.Nothing
}

// attemptsOf counts what the chain sent for one run, or the run itself.
func attemptsOf(rep policy.Report) int {
	if inner, ok := errors.AsType[*policy.Error](rep.Cause); ok {
		return max(rep.Attempts, inner.Report.Attempts, 1)
	}
	return max(rep.Attempts, 1)
}

// reasonOf returns why the chain, or a policy.Do in the step, stopped trying.
func reasonOf(rep policy.Report) policy.Reason {
	if inner, ok := errors.AsType[*policy.Error](rep.Cause); ok {
		return cmp.Or(rep.Reason, inner.Report.Reason)
	}
	return rep.Reason
}

// repeatable reports whether a keyed run that ended in doubt is worth repeating,
// and safe to, as far as the run itself shows.
func repeatable(rep policy.Report) bool {
	if inner, ok := errors.AsType[*policy.Error](rep.Cause); ok && inner.Report.Key != "" && inner.Report.Key != rep.Key {
		return false // the write went out on another context, under another key
	}
	reason := reasonOf(rep)
	return reason != policy.ReasonUnsafe && reason != policy.ReasonPermanent && policy.OutcomeOf(rep.Cause) != policy.Permanent
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
