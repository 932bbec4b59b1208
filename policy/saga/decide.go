package saga

import (
	"cmp"
	"time"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
)

// move takes a copy of a saga's progress to the next state. The decisions in
// this file call no step and read no clock. Package safety says whether a run may
// be repeated, and whether a finding counts.
type move[T any] struct {
	progress
	saga *Saga[T]
	now  time.Time

	start       time.Time     // of the driver's claim
	checkpoints *checkpoints  // nil unless the step is keyed, and the driver can store a state during a move
	op          *operation.Op // of the run, if the move has made one

	// For the event:
	what string        // happened
	call Call          // the kind of function that ran, if any did
	took time.Duration // by that function
	err  error         // that it returned
}

// task returns the current operation's task, which has no run if it is gone.
func (m *move[T]) task() task[T] { return m.taskAt(m.At) }

func (m *move[T]) taskAt(step int) task[T] {
	if m.Undoing {
		return m.saga.undos[m.Steps[step].Name]
	}
	return m.saga.actions[m.Steps[step].Name]
}

// enter makes a step current. Going back, it passes over those with no undo.
func (m *move[T]) enter(step int) {
	m.At, m.Next, m.Due, m.Limit, m.Tries = step, "", time.Time{}, 0, tries{}
	m.Handover, m.Ticket, m.nested = time.Time{}, ticket{}, nil
	m.Unkeyed = false
	if step < 0 || step == len(m.Steps) {
		return
	}
	if m.passesOver(step) {
		m.enter(step - 1)
		return
	}
	m.schedule(nextRun, time.Time{})
	action := m.saga.actions[m.Steps[step].Name]
	if done := m.Steps[step].Action; m.Undoing && (action.policy.Keyed || done.ByMethod) && !done.Abandoned.IsZero() {
		// A PUT that was sent twice must not land again after its DELETE.
		m.Due = done.Abandoned.Add(max(action.settle, done.Settle))
	}
	for _, after := range m.Steps[step+1:] { // a later step may have written to the same resource
		m.waitToLand(after.Action, m.saga.actions[after.Name], after.Outline)
		m.waitToLand(after.Undo, m.saga.undos[after.Name], after.Outline)
	}
}

// waitToLand puts the next run off until no copy of a PUT or a DELETE that is done can still land.
// A keyed step may have made one that no chain saw, and a step that this process lacks may be keyed.
func (m *move[T]) waitToLand(done record, t task[T], began *outline) {
	if t.run == nil && began != nil {
		t.settle, t.policy.Keyed = began.Settle, true
	}
	if (done.ByMethod || t.policy.Keyed) && done.is(policy.Succeeded) && !done.Abandoned.IsZero() {
		m.Due = later(m.Due, done.Abandoned.Add(max(t.settle, done.Settle)))
	}
}

func (m *move[T]) schedule(what next, due time.Time) {
	m.Next, m.Due, m.Limit, m.Handover = what, due, m.task().limit(), time.Time{}
	m.Unkeyed = m.task().run != nil && !m.task().policy.Keyed
	if m.task().run == nil {
		m.Limit, m.Handover = policy.Policy{}.WithDefaults().Timeout.Attempt, m.now
	}
}

// unsettled reports whether a request of the current operation may still have been
// on its way at the given time.
func (m *move[T]) unsettled(at time.Time) bool {
	return safety.Resume(m.memory(), m.current().Abandoned).Unsettled(at, m.settle()) > 0
}

func (m *move[T]) succeed(data *T) {
	m.current().Outcome = policy.Succeeded
	m.noteUndo()
	m.noteSettle()
	if m.keep(data) {
		m.goOn()
	}
}

func (m *move[T]) goOn() {
	if m.Undoing {
		m.enter(m.At - 1)
	} else {
		m.enter(m.At + 1)
	}
}

// keep takes a function's changes to the data, or halts.
func (m *move[T]) keep(data *T) bool {
	text, err := replace(m.Data, data)
	if err != nil {
		m.halt(ReasonCorrupt, "the step's result cannot be stored: "+err.Error())
		return false
	}
	m.Data = text
	return true
}

// planRetry works out when a run that failed may be followed by another.
func (m *move[T]) planRetry(t task[T], rep policy.Report) {
	wait, ok := t.policy.Retry.Wait(m.Tries.Attempts, rep.RetryAfter)
	switch reasonOf(rep) {
	case policy.ReasonAdvice, policy.ReasonVetoed:
		ok = false
	case policy.ReasonBudget:
		// Giving up an action sheds load, but giving up an undo takes a person.
		ok = ok && m.Undoing
	}
	if !ok || wait >= t.policy.Timeout.Total-m.Tries.Spent {
		m.Tries.Over = true
		return
	}
	m.Tries.Spent += wait
	m.Tries.RetryAt = m.now.Add(wait)
}

