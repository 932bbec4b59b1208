package saga

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/saferetry/saferetry/internal/asking"
	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
)

// maxLate bounds the runs in a row that are put off because their time had gone.
const maxLate = 5

// Advance makes one move, which is at most one run of one of the steps'
// functions, and returns the next state. It is for drivers: see [State].
//
// The run's context has the values of ctx, but not its operation. It ends with the
// step's timeout, counted from start. It does not end with ctx, because a write
// that is cut off is in doubt. To stop a saga, use [State.Cancel].
func (s *Saga[T]) Advance(ctx context.Context, state State, start time.Time) State {
	return s.AdvanceSaving(ctx, state, start, nil)
}

// AdvanceSaving is [Saga.Advance] for a driver that can store a state during the
// move. Before a keyed step's write leaves, and when an answer spends its key, save
// is given a state to store in place of [State.Interrupted]. After a crash, that
// state keeps the write from another key store. If save fails, nothing is sent.
func (s *Saga[T]) AdvanceSaving(ctx context.Context, state State, start time.Time, save func(context.Context, State) error) State {
	state, record := s.advance(operation.Detach(ctx), state, start, save)
	if record != nil {
		operation.WroteInside(ctx, record)
	}
	return state
}

// advance also returns the operation of the move's run, if it made one.
func (s *Saga[T]) advance(ctx context.Context, state State, start time.Time, save func(context.Context, State) error) (State, *operation.Op) {
	if !state.p.ready(start) {
		return state, nil
	}
	m := move[T]{saga: s, progress: state.p.clone(), start: start.UTC(), now: time.Now().UTC()}
	if save != nil && m.task().policy.Keyed {
		m.checkpoints = &checkpoints{claim: state.Interrupted(start).p, save: save}
	}
	m.Due = time.Time{}
	m.make(context.WithoutCancel(ctx))
	if s.onEvent != nil && m.what != "" {
		s.onEvent(m.event(&state.p))
	}
	return State{m.progress}, m.op
}

func (m *move[T]) make(ctx context.Context) {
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
	if m.Next == nextRun && !t.policy.Keyed && !m.Unkeyed {
		m.Unkeyed = true // another definition scheduled the run, so the driver must store this first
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
	} else {
		m.run(ctx, t, data)
	}
}

// admit returns the time by which a run must end, or moves on without one. It
// admits no run that State.Interrupted has not counted.
func (m *move[T]) admit(t task[T]) (end time.Time, ok bool) {
	why := cmp.Or(m.stopped(m.start), m.stopped(m.now))
	switch {
	case m.open() && (why != "" || m.refusal(t, m.now) != safety.Admitted):
		m.Next = nextAsk
		return end, false
	case why != "":
		m.what = why
		m.compensate(why + " before step " + m.Steps[m.At].Name + " was applied")
		return end, false
	case m.now.Sub(m.start) > m.Limit/2:
		// Others take the saga over when its time is up, so a run with little of
		// it left would only be cut off.
		if m.Tries.Late++; m.Tries.Late >= maxLate {
			m.halt(ReasonLate, fmt.Sprintf("%v of the run's %v had gone before it could begin; check the store, the clocks and the step's timeout",
				m.now.Sub(m.start).Round(time.Millisecond), m.Limit))
		}
		return end, false
	}
	end = earlier(m.start, m.now).Add(m.Limit)
	if !m.Undoing && !m.Deadline.IsZero() {
		end = earlier(end, m.Deadline)
	}
	return end, true
}

// begin returns the current operation, as it stands before a run or an inquiry.
func (m *move[T]) begin(ctx context.Context) (context.Context, *policy.Operation) {
	key := m.key(m.At, m.Undoing)
	if !m.open() {
		return policy.Begin(ctx, key)
	}
	ctx, op, _ := policy.Restore(ctx, ticket(m.memory()).String()) // it cannot be damaged
	operation.From(ctx).Offer(key)                                 // a write that carried no key left none in the ticket
	operation.From(ctx).TrustInnerKeys()                           // released steps give Begin stored keys that look random
	return ctx, op
}

func (m *move[T]) run(outer context.Context, t task[T], data *T) {
	// The clock is read last, because the process may have been paused at any point.
	m.now = time.Now().UTC()
	end, ok := m.admit(t)
	if !ok {
		return
	}
	m.noteUndo()
	ctx, op := m.begin(outer)
	record, before := operation.From(ctx), *m.current()
	if !m.open() {
		m.beginAnew(record.Key(), m.start)
	}
	if m.Ticket.Rejected {
		record.Learn(safety.Result{Outcome: safety.Permanent}) // for a lookup inside the run
	}
	if m.Tries.Partial {
		operation.WroteElsewhere(ctx) // whatever this run meets, an earlier one has written
	}
	record.GivenUnasked()
	if operation.From(outer) != nil {
		m.nested = append(m.nested, record)
	}
	if m.checkpoints != nil {
		op.OnTicket(m.checkpoints.onTicket)
		defer m.checkpoints.end()
	}
	m.err = m.invoke(ctx, CallRun, end, func(ctx context.Context) error { return t.run(ctx, data) })
	rep := op.Report(m.err)
	m.learn(t, record, rep)
	m.op = record

	switch {
	case record.Summary().NotNew && !before.explainsReplay(rep.Outcome):
		m.haltAtReplay(data, rep)
	case m.err == nil && rep.Outcome == policy.Succeeded:
		m.what = "succeeded"
		m.succeed(data)
	default:
		m.failed(ctx, t, op, rep, data)
	}
}

