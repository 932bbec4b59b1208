package temporalsaga

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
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
	a := activities[T]{s}
	for _, kind := range typesOf(s.Name()) {
		w.RegisterWorkflowWithOptions(kind.run, workflow.RegisterOptions{Name: string(kind)})
		w.RegisterActivityWithOptions(a.advance, activity.RegisterOptions{Name: kind.advance()})
		w.RegisterActivityWithOptions(a.resolve, activity.RegisterOptions{Name: kind.resolve()})
	}
}

// activities are all that depends on the definition.
type activities[T any] struct {
	saga *saga.Saga[T]
}

// advance counts the run's time from the server's note that it began, as the
// activity's timeout does, so time in the task queue costs the step nothing.
// Unattended is how long workers have refused the move; the first release sends none.
func (a activities[T]) advance(ctx context.Context, text json.RawMessage, unattended time.Duration) (state saga.State, err error) {
	err = state.UnmarshalJSON(text)
	if err == nil {
		err = a.saga.Accepts(state, unattended)
	}
	if err != nil {
		return state, temporal.NewApplicationError(err.Error(), notRunError)
	}

	// Temporal hands over the last heartbeat only after a timeout. So if OnEvent
	// panics, the error must carry the ticket.
	var details []any
	defer func() {
		if value := recover(); value != nil {
			err = temporal.NewApplicationError(fmt.Sprintf("panic: %v\n%s", value, debug.Stack()), panicError, details...)
		}
	}()
	return a.saga.AdvanceSaving(ctx, state, activity.GetInfo(ctx).StartedTime, func(ctx context.Context, claim saga.State) error {
		ticket, err := fieldOf(claim, ticketField)
		if err != nil {
			return err
		}
		details = []any{ticket}
		return heartbeat(ctx, ticket)
	}), nil
}

// simulatedNamespace is that of the SDK's test environment, whose client ends the
// process if it is called.
const simulatedNamespace = "default-test-namespace"

// heartbeat leaves a claim's ticket with the server, which hands it to the workflow
// if this worker dies. The SDK's own heartbeats are put off, and report no failure.
func heartbeat(ctx context.Context, ticket json.RawMessage) error {
	info := activity.GetInfo(ctx)
	if info.Namespace == simulatedNamespace {
		activity.RecordHeartbeat(ctx, ticket)
		return nil
	}
	return activity.GetClient(ctx).RecordActivityHeartbeatWithOptions(ctx, client.RecordActivityHeartbeatOptions{
		TaskToken: info.TaskToken, Details: []any{ticket},
		WorkflowID: info.WorkflowExecution.ID, WorkflowType: info.WorkflowType.Name,
		ActivityType: info.ActivityType.Name, TaskQueue: info.TaskQueue,
	})
}

func (a activities[T]) resolve(_ context.Context, in resolveInput) (resolveResult, error) {
	state, token, err := a.judge(in)
	if err != nil {
		return resolveResult{State: in.State, Receipt: receipt{Token: token, Refusal: err.Error(), Stale: errors.Is(err, saga.ErrStale)}}, nil
	}
	return resolveResult{State: state, Receipt: receipt{Token: token}}, nil
}

func (a activities[T]) judge(in resolveInput) (state saga.State, token string, err error) {
	var raw signal[json.RawMessage]
	if err := decodeStrictly(in.Signal, &raw); err != nil {
		return state, raw.Token, err
	}
	var sent signal[T]
	if state = in.State; raw.Token == "" || raw.Data == nil {
		err = decodeStrictly(in.Signal, &sent)
	} else if err = json.Unmarshal(in.Signal, &sent); err == nil {
		// A runner sends the whole data, with any fields that this worker lacks.
		state, err = withField(state, dataField, *raw.Data)
	}
	if err == nil {
		state, err = a.saga.Resolve(state, sent.Resolution, in.Now)
	}
	return state, raw.Token, err
}

// decodeStrictly refuses an unknown field: a misspelt "cancel" must not let the saga go on.
func decodeStrictly[T any](text json.RawMessage, into *signal[T]) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}
