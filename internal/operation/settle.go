package operation

import (
	"errors"
	"time"

	"github.com/saferetry/saferetry/internal/safety"
)

// Settlement says what settled an operation's doubt.
type Settlement uint8

// The settlements, which package policy documents.
const (
	NotSettled Settlement = iota
	ByRepeat
	ByRecord
	ByClose
	ByLookup
	ByCaller
)

// String returns the value of the policy.Settlement.
func (s Settlement) String() string {
	return [...]string{ByRepeat: "repeat", ByRecord: "record", ByClose: "close", ByLookup: "lookup", ByCaller: "caller"}[s]
}

// whole returns the state of the write, with the doubt that functions have raised
// outside the chain.
func (op *Op) whole() safety.State {
	if op.decl == nil || len(op.decl.runs.doubts) == 0 {
		return op.state
	}
	under, _ := op.state.Under()
	return op.state.Learn(safety.Result{Under: under, At: op.decl.runs.lastEnd})
}

// find takes in a finding, and reports whether the state machine believes it.
func (op *Op) find(state safety.State, f safety.Finding, asked time.Time, settle time.Duration, by Settlement) bool {
	next, believed := state.Find(f, asked, settle)
	if !believed {
		return false
	}
	op.state, op.settledBy = next, by
	if op.decl != nil {
		op.decl.found = f
	}
	return true
}

// onlyAccepted reports whether the write's success rests on a 202, whose job may yet fail.
// The lock must be held.
func (op *Op) onlyAccepted() bool {
	return op.decl.gotJob && op.state.Applied() && op.decl.found == safety.Undecided
}

// mayHaveOtherJob reports whether the write waits on a job, and an attempt before or after
// that job's 202 may have done the work. The lock must be held.
func (op *Op) mayHaveOtherJob() bool {
	under, _ := op.state.Under()
	other := op.decl.otherJob || op.decl.repeated && under.Basis != safety.Key
	return other && (op.onlyAccepted() || op.state.Accepted())
}

// Settle takes in the caller's own finding.
func (op *Op) Settle(f safety.Finding) error {
	running := op.running()
	op.mu.Lock()
	defer op.unlock()
	state, d, now := op.whole(), op.decl, time.Now()
	if !state.AtRisk() && d.write == nil && d.found == safety.Undecided {
		state = state.Learn(safety.Result{At: now}) // it was written by other means, if at all
	}
	if f == safety.Failed && op.onlyAccepted() {
		state = safety.Resume(state.Memory(op.key), now)
	}
	d.undecided = f == safety.Undecided || f == safety.NotFound
	switch {
	case f == safety.Undecided:
		return nil
	case f == safety.NotFound:
		return errors.New("not found proves nothing while a request may still be on its way; " +
			"give the lookup to policy.Do or transport.WithLookup, with the policy's Timeout.Settle")
	case f > safety.NotFound:
		return errors.New("the finding is none of Undecided, Applied, Failed and NotFound")
	case op.strayed:
		return errors.New("the operation was used for more than one write, so one finding cannot speak for it")
	case f == safety.Applied && state.Applied():
		return nil
	case f == safety.Failed && d.runs.wrote:
		return errors.New("a function that policy.Do ran in the operation has succeeded")
	case state.Applied():
		return errors.New("the write is known to have been applied")
	case f == safety.Failed && (op.calls > 0 || running):
		return errors.New("the write is still being tried; settle it once the call has returned")
	case f == safety.Failed && op.NestedAtRisk():
		return errors.New("an operation inside this one may have been applied; settle that one")
	case f == safety.Failed && op.mayHaveOtherJob():
		d.otherJob, d.repeated, d.warnedOfJob = false, false, true // the next finding is about the write itself
		op.change(state, NotSettled)
		return errors.New("it was sent more than once, so the failure of one job leaves it Unknown; look the write itself up, and settle it again")
	case op.find(state, f, now.Add(time.Nanosecond), time.Nanosecond, ByCaller): // the caller vouches that it has settled
		if f == safety.Failed {
			d.runs.doubts, d.runs.claimed = nil, false
		}
		return nil
	case f == safety.Failed && !state.AtRisk():
		return nil
	}
	return errors.New("the write is known not to have been applied")
}

// MadeKey reports whether the key is a random one of ours.
func (op *Op) MadeKey() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.madeKey
}
