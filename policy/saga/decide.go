package saga

import (
	"cmp"
	"time"

	"github.com/saferetry/saferetry/policy"
)

// move takes a copy of a saga's progress to the next state. The decisions in
// this file call no step and read no clock.
type move[T any] struct {
	progress
	saga *Saga[T]
	now  time.Time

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
	m.At, m.Next, m.Due, m.Limit, m.Tries, m.Handover = step, "", time.Time{}, 0, tries{}, time.Time{}
	if step < 0 || step == len(m.Steps) {
		return
	}
	if m.passesOver(step) {
		m.enter(step - 1)
		return
	}
	m.schedule(nextRun, time.Time{})
	action := m.saga.actions[m.Steps[step].Name]
	if abandoned := m.Steps[step].Action.Abandoned; m.Undoing && action.policy.Keyed && !abandoned.IsZero() {
		// A PUT that was sent twice must not land again after its DELETE.
		m.Due = abandoned.Add(action.settle)
	}
}

func (m *move[T]) schedule(what next, due time.Time) {
	m.Next, m.Due, m.Limit, m.Handover = what, due, m.task().limit(), time.Time{}
	if m.task().run == nil {
		m.Limit, m.Handover = policy.Policy{}.WithDefaults().Timeout.Attempt, m.now
	}
}

// unsettled reports whether a request of the current operation may still have been
// on its way at the given time.
func (m *move[T]) unsettled(at time.Time) bool {
	return m.settle() > 0 && at.Before(m.current().Abandoned.Add(m.settle()))
}

func (m *move[T]) succeed(data *T) {
	m.current().Outcome = policy.Succeeded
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

// retry schedules another run if attempts and time allow one.
func (m *move[T]) retry(t task[T]) bool {
	if m.Tries.Over || m.Tries.Attempts >= t.policy.Retry.MaxAttempts || m.stopped(later(m.now, m.Tries.RetryAt)) != "" {
		return false
	}
	m.schedule(nextRun, m.Tries.RetryAt)
	return true
}

// repeat is retry for an operation that may have been applied.
func (m *move[T]) repeat(t task[T]) bool {
	return t.policy.Keyed && !m.Tries.NoRepeat && !m.Tries.AskOnly && m.retry(t)
}

// notApplied follows certain knowledge that the current operation had no effect.
// Besides a saga that is stopped between runs, it is the only way to compensation.
func (m *move[T]) notApplied(t task[T]) {
	r := m.current()
	m.Next, m.Tries.NoRepeat, m.Tries.AskOnly = nextRun, false, false // nothing is left to ask
	switch {
	case r.Outcome == policy.Transient && m.retry(t):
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
	case !m.repeat(t):
		m.haltInDoubt("the step has no inquiry")
	}
}

// weigh follows an inquiry that began at asked.
func (m *move[T]) weigh(t task[T], finding Finding, data *T, asked time.Time, rep policy.Report) {
	r := m.current()
	settled := r.Abandoned.Add(t.settle)
	// A write that the downstream confirmed is not disproved by its absence.
	unseen := finding == NotFound && r.Outcome != policy.Succeeded
	absent := unseen && t.settle > 0 && !m.Tries.Partial
	switch {
	case finding == Applied:
		m.succeed(data)
		return
	case finding == Failed:
		r.Outcome, r.Error = policy.Permanent, m.what
		m.notApplied(t)
		return
	case absent && !asked.Before(settled):
		r.Outcome, r.Error = policy.Transient, m.what
		m.notApplied(t)
		return
	case m.repeat(t):
		return
	}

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
	case unseen && m.Tries.Partial:
		m.haltInDoubt("the inquiry finds no trace of it, but the step may have made another write")
	case unseen:
		m.haltInDoubt("the inquiry finds no trace of it, which proves nothing as the step has no Settle")
	default:
		m.haltInDoubt(m.what)
	}
}

func (m *move[T]) haltInDoubt(detail string) {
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
