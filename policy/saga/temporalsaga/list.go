package temporalsaga

import (
	"context"
	"fmt"
	"iter"

	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/saferetry/saferetry/policy/saga"
)

// Halted lists the sagas that wait for a person. It reads Temporal's list of the
// unfinished ones, which may lag by a few seconds. After an error about one saga
// the list goes on.
func (r *Runner[T]) Halted(ctx context.Context) iter.Seq2[saga.Report[T], error] {
	return r.list(ctx, true)
}

// Running lists the sagas that are running or compensating, as [Runner.Halted] does.
func (r *Runner[T]) Running(ctx context.Context) iter.Seq2[saga.Report[T], error] {
	return r.list(ctx, false)
}

// Count tallies the unfinished sagas from Temporal's list. It needs no worker.
func (r *Runner[T]) Count(ctx context.Context) (saga.Counts, error) {
	counts := saga.Counts{Saga: r.saga.Name()}
	for info, err := range r.unfinished(ctx) {
		switch {
		case err != nil:
			return saga.Counts{}, err
		case listedAsHalted(info):
			counts.Halted++
		default:
			counts.Active++
		}
	}
	return counts, nil
}

func (r *Runner[T]) list(ctx context.Context, halted bool) iter.Seq2[saga.Report[T], error] {
	return func(yield func(saga.Report[T], error) bool) {
		for info, err := range r.unfinished(ctx) {
			if err != nil {
				yield(saga.Report[T]{}, err)
				return
			}
			if listedAsHalted(info) != halted {
				continue
			}
			rep, err := r.get(ctx, r.addressOf(info.GetExecution().GetWorkflowId()))
			fits := halted && rep.Halt != nil || !halted && rep.Status.Active()
			if (err != nil || fits) && !yield(rep, err) {
				return
			}
		}
	}
}

func (r *Runner[T]) unfinished(ctx context.Context) iter.Seq2[*workflowpb.WorkflowExecutionInfo, error] {
	return func(yield func(*workflowpb.WorkflowExecutionInfo, error) bool) {
		for _, kind := range typesOf(r.saga.Name()) {
			list := &workflowservice.ListWorkflowExecutionsRequest{
				Query: fmt.Sprintf("WorkflowType = '%s' AND ExecutionStatus = 'Running'", kind),
			}
			for more := true; more; more = len(list.NextPageToken) > 0 {
				page, err := r.client.ListWorkflow(ctx, list)
				if err != nil {
					yield(nil, fmt.Errorf("temporalsaga: listing sagas: %w", err))
					return
				}
				for _, info := range page.GetExecutions() {
					if !yield(info, nil) {
						return
					}
				}
				list.NextPageToken = page.GetNextPageToken()
			}
		}
	}
}
