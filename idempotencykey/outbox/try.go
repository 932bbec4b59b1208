package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/outbox/internal/table"
	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

var (
	errTaken   = errors.New("another relay has taken the message")
	errTimeout = fmt.Errorf("the outbox's Config.Timeout has passed: %w", context.DeadlineExceeded)
)

// try is one call of the client for one message. It has no rule about repeats. It
// tells the operation what earlier tries did, and the chain asks that operation.
type try[Tx any] struct {
	*relay[Tx]
	event Event

	mu     sync.Mutex // guards these against the chain's goroutines
	row    *table.Row
	writer table.Writer
	until  time.Time // no attempt outlasts it; zero once the calls have returned
	sent   bool      // an attempt of this try may have left
}

func newTry[Tx any](r *relay[Tx], row *table.Row) *try[Tx] {
	return &try[Tx]{relay: r, row: row, writer: table.NewWriter(row)}
}

// run tries the message, and reports whether the row is now stored as it stands.
func (t *try[Tx]) run(ctx context.Context) bool {
	row := t.row
	row.Due = time.Time{}
	request, err := decodeRequest(row.Request)
	if err == nil {
		t.event.Host = request.url.Host
	}
	var end ending
	if err == nil && row.Unheard != "" {
		end, err = decodeEnding(row.Unheard)
	}

	row.Tries++
	switch {
	case errors.Is(err, errNewer): // a relay of that release will take it
		end = t.unsent(err, Waiting)
	case err != nil && row.SendBy.IsZero() && row.Unheard == "":
		end = t.unsent(err, GivenUp)
	case err != nil:
		end = t.unsent(err, InDoubt)
	case row.Unheard == "":
		end = t.send(ctx, request)
	default:
		t.event.Report = policy.Report{Outcome: outcomes[end.State], Key: row.Key, Status: row.Status}
	}
	return t.finish(end)
}

// unsent ends a try that could not call the client.
func (t *try[Tx]) unsent(cause error, state State) ending {
	t.row.Reason, t.event.Report = plainText(cause.Error()), policy.Report{Key: t.row.Key, Cause: cause}
	switch state {
	case GivenUp:
		t.event.Report.Outcome = policy.Permanent
	case Waiting:
		t.row.Due = time.Now().Add(t.backoff(0))
	}
	return ending{State: state}
}

func (t *try[Tx]) backoff(retryAfter time.Duration) time.Duration {
	wait, _ := policy.Retries{Backoff: t.config.Backoff, MaxRetryAfter: policy.Forever}.Wait(t.row.Tries, retryAfter)
	return wait
}

// send calls the client, and notes in the row what came of it.
func (t *try[Tx]) send(ctx context.Context, request *storedRequest) ending {
	row, began := t.row, time.Now()
	sentBy := row.SendBy
	ctx, op, err := t.takeUp(ctx, request)
	if err != nil {
		return t.unsent(err, InDoubt)
	}
	op.OnTicket(t.claim)

	var (
		report policy.Report
		answer *storedResponse
	)
	t.within(ctx, func(ctx context.Context) { report, answer = t.call(ctx, op, request) })

	wait := t.backoff(report.RetryAfter)
	seen := seen{
		Report: report, Wait: wait, TimeLeft: t.config.GiveUpAfter - max(time.Since(cmp.Or(row.FirstTried, began)), 0),
		Resumed: op.Resumed(), LookupCutShort: op.LookupCutShort(),
	}
	state := seen.next()
	if state == InDoubt {
		t.within(ctx, func(ctx context.Context) { giveUp(ctx, op) })
		if closed := reportOf(op); op.Used() && closed.Outcome != policy.Unknown {
			report, answer, state = closed, nil, afterClose(closed)
		}
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case report.Outcome != policy.Unknown:
		row.SendBy = time.Time{}
	case t.sent:
		row.SendBy, row.Ticket = time.Now(), op.Ticket()
	default:
		row.SendBy = sentBy
	}
	if state == Waiting && !seen.looksAgain() {
		row.Due = time.Now().Add(wait)
	}
	if t.sent {
		row.Key = cmp.Or(row.Key, report.Key)
	}
	// A repeat that was refused must not hide what the last attempt met.
	if row.Reason == "" || report.Attempts > 0 || report.Outcome != policy.Unknown || report.Reason != policy.ReasonUnsafe {
		row.Status, row.Reason = report.Status, reasonOf(report)
	} else if state != Waiting {
		row.Reason = plainText(row.Reason + "; later: " + fmt.Sprint(report.Cause))
	}
	t.event.Report, t.event.Duration = report, time.Since(began)
	return ending{State: state, Response: answer}
}

