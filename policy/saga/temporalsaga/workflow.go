package temporalsaga

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/saferetry/saferetry/policy/saga"
)

const (
	maxReceipts    = 32
	resolveTimeout = 10 * time.Second

	// The first and the longest pause before a move is offered to another worker.
	firstOffer = 100 * time.Millisecond
	lastOffer  = 5 * time.Second
)

// execution is one run of a saga's workflow. Running sagas replay it, so a change
// to the commands that it issues needs workflow.GetVersion.
type execution struct {
	record
	kind    workflowType
	signals workflow.ReceiveChannel

	// caller ends when the workflow is cancelled, and ctx never does: a cancelled
	// saga still has to compensate.
	caller, ctx workflow.Context

	claim  *saga.State // what a query shows while a move is under way
	listed bool        // as halted
}

func (w workflowType) run(caller workflow.Context, input json.RawMessage) (record, error) {
	rec, err := readRecord(input)
	if errors.Is(err, saga.ErrNewer) {
		panic(err) // fails only the workflow's task, which a newer worker can take
	}
	if err != nil {
		return rec, fmt.Errorf("reading the workflow's input: %w", err)
	}
	ctx, _ := workflow.NewDisconnectedContext(caller)
	e := &execution{record: rec, kind: w, caller: caller, ctx: ctx, signals: workflow.GetSignalChannel(ctx, resolveSignal)}
	if err := workflow.SetQueryHandler(ctx, recordQuery, e.query); err != nil {
		return rec, err
	}
	err = e.drive()
	return e.record, err
}

func (e *execution) drive() error {
	for {
		if e.caller.Err() != nil {
			e.State = e.State.Cancel()
		}
		status := e.State.Status()
		if err := e.list(status == saga.Halted); err != nil {
			panic(err) // failing the workflow would lose the saga
		}
		switch wait := e.State.Due().Sub(workflow.Now(e.ctx)); {
		case status == saga.Halted:
			e.awaitResolution()
		case !status.Active():
			return nil
		case workflow.GetInfo(e.ctx).GetContinueAsNewSuggested():
			return workflow.NewContinueAsNewError(e.ctx, string(e.kind), e.record)
		case wait > 0:
			e.sleep(wait)
		default:
			e.advance()
		}
	}
}

func (e *execution) query() (record, error) {
	rec := e.record
	if e.claim != nil {
		rec.State = *e.claim
	}
	if e.caller.Err() != nil {
		rec.State = rec.State.Cancel() // drive sees it only after the move, or the halt
	}
	return rec, nil
}

// list keeps the memo by which halted sagas are found without a worker's help.
func (e *execution) list(halted bool) error {
	if halted == e.listed {
		return nil
	}
	e.listed = halted
	memo := map[string]any{haltedMemo: nil}
	if halted {
		memo[haltedMemo] = true
		for e.signals.ReceiveAsync(nil) { // sent before the halt, so no answer to it
		}
	}
	return workflow.UpsertMemo(e.ctx, memo)
}

// sleep ends early when the workflow is first cancelled.
func (e *execution) sleep(d time.Duration) {
	ctx := e.caller
	if ctx.Err() != nil {
		ctx = e.ctx
	}
	_ = workflow.Sleep(ctx, d)
}

func (e *execution) advance() {
	now := workflow.Now(e.ctx)
	claim := e.State.Interrupted(now)
	timeout := claim.Due().Sub(now)
	ctx := workflow.WithActivityOptions(e.ctx, workflow.ActivityOptions{
		StartToCloseTimeout: timeout,
		RetryPolicy:         &temporal.RetryPolicy{MaximumAttempts: 1},
		// An eager activity would go to this worker, which may be the one that refused.
		DisableEagerExecution: !e.Refused.IsZero(),
	})
	var unattended time.Duration
	if !e.Refused.IsZero() {
		unattended = now.Sub(e.Refused)
	}
	var next saga.State
	e.claim = &claim
	err := workflow.ExecuteActivity(ctx, e.kind.advance(), e.State, unattended).Get(ctx, &next)
	e.claim = nil

	latestStart := workflow.Now(e.ctx)
	if !notRun(err) {
		e.Refused = time.Time{}
	}
	switch {
	case err == nil:
		e.State = next
	case unreadable(err):
		panic(err)
	case notRun(err):
		workflow.GetLogger(e.ctx).Warn("A worker cannot run this saga.", "Error", err)
		if e.Refused.IsZero() {
			e.Refused = latestStart
		}
		e.sleep(min(max(unattended/10, firstOffer), lastOffer))
	case timedOut(err):
		e.interrupt(later(now, latestStart.Add(-timeout)), claim, err)
	default:
		e.interrupt(latestStart, claim, err)
	}
}

// interrupt follows a move that was lost. The wait counts from the latest time at
// which it may have begun, but its key may have been sent long before that. So the
// ticket is the activity's last, or else that of the claim.
func (e *execution) interrupt(latestStart time.Time, claim saga.State, cause error) {
	e.State = e.State.Interrupted(latestStart)
	ticket, err := fieldOf(claim, ticketField)
	if timeout, ok := errors.AsType[*temporal.TimeoutError](cause); ok && timeout.HasLastHeartbeatDetails() {
		err = timeout.LastHeartbeatDetails(&ticket)
	}
	if failed, ok := errors.AsType[*temporal.ApplicationError](cause); ok && failed.Type() == panicError && failed.HasDetails() {
		err = failed.Details(&ticket)
	}
	if err == nil && ticket != nil {
		e.State, err = withField(e.State, ticketField, ticket)
	}
	if err != nil {
		panic(err) // a newer worker wrote the ticket, and can take the workflow's task
	}
}

// unreadable reports whether an activity succeeded, with a result that only a
// newer worker can read. A panic leaves the workflow's task to that worker.
func unreadable(err error) bool {
	_, failed := errors.AsType[*temporal.ActivityError](err)
	return !failed
}

func notRun(err error) bool {
	refused, ok := errors.AsType[*temporal.ApplicationError](err)
	return ok && (refused.Type() == notRunError || refused.Type() == "ActivityNotRegisteredError")
}

func timedOut(err error) bool {
	timeout, ok := errors.AsType[*temporal.TimeoutError](err)
	return ok && timeout.TimeoutType() == enumspb.TIMEOUT_TYPE_START_TO_CLOSE
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// awaitResolution takes one signal. Its activity runs no step, so Temporal may retry it.
func (e *execution) awaitResolution() {
	var sent json.RawMessage
	e.signals.Receive(e.ctx, &sent)
	ctx := workflow.WithStartToCloseTimeout(e.ctx, resolveTimeout)
	var result resolveResult
	in := resolveInput{State: e.State, Signal: sent, Now: workflow.Now(ctx)}
	if err := workflow.ExecuteActivity(ctx, e.kind.resolve(), in).Get(ctx, &result); err != nil {
		if unreadable(err) {
			panic(err)
		}
		// Failing the workflow would lose the saga.
		workflow.GetLogger(ctx).Error("A resolution could not be judged.", "Error", err)
		return
	}
	if result.Receipt.Refusal != "" {
		workflow.GetLogger(ctx).Warn("A resolution was refused.", "Error", result.Receipt.Refusal)
	}
	e.State = result.State
	e.Receipts = append(e.Receipts[max(len(e.Receipts)-maxReceipts+1, 0):], result.Receipt)
}
