package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

var errUnseen = fmt.Errorf("%w; the client took the request outside a chain, and may have sent it", errNoChain)

var errOtherCopy = errors.New("the client returned a failure, though it sent a copy of the message that succeeded")

var errFailedJob = errors.New("the client returned a failure after a 202, so the job may have failed")

// call makes the one call of the client, and returns its report and its answer.
// The report says "not applied" only if a chain says so, or nothing can have left.
func (t *try[Tx]) call(ctx context.Context, op *operation.Op, request *storedRequest) (policy.Report, *storedResponse) {
	var (
		resp   *http.Response
		answer *storedResponse
	)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	err := recovering("the client", func() (err error) {
		if err = t.probed.check(ctx, t.config.Client, request); err != nil {
			return err
		}
		if resp, err = t.config.Client.Do(t.courier.request(ctx, cancel, isWrapped(t.config.Client))); err == nil {
			answer = t.readResponse(resp)
		}
		return err
	})

	own, trip := transport.ReportOf(resp, err), t.courier.finish()
	_, chainsError := errors.AsType[*policy.Error](err)
	// A wrapper that passes on what the chain returned may have read the body only to log it.
	passedOn := trip.op != nil && (chainsError || own.Request != "")
	wentPast := trip.sent || trip.taken && !passedOn
	applied := trip.op != nil && trip.op.State().Applied()
	report := policy.Report{Outcome: policy.Transient, Key: t.row.Key, Request: redact.Label(request.Method, request.url)}
	if err != nil {
		report.Cause = redact.Error(err, request.url)
	}
	switch {
	case wentPast, trip.op == nil && resp != nil, trip.changed && err != nil && !chainsError,
		trip.dialled && (own.Outcome != policy.Succeeded || !applied): // the success may be that of a read
		if applied && !trip.changed && !trip.copied {
			report = reportOf(trip.op)
			doubtFailedJob(trip.op, own.Status, err, request, &report)
			return report, answer
		}
		t.doubt(op, request, &report)
		if report.Status = own.Status; own.Outcome == policy.Succeeded && wentPast && trip.refused == nil {
			report.Outcome = policy.Succeeded
		}
		return report, answer
	case trip.op != nil:
		report = reportOf(trip.op)
	default:
		report.Cause = cmp.Or(trip.refused, report.Cause) // a wrapper may hide the refusal
	}
	if report.Outcome == policy.Succeeded && (own.Request != "" || trip.copied) && own.Outcome != policy.Succeeded {
		report.Outcome, report.SettledBy, report.Reason = policy.Unknown, "", policy.ReasonOperation
		report.Status, report.Cause = own.Status, errOtherCopy
	}
	doubtFailedJob(trip.op, own.Status, err, request, &report)
	// The client may have sent the message under an operation of its own.
	if trip.op != op && report.Outcome != policy.Succeeded && (op.State().AtRisk() || trip.op != nil && op.NestedAtRisk()) {
		report.Outcome, report.SettledBy = policy.Unknown, ""
	}
	return report, answer
}

// doubtFailedJob takes back a success that rests on a 202, if the client may have
// followed its job and seen it fail. status and err are what the client returned.
func doubtFailedJob(op *operation.Op, status int, err error, request *storedRequest, report *policy.Report) {
	if report.Outcome != policy.Succeeded || !op.Summary().Job {
		return
	}
	switch {
	case safety.Outcome(policy.OutcomeOf(err)).NotApplied():
		report.Cause = redact.Error(err, request.url)
	case status >= http.StatusBadRequest:
		report.Status, report.Cause = status, errFailedJob
	default:
		return
	}
	report.Outcome, report.SettledBy, report.Reason = policy.Unknown, "", policy.ReasonOperation
}

// doubt notes that the message may have been sent with no chain to protect it.
func (t *try[Tx]) doubt(op *operation.Op, request *storedRequest, report *policy.Report) {
	t.mu.Lock()
	t.sent = true
	t.mu.Unlock()
	report.Outcome = policy.Unknown
	if report.Cause == nil {
		report.Cause = errUnseen
	} else {
		report.Cause = fmt.Errorf("%w: %w", errUnseen, report.Cause)
	}
	if !mayLandAgain(request) {
		op.Learn(safety.Result{At: time.Now()})
		report.Reason = policy.ReasonOperation
	}
}

func reportOf(op *operation.Op) policy.Report {
	s := op.Summary()
	report := policy.Report{
		Outcome: policy.Outcome(s.Outcome), Key: s.Key, Attempts: s.Attempts, Request: s.Label, Status: s.Status, Cause: s.Cause,
		RetryAfter: s.RetryAfter, Reason: policy.Reason(s.Reason), Replayed: s.Replayed,
	}
	if report.Outcome != policy.Unknown {
		report.SettledBy = policy.Settlement(s.SettledBy.String())
	}
	return report
}

// recovering turns a panic of the user's code into an error, so that the try still
// stores what it knows.
func recovering(who string, work func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("%s panicked: %v", who, value)
		}
	}()
	return work()
}
