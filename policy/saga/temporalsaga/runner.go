package temporalsaga

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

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
	kind      workflowType
}

// New returns a runner for s on a task queue. The client remains the caller's to close.
func New[T any](c client.Client, taskQueue string, s *saga.Saga[T]) (*Runner[T], error) {
	switch {
	case c == nil || s == nil:
		return nil, errors.New("temporalsaga: the client or the saga is nil")
	case taskQueue == "":
		return nil, errors.New("temporalsaga: the task queue has no name")
	}
	return &Runner[T]{client: c, taskQueue: taskQueue, saga: s, kind: typeOf(s.Name())}, nil
}

// Run starts a saga, and waits for its end or a halt. The error is nil only if it
// completed: see [saga.Report.Err]. The workflow's id is "saga/NAME/ID", with
// both parts escaped as in a URL's path.
//
// If the namespace has the id already, Run ignores data and waits for that saga.
// If ctx ends, Run returns and the saga goes on; [Runner.Cancel] stops it.
func (r *Runner[T]) Run(ctx context.Context, id string, data T) (saga.Report[T], error) {
	state, err := r.saga.Start(id, data, time.Now())
	if err != nil {
		return saga.Report[T]{}, err
	}
	_, err = r.client.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
		ID:                       r.kind.id(id),
		TaskQueue:                r.taskQueue,
		WorkflowIDReusePolicy:    enumspb.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE,
		WorkflowIDConflictPolicy: enumspb.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING,
	}, string(r.kind), record{Version: version, State: state})
	if err != nil {
		return r.failure(ctx, id, err)
	}
	return r.await(ctx, id)
}

// Resolve signals a person's answer to a halted saga, and then waits as
// [Runner.Run] does. The error matches [saga.ErrStale] if the answer was not
// taken because the saga is not in that halt.
func (r *Runner[T]) Resolve(ctx context.Context, id string, resolution saga.Resolution[T]) (saga.Report[T], error) {
	rec, err := r.read(ctx, id)
	if err != nil {
		return r.failure(ctx, id, err)
	}
	if _, err := r.saga.Resolve(rec.State, resolution, time.Now()); err != nil {
		return r.saga.Report(rec.State), err
	}
	sent := signal[T]{Resolution: resolution, Token: rand.Text()}
	// A workflow that is not found has just ended, which awaitReceipt will see.
	if err := r.client.SignalWorkflow(ctx, r.kind.id(id), "", resolveSignal, sent); err != nil && !notFound(err) {
		return r.failure(ctx, id, err)
	}
	rec, got, err := r.awaitReceipt(ctx, id, sent)
	switch {
	case err != nil:
		return r.failure(ctx, id, err)
	case got.Stale:
		return r.saga.Report(rec.State), r.errorAbout(id, fmt.Errorf("%w: another answer came first", saga.ErrStale))
	case got.Refusal != "":
		return r.saga.Report(rec.State), r.errorAbout(id, errors.New(got.Refusal))
	}
	return r.await(ctx, id)
}

// Cancel asks a saga to compensate rather than begin another action, and does not
// wait for it: see [saga.State.Cancel]. It leaves a finished saga as it is, and a
// halted one still waits for its resolution.
func (r *Runner[T]) Cancel(ctx context.Context, id string) error {
	err := r.client.CancelWorkflow(ctx, r.kind.id(id), "")
	if notFound(err) {
		_, err = r.describe(ctx, id)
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
	rec, err := r.read(ctx, id)
	if err != nil {
		return r.failure(ctx, id, err)
	}
	return r.saga.Report(rec.State), nil
}

// Halted lists the sagas that wait for a person. It reads Temporal's list of the
// unfinished ones, which may lag by a few seconds. After an error about one saga
// the list goes on.
func (r *Runner[T]) Halted(ctx context.Context) iter.Seq2[saga.Report[T], error] {
	return func(yield func(saga.Report[T], error) bool) {
		list := &workflowservice.ListWorkflowExecutionsRequest{
			Query: fmt.Sprintf("WorkflowType = '%s' AND ExecutionStatus = 'Running'", r.kind),
		}
		for more := true; more; more = len(list.NextPageToken) > 0 {
			page, err := r.client.ListWorkflow(ctx, list)
			if err != nil {
				yield(saga.Report[T]{}, fmt.Errorf("temporalsaga: listing halted sagas: %w", err))
				return
			}
			for _, info := range page.GetExecutions() {
				if !listedAsHalted(info) {
					continue
				}
				rep, err := r.Get(ctx, r.kind.sagaID(info.GetExecution().GetWorkflowId()))
				if (err != nil || rep.Halt != nil) && !yield(rep, err) {
					return
				}
			}
			list.NextPageToken = page.GetNextPageToken()
		}
	}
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