// learn takes a run's evidence into the saga's state.
func (m *move[T]) learn(t task[T], record *operation.Op, rep policy.Report) {
	confirmed := m.current().is(policy.Succeeded) // so this run only fetched the result
	m.ran(rep.Outcome, attemptsOf(rep), m.now)
	r, memory := m.current(), record.State().Memory(record.Key())
	r.Replayed, memory.Outgrown, memory.Hosts = rep.Replayed, record.Outgrown(), record.Hosts()
	terms := record.Terms()
	memory.Terms, memory.Target = terms, record.Target()
	if !confirmed {
		r.SettledBy = rep.SettledBy
	}
	if terms.Settle > t.settle {
		r.Settle = max(r.Settle, terms.Settle)
	}
	r.ByMethod = r.ByMethod || memory.Basis == safety.Method && !r.Abandoned.IsZero()
	m.remember(memory)
	// A function that writes by other means hides the answer that would spend its key.
	unseen := t.policy.Key.SuccessOnly && rep.Outcome == policy.Unknown && !record.Used() && m.err != nil
	// Nor does the chain know how such a function's write was protected.
	unseen = unseen || !t.policy.Keyed && rep.Outcome == policy.Unknown && !memory.Sent
	spent := memory.Sent && memory.Basis == safety.Nothing || unseen || record.Unprotected()
	m.Tries.NoRepeat = m.Tries.NoRepeat || spent || !repeatable(rep) || record.NestedAtRisk()
	m.Tries.Partial = m.Tries.Partial || record.NestedAtRisk() || record.State().Applied() || record.Summary().Done && (m.err != nil || rep.Outcome != policy.Succeeded)
}

// explainsReplay reports whether the record that a downstream replays, with the
// given outcome, can be that of one of the runs so far.
func (r record) explainsReplay(outcome policy.Outcome) bool {
	return !r.Abandoned.IsZero() || r.Begun && safety.Outcome(outcome).NotApplied()
}

// haltAtReplay keeps the result, for a person who finds that the write still stands.
func (m *move[T]) haltAtReplay(data *T, rep policy.Report) {
	m.what = rep.Outcome.String() + ", by a replay"
	if m.err != nil || rep.Outcome != policy.Succeeded {
		m.current().Status, m.current().Error = rep.Status, describe(cmp.Or(m.err, rep.Err()))
	} else if !m.keep(data) {
		return
	}
	m.halt(ReasonReplayed, "the downstream replayed an earlier answer to a key that this saga had not sent; "+
		"if the saga's id was used before, that write may since have been undone")
}

func (m *move[T]) failed(ctx context.Context, t task[T], op *policy.Operation, rep policy.Report, data *T) {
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
	// An undo keeps its key open, because it can never be given up.
	if r.is(policy.Unknown) && !m.Undoing && m.following(t) != safety.Again {
		m.giveUp(ctx, t, op, rep)
	}
	if m.open() {
		m.doubt(t)
	} else {
		m.notApplied(t)
	}
}

// giveUp closes the key of an action that will not run again, where the downstream
// can. It may use half of the time that the claim leaves for storing the result.
func (m *move[T]) giveUp(ctx context.Context, t task[T], op *policy.Operation, before policy.Report) {
	ctx, cancel := context.WithDeadline(ctx, m.start.Add(m.Limit+m.Limit/20))
	defer cancel()
	operation.From(ctx).GiveUp(ctx)
	rep, r := op.Report(m.err), m.current()
	if rep.Attempts == before.Attempts {
		return
	}
	m.now = time.Now().UTC()
	r.Outcome, r.SettledBy, r.Abandoned = rep.Outcome, rep.SettledBy, m.now
	if rep.Outcome == policy.Succeeded {
		// One more run fetches the result, which the downstream now replays.
		m.Tries.Attempts, m.Tries.Over, m.Tries.RetryAt = t.policy.Retry.MaxAttempts-1, false, time.Time{}
	}
	if rep.Outcome != policy.Unknown {
		m.what += ", and " + rep.Outcome.String() + " once its key was closed"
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
	ctx, _ = m.begin(operation.Detach(ctx))
	ctx, _ = operation.From(ctx).ForLookup(ctx)
	ctx, op := policy.Begin(ctx, m.key(m.At, m.Undoing))
	m.err = m.invoke(ctx, CallInquiry, m.now.Add(t.limit()), func(ctx context.Context) error {
		return asking.Put(ctx, func(ctx context.Context) (err error) {
			finding, err = t.inquire(ctx, data)
			return err
		})
	})
	m.what = "the inquiry says " + finding.String()
	if flaw := operation.From(ctx).InquiryFlaw(safety.Finding(finding)); flaw != operation.NoFlaw {
		finding, m.what = Undecided, "the inquiry is not believed, because "+string(flaw)
	}
	if m.err != nil {
		finding, m.what = Undecided, "the inquiry failed ("+describe(m.err)+")"
	}
	if !m.haltIfAsked(data) {
		m.weigh(t, finding, data, asked, op.Report(m.err))
	}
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