// giveUp closes the key, if the chain has the means. A close has little time, so one
// whose claim has met a slow database is made again.
func giveUp(ctx context.Context, op *operation.Op) {
	for range 3 {
		op.GiveUp(ctx)
		if why := policy.Reason(op.Summary().Reason); ctx.Err() != nil || why != policy.ReasonTicket && why != policy.ReasonDeadline {
			return
		}
	}
}

// takeUp returns the message's operation. It is in doubt only if an attempt may have
// been applied, and then counts Timeout.Settle from the deadline of that attempt.
func (t *try[Tx]) takeUp(ctx context.Context, request *storedRequest) (_ context.Context, op *operation.Op, _ error) {
	if t.row.SendBy.IsZero() {
		ctx, op = operation.Begin(ctx, t.row.Key)
		// The downstream may count its retention from a try that it did not apply.
		if memory, _, err := operation.DecodeTicket(t.row.Ticket); err == nil {
			op.Backdate(memory.FirstSent)
		}
	} else {
		memory, _, err := operation.DecodeTicket(t.row.Ticket)
		if err != nil {
			return nil, nil, err
		}
		ctx, op = operation.Resume(ctx, memory, true, t.row.SendBy)
	}
	if !request.KeyGiven {
		op.GivenUnasked()
	}
	return ctx, op, nil
}

// within runs work under the deadline that its attempts store.
func (t *try[Tx]) within(ctx context.Context, work func(context.Context)) {
	setUntil := func(until time.Time) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.until = until
	}
	until := time.Now().Add(t.config.Timeout)
	ctx, cancel := context.WithDeadlineCause(ctx, until, errTimeout)
	defer cancel()
	setUntil(until)
	defer setUntil(time.Time{})
	work(ctx)
}

// claim stores the ticket and the deadline, just before an attempt leaves. Of several
// relays that have read the same row, it lets only one send.
func (t *try[Tx]) claim(_ context.Context, ticket string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.until.IsZero() {
		return errors.New("the try is over")
	}
	claimed := *t.row
	claimed.Ticket, claimed.SendBy = ticket, t.until
	if memory, _, err := operation.DecodeTicket(ticket); err == nil {
		claimed.Key = cmp.Or(claimed.Key, memory.Key)
	}
	held, err := t.writes.Do(t.writer.Change(&claimed))
	if err != nil {
		return err
	}
	if !held {
		return errTaken
	}
	*t.row, t.sent = claimed, true
	return nil
}

// call makes the one call of the client, and returns its report and its answer.
func (t *try[Tx]) call(ctx context.Context, op *operation.Op, request *storedRequest) (policy.Report, *storedResponse) {
	var (
		resp   *http.Response
		answer *storedResponse
	)
	err := recovering("the client", func() (err error) {
		if err = t.probed.check(ctx, t.config.Client, request); err != nil {
			return err
		}
		if resp, err = t.config.Client.Do(request.request(request.declare(ctx))); err == nil {
			answer = t.readResponse(resp)
		}
		return err
	})
	if op.Used() {
		return reportOf(op), answer
	}

	// The call ended above the chain.
	report := policy.Report{Outcome: policy.Transient, Key: t.row.Key, Request: redact.Label(request.Method, request.url)}
	if resp != nil {
		// Something else has answered, so it may have been sent with no protection.
		op.Learn(safety.Result{At: time.Now()})
		t.sent, report.Status, report.Reason, report.Cause = true, resp.StatusCode, policy.ReasonOperation, errNoChain
		report.Outcome = policy.Unknown
		if transport.ReportOf(resp, err).Outcome == policy.Succeeded {
			report.Outcome = policy.Succeeded
		}
	} else if report.Cause = redact.Error(err, request.url); op.State().AtRisk() {
		report.Outcome = policy.Unknown
	}
	return report, answer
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