// following asks the state machine what follows the last run.
func (m *move[T]) following(t task[T]) safety.Step {
	at := later(m.now, m.Tries.RetryAt)
	s := safety.Situation{
		Outcome: safety.Outcome(m.current().Outcome), Refusal: m.refusal(t, at),
		Attempts: m.Tries.Attempts, Max: t.policy.Retry.MaxAttempts, TimeLeft: safety.NoLimit,
	}
	if m.open() {
		s.Outcome = safety.Unknown // a run that lost its result has not succeeded
	}
	if m.Tries.Over || m.stopped(at) != "" {
		s.TimeLeft = 0
	}
	return safety.Next(s)
}

// retry schedules another run, if one may follow.
func (m *move[T]) retry(t task[T]) bool {
	again := m.following(t) == safety.Again
	if again {
		m.schedule(nextRun, m.Tries.RetryAt)
	}
	return again
}

// notApplied follows certain knowledge that the current operation had no effect.
// Besides a saga that is stopped between runs, it is the only way to compensation.
func (m *move[T]) notApplied(t task[T]) {
	r := m.current()
	m.Next, m.Tries.NoRepeat, m.Tries.AskOnly = nextRun, false, false // nothing is left to ask
	switch {
	case m.retry(t):
	case m.Undoing:
		m.halt(ReasonUndoFailed, r.Error)
	default:
		m.cause = m.err
		m.compensate("step " + m.Steps[m.At].Name + " was not applied: " + r.Error)
	}
}

// compensate undoes the steps before the current one.
func (m *move[T]) compensate(why string) {
	m.Undoing, m.Failure = true, why
	m.enter(m.At - 1)
}

// doubt follows a run that left the operation open.
func (m *move[T]) doubt(t task[T]) {
	switch {
	case t.inquire != nil:
		m.schedule(nextAsk, time.Time{})
	case !m.retry(t):
		m.haltInDoubt(t, "the step has no inquiry")
	}
}

// weigh follows an inquiry that began at asked.
func (m *move[T]) weigh(t task[T], finding Finding, data *T, asked time.Time, rep policy.Report) {
	write, settle := m.write(), m.settle()
	if t.settle == 0 {
		settle = 0 // a transport promises nothing about the inquiry
	}
	counts := func(asked time.Time) bool {
		// The inquiry looks for one write, so it cannot say that a step made none.
		_, believed := write.Find(safety.Finding(finding), asked, settle)
		return believed && (finding == Applied || !m.partial())
	}
	if counts(asked) && finding == NotFound && m.Tries.AskOnly {
		// To believe it would send the write again, and the downstream may only have dropped its key.
		m.haltInDoubt(t, m.what+", and a note sends nothing; to run it again, answer that it was not found")
		return
	}
	if counts(asked) {
		m.found(t, finding, data)
		return
	}
	if m.retry(t) {
		return
	}

	settled := asked.Add(write.Unsettled(asked, settle))
	unseen := finding == NotFound && write.InDoubt()
	absent := (unseen || finding == Failed) && counts(settled) // it would count if it were asked then
	m.Tries.Questions += attemptsOf(rep)
	wait, again := t.policy.Retry.Wait(m.Tries.Questions, rep.RetryAfter)
	again = again && m.Tries.Questions < t.policy.Retry.MaxAttempts && wait < t.policy.Timeout.Total
	switch {
	case absent && again:
		m.schedule(nextAsk, earlier(m.now.Add(wait), settled))
	case absent:
		m.schedule(nextAsk, settled)
	case again:
		m.schedule(nextAsk, m.now.Add(wait))
	case finding != Undecided && write.InDoubt() && m.partial():
		m.haltInDoubt(t, m.what+", but the step may have made another write")
	case unseen:
		m.haltInDoubt(t, "the inquiry finds no trace of it, which proves nothing as the step has no Settle")
	default:
		m.haltInDoubt(t, m.what)
	}
}

// found follows a finding that the state machine believes.
func (m *move[T]) found(t task[T], finding Finding, data *T) {
	r, told := m.current(), safety.Failed
	if finding == Applied {
		told = safety.Applied
	}
	for _, run := range m.nested {
		_ = run.Settle(told) // one that refuses leaves the caller's operation in doubt
	}
	if r.is(policy.Unknown) {
		r.SettledBy = policy.SettledByLookup
	}
	switch finding {
	case Applied:
		m.succeed(data)
		return
	case Failed:
		r.Outcome = policy.Permanent
	default:
		r.Outcome = policy.Transient
	}
	r.Error = m.what
	m.notApplied(t)
}

func (m *move[T]) haltInDoubt(t task[T], detail string) {
	if m.refusal(t, later(m.now, m.Tries.RetryAt)) == safety.Expired {
		detail += "; it is not repeated, because its key is near or past the policy's Key.Retention"
	}
	if m.current().Outcome == policy.Succeeded {
		detail = "it was applied, but its result was lost, and " + detail
	}
	m.halt(ReasonInDoubt, detail)
}

func (m *move[T]) halt(reason Reason, detail string) {
	m.Halts++
	m.Halt = haltRecord{Reason: reason, Detail: clip(detail), Since: m.now}
	m.what = cmp.Or(m.what, "cannot run")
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
