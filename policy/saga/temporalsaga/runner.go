package temporalsaga

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/policy/saga"
)

// ErrNotFound means that no saga has the id, or that the namespace no longer retains it.
var ErrNotFound = errors.New("no saga has this id")

// Runner starts, watches and resolves one kind of saga. The steps run on the
// workers that were given to [Register]. It is safe for concurrent use.
type Runner[T any] struct {
	client    client.Client
	taskQueue string
	saga      *saga.Saga[T]
}

// New returns a runner for s on a task queue. The client remains the caller's to close.
func New[T any](c client.Client, taskQueue string, s *saga.Saga[T]) (*Runner[T], error) {
	switch {
	case c == nil || s == nil:
		return nil, errors.New("temporalsaga: the client or the saga is nil")
	case taskQueue == "":
		return nil, errors.New("temporalsaga: the task queue has no name")
	}
	return &Runner[T]{client: c, taskQueue: taskQueue, saga: s}, nil
}

// Run starts a saga, and waits for its end or a halt. The error is nil only if it
// completed: see [saga.Report.Err]. The workflow's id is "saga/NAME/ID", with
// both parts escaped as in a URL's path. Past 255 bytes, a hash replaces its end.
//
// If the namespace has the id already, Run ignores data and waits for that saga.
// If ctx ends, Run returns and the saga goes on; [Runner.Cancel] stops it.
//
// An operation, a policy.Do or a saga's step that fails after Run is Unknown, unless
// the saga was compensated.
func (r *Runner[T]) Run(ctx context.Context, id string, data T) (rep saga.Report[T], err error) {
	state, err := r.saga.Start(id, data, time.Now())
	if err != nil {
		return saga.Report[T]{}, err
	}
	defer func() { countAsWrite(ctx, rep.Status) }()
	at, err := r.locate(ctx, id)
	if err == nil {
		_, err = r.client.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
			ID:                       at.workflow,
			TaskQueue:                r.taskQueue,
			WorkflowIDReusePolicy:    enumspb.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE,
			WorkflowIDConflictPolicy: enumspb.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING,
		}, string(typesOf(r.saga.Name())[0]), record{Version: version, State: state})
	}
	if err != nil {
		return r.failure(ctx, id, err)
	}
	return r.await(ctx, at)
}

// Answer signals a person's answer to a halted saga, and returns once a worker has
// taken or refused it. It also serves a program whose definition is
// [saga.WithoutSteps]. The error matches [saga.ErrStale] if the saga is not in that halt.
func (r *Runner[T]) Answer(ctx context.Context, id string, resolution saga.Resolution[T]) error {
	_, _, err := r.answer(ctx, id, resolution)
	return err
}

// Resolve is [Runner.Answer], and then waits as [Runner.Run] does.
func (r *Runner[T]) Resolve(ctx context.Context, id string, resolution saga.Resolution[T]) (saga.Report[T], error) {
	at, rep, err := r.answer(ctx, id, resolution)
	if err != nil {
		return rep, err
	}
	rep, err = r.await(ctx, at)
	countAsWrite(ctx, rep.Status)
	return rep, err
}

// countAsWrite tells the work on ctx of the writes that the workers make for it.
func countAsWrite(ctx context.Context, status saga.Status) {
	if status != saga.Compensated {
		operation.WroteElsewhere(ctx)
	}
}

func (r *Runner[T]) answer(ctx context.Context, id string, resolution saga.Resolution[T]) (at address, rep saga.Report[T], err error) {
	if at, err = r.locate(ctx, id); err != nil {
		rep, err = r.failure(ctx, id, err)
		return at, rep, err
	}
	if rep, err = r.get(ctx, at); err != nil {
		return at, rep, err
	}
	sent, err := r.signalFor(rep.State, resolution)
	if err != nil {
		return at, rep, err
	}
	rep, err = r.send(ctx, at, sent)
	return at, rep, err
}

// signalFor refuses what a worker would refuse, as far as this definition can tell.
func (r *Runner[T]) signalFor(state saga.State, answer saga.Resolution[T]) (signal[json.RawMessage], error) {
	sent := signal[json.RawMessage]{Token: rand.Text(), Resolution: saga.Resolution[json.RawMessage]{
		Halt: answer.Halt, Finding: answer.Finding, Cancel: answer.Cancel, Note: answer.Note,
	}}
	resolved, err := r.saga.Resolve(state, answer, time.Now())
	if err == nil && answer.Data != nil {
		sent.Data = new(json.RawMessage)
		*sent.Data, err = fieldOf(resolved, dataField)
	}
	return sent, err
}

func (r *Runner[T]) send(ctx context.Context, at address, sent signal[json.RawMessage]) (saga.Report[T], error) {
	// A workflow that is not found has just ended, which awaitReceipt will see.
	if err := r.client.SignalWorkflow(ctx, at.workflow, "", resolveSignal, sent); err != nil && !notFound(err) {
		return r.failure(ctx, at.id, err)
	}
	rec, got, err := r.awaitReceipt(ctx, at, sent)
	switch {
	case err != nil:
		return r.failure(ctx, at.id, err)
	case got.Stale:
		err = r.errorAbout(at.id, fmt.Errorf("%w: another answer came first", saga.ErrStale))
	case got.Refusal != "":
		err = r.errorAbout(at.id, errors.New(got.Refusal))
	}
	return r.saga.Report(rec.State), err
}

// Cancel asks a saga to compensate rather than begin another action, and does not
// wait for it: see [saga.State.Cancel]. It leaves a finished saga as it is, and a
// halted one still waits for its resolution.
func (r *Runner[T]) Cancel(ctx context.Context, id string) error {
	at, err := r.locate(ctx, id)
	if err == nil {
		err = r.client.CancelWorkflow(ctx, at.workflow, "")
	}
	if notFound(err) {
		_, err = r.describe(ctx, at)
	}
	if err != nil {
		_, err = r.failure(ctx, id, err)
	}
	return err
}

// Get reports on a saga. Its error is only ever about the look-up, which for an
// unfinished saga waits for a worker. An operation that is running, or is queued
// for a worker, shows as Unknown.
func (r *Runner[T]) Get(ctx context.Context, id string) (saga.Report[T], error) {
	at, err := r.locate(ctx, id)
	if err != nil {
		return r.failure(ctx, id, err)
	}
	return r.get(ctx, at)
}

func (r *Runner[T]) get(ctx context.Context, at address) (saga.Report[T], error) {
	rec, err := r.read(ctx, at)
	if err != nil {
		return r.failure(ctx, at.id, err)
	}
	return r.saga.Report(rec.State), nil
}

// failure gives no status, as the saga may have any.
func (r *Runner[T]) failure(ctx context.Context, id string, err error) (saga.Report[T], error) {
	if ctx.Err() != nil {
		err = ctx.Err() // the SDK's errors do not match it
	}
	return saga.Report[T]{Saga: r.saga.Name(), ID: id}, r.errorAbout(id, err)
}

func (r *Runner[T]) errorAbout(id string, err error) error {
	return fmt.Errorf("temporalsaga: saga %s %.255q: %w", r.saga.Name(), id, err)
}
