package sqlsaga

import (
	"errors"
	"fmt"
	"time"

	"github.com/saferetry/saferetry/policy/saga"
)

// corruptError is about a row whose state cannot be used. The state is never
// overwritten, so that a person can repair it.
type corruptError struct {
	error
	since time.Time
}

func (r *Runner[T]) parse(stored row) (saga.State, error) {
	var state saga.State
	err := state.UnmarshalJSON(stored.state)
	if errors.Is(err, saga.ErrNewer) {
		return state, err
	}
	if err == nil {
		// A state that was copied from another row would send that row's keys.
		if rep := r.saga.Report(state); rep.Saga != r.table.saga || rep.ID != stored.id {
			err = fmt.Errorf("the state belongs to saga %s %q", rep.Saga, rep.ID)
		}
	}
	if err != nil {
		return saga.State{}, &corruptError{error: err, since: time.UnixMilli(stored.changed).UTC()}
	}
	return state, nil
}

func (r *Runner[T]) corruptReport(id string, err *corruptError) saga.Report[T] {
	detail := err.Error() + "; repair the row's state and set its status to 'running', or delete it"
	return saga.Report[T]{
		Saga: r.table.saga, ID: id, Status: saga.Halted,
		Halt: &saga.Halt{Reason: saga.ReasonCorrupt, Detail: detail, Since: err.since},
	}
}
