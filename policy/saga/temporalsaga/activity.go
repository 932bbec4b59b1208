package temporalsaga

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/saferetry/saferetry/policy/saga"
)

// Register lets w run sagas of the definition s. Call it before w starts, on
// every worker of the task queue.
//
// Give the worker a WorkerStopTimeout as long as the slowest step's timeout, or
// stopping it leaves the steps that it is running in doubt.
func Register[T any](w worker.Registry, s *saga.Saga[T]) {
	kind, a := typeOf(s.Name()), activities[T]{s}
	w.RegisterWorkflowWithOptions(kind.run, workflow.RegisterOptions{Name: string(kind)})
	w.RegisterActivityWithOptions(a.advance, activity.RegisterOptions{Name: kind.advance()})
	w.RegisterActivityWithOptions(a.resolve, activity.RegisterOptions{Name: kind.resolve()})
}

// activities are all that depends on the definition.
type activities[T any] struct {
	saga *saga.Saga[T]
}

// advance counts the run's time from the server's note that it began, as the
// activity's timeout does, so time in the task queue costs the step nothing.
func (a activities[T]) advance(ctx context.Context, text json.RawMessage) (saga.State, error) {
	var state saga.State
	if err := state.UnmarshalJSON(text); err != nil {
		return state, temporal.NewApplicationError(err.Error(), notRunError)
	}
	return a.saga.Advance(ctx, state, activity.GetInfo(ctx).StartedTime), nil
}

func (a activities[T]) resolve(_ context.Context, in resolveInput) (resolveResult, error) {
	var sent signal[T]
	decoder := json.NewDecoder(bytes.NewReader(in.Signal))
	decoder.DisallowUnknownFields() // a misspelt "cancel" must not let the saga go on
	err := decoder.Decode(&sent)
	result := resolveResult{State: in.State, Receipt: receipt{Token: sent.Token}}
	if err == nil {
		result.State, err = a.saga.Resolve(in.State, sent.Resolution, in.Now)
	}
	if err != nil {
		result.Receipt.Refusal, result.Receipt.Stale = err.Error(), errors.Is(err, saga.ErrStale)
	}
	return result, nil
}
