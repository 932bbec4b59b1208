package temporalsaga

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"google.golang.org/grpc/codes"

	"github.com/saferetry/saferetry/policy/saga"
)

// The first and the longest time between looks at a saga.
const (
	firstPoll = 25 * time.Millisecond
	lastPoll  = time.Second
)

// poller spaces the looks at one saga.
type poller struct {
	pause time.Duration
	ended <-chan struct{} // cuts one wait short, if set
}

func (p *poller) wait(ctx context.Context) error {
	p.pause = min(max(2*p.pause, firstPoll), lastPoll)
	select {
	case <-time.After(p.pause):
	case <-p.ended:
		p.ended = nil
	case <-ctx.Done():
	}
	return ctx.Err()
}

// await hears of the saga's end at once. A halt closes no workflow, so it is polled for.
func (r *Runner[T]) await(ctx context.Context, at address) (saga.Report[T], error) {
	watching, stop := context.WithCancel(ctx)
	ended := make(chan struct{})
	defer func() { stop(); <-ended }()
	go func() {
		defer close(ended)
		_ = r.client.GetWorkflow(watching, at.workflow, "").Get(watching, nil) // read meets the same error
	}()

	poll := poller{ended: ended}
	for {
		info, err := r.describe(ctx, at)
		if err == nil && (!running(info) || listedAsHalted(info)) {
			var rec record
			if rec, err = r.read(ctx, at); err == nil && !rec.State.Status().Active() {
				rep := r.saga.Report(rec.State)
				return rep, rep.Err()
			}
		}
		if err == nil {
			err = poll.wait(ctx)
		}
		if err != nil {
			return r.failure(ctx, at.id, err)
		}
	}
}

// awaitReceipt waits until the signal has been judged, or its halt is over.
func (r *Runner[T]) awaitReceipt(ctx context.Context, at address, sent signal[json.RawMessage]) (record, receipt, error) {
	var poll poller
	for {
		if err := poll.wait(ctx); err != nil {
			return record{}, receipt{}, err
		}
		rec, err := r.read(ctx, at)
		if err != nil {
			return rec, receipt{}, err
		}
		for _, got := range rec.Receipts {
			if got.Token == sent.Token {
				return rec, got, nil
			}
		}
		if halt := r.saga.Report(rec.State).Halt; halt == nil || halt.Number != sent.Halt {
			return rec, receipt{Stale: true}, nil
		}
	}
}

// read takes a finished saga from the server, and waits for a worker to give any other.
func (r *Runner[T]) read(ctx context.Context, at address) (record, error) {
	var poll poller
	for {
		info, err := r.describe(ctx, at)
		if err != nil {
			return record{}, err
		}
		var text json.RawMessage
		if !running(info) {
			if err := r.client.GetWorkflow(ctx, at.workflow, "").Get(ctx, &text); err != nil {
				return record{}, fmt.Errorf("reading the result of its workflow, which is %v: %w", info.GetStatus(), err)
			}
			return readRecord(text)
		}
		answer, err := r.client.QueryWorkflow(ctx, at.workflow, "", recordQuery)
		if err == nil {
			err = answer.Get(&text)
		}
		if err == nil {
			return readRecord(text)
		}
		if !unanswered(err) || poll.wait(ctx) != nil {
			return record{}, err
		}
	}
}

func (r *Runner[T]) describe(ctx context.Context, at address) (*workflowpb.WorkflowExecutionInfo, error) {
	described, err := r.client.DescribeWorkflow(ctx, at.workflow, "")
	if notFound(err) {
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, err
	}
	return described.RawResponse.GetWorkflowExecutionInfo(), nil
}

func running(info *workflowpb.WorkflowExecutionInfo) bool {
	status := info.GetStatus()
	return status == enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING || status == enumspb.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW
}

func listedAsHalted(info *workflowpb.WorkflowExecutionInfo) bool {
	_, ok := info.GetMemo().GetFields()[haltedMemo]
	return ok
}

func notFound(err error) bool {
	_, ok := errors.AsType[*serviceerror.NotFound](err)
	return ok
}

// unanswered reports whether a query failed for want of a worker that is free.
func unanswered(err error) bool {
	switch serviceerror.ToStatus(err).Code() {
	case codes.DeadlineExceeded, codes.FailedPrecondition, codes.ResourceExhausted:
		return true
	}
	return false
}
