package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/outbox/internal/table"
	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
)

var (
	errTaken   = errors.New("another relay has taken the message")
	errTooLate = errors.New("the outbox's Config.GiveUpAfter has passed, and the downstream may have dropped the key")
	errTimeout = fmt.Errorf("the outbox's Config.Timeout has passed: %w", context.DeadlineExceeded)
)

// try is one call of the client for one message. It has no rule about repeats. It
// tells the operation what earlier tries did, and the chain asks that operation.
type try[Tx any] struct {
	*relay[Tx]
	event   Event
	courier *courier // nil until the client is about to be called

	mu      sync.Mutex // guards these against the chain's goroutines
	row     *table.Row
	writer  table.Writer
	until   time.Time // no attempt outlasts it; zero once the calls have returned
	sent    bool      // an attempt of this try may have left
	closing bool      // the try has given the message up, so any further attempt is a close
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
	giveUpAt := cmp.Or(row.FirstTried, began).Add(t.config.GiveUpAfter)
	op.OnTicket(func(context.Context, string) error {
		return t.claim(t.courier.sender().Ticket(), op.Resumed() && op.State().InDoubt() && !time.Now().Before(giveUpAt))
	})
	t.courier = newCourier(request, op, func() error { return t.claimUnseen(op, request) })

	var (
		report policy.Report
		answer *storedResponse
	)
	t.within(ctx, func(ctx context.Context) { report, answer = t.call(ctx, op, request) })

	wait := t.backoff(report.RetryAfter)
	seen := seen{
		Report: report, Wait: wait, TimeLeft: time.Until(giveUpAt),
		Resumed: op.Resumed(), LookupCutShort: op.LookupCutShort(),
	}
	state := seen.next()
	if state == InDoubt && op.State().InDoubt() {
		t.mu.Lock()
		t.closing = true
		t.mu.Unlock()
		t.within(ctx, func(ctx context.Context) { giveUp(ctx, op) })
		if closed := reportOf(op); op.Used() && closed.Outcome != policy.Unknown {
			report, answer, state = closed, nil, afterClose(closed)
		}
	}

	sender := t.courier.sender()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sent = t.sent || sender.Summary().Attempts > 0
	switch {
	case report.Outcome != policy.Unknown:
		row.SendBy = time.Time{}
	case t.sent:
		row.SendBy, row.Ticket = time.Now(), sender.Ticket()
	default:
		row.SendBy = sentBy
	}
	if t.courier.declined() {
		row.Ticket = withRejection(row.Ticket)
	}
	t.noteLanding(request, report, state, sentBy)
	if state == Waiting && !seen.looksAgain() {
		row.Due = time.Now().Add(wait)
	}
	if t.sent {
		row.Key = cmp.Or(row.Key, report.Key)
	}
	// A repeat that was refused must not hide what the last attempt met.
	refused := report.Reason == policy.ReasonUnsafe || errors.Is(report.Cause, errTooLate)
	if row.Reason == "" || report.Attempts > 0 || report.Outcome != policy.Unknown || !refused {
		row.Status, row.Reason = report.Status, reasonOf(report)
	} else if state != Waiting {
		why := fmt.Sprint(report.Cause)
		if errors.Is(report.Cause, operation.ErrRefused) {
			why, _, _ = strings.Cut(why, "; ") // the advice that follows is for an operation's owner
			why += "; look it up at the downstream, and then use Settle or Resend"
		}
		row.Reason = plainText(row.Reason + "; later: " + why)
	}
	t.event.Report, t.event.Duration = report, time.Since(began)
	return ending{State: state, Response: answer}
}

// withRejection adds to a ticket that the downstream may have a failure on record.
func withRejection(ticket string) string {
	memory, given, _ := operation.DecodeTicket(ticket) // there is none if no attempt has left
	memory.Rejected = true
	return operation.EncodeTicket(memory, given)
}

// noteLanding notes how long an attempt that got no answer may still take effect.
// Every attempt of the earlier tries had ended by sentBy.
func (t *try[Tx]) noteLanding(request *storedRequest, report policy.Report, state State, sentBy time.Time) {
	const longest = 100 * 365 * 24 * time.Hour
	abandoned := sentBy
	if t.sent && (report.Outcome == policy.Unknown || report.Attempts > 1 && report.SettledBy != "" || t.courier.leftInDoubt()) {
		abandoned = time.Now()
	}
	settle := min(t.courier.settleTime(), longest)
	if by := abandoned.Add(settle); settle > 0 && !abandoned.IsZero() && by.After(t.row.LandsBy) {
		t.row.LandsBy = by
	}
	if state != Waiting && state != InDoubt && !mayLandAgain(request) {
		t.row.LandsBy = time.Time{}
	}
}

// mayLandAgain reports whether a late copy of the request may take effect after the
// message has ended. Any other write is repeated only under a key, which stops that.
func mayLandAgain(request *storedRequest) bool {
	return request.Method == http.MethodPut || request.Method == http.MethodDelete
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
			if memory.Rejected {
				op.Learn(safety.Result{Outcome: safety.Permanent})
			}
		}
	} else {
		memory, _, err := operation.DecodeTicket(t.row.Ticket)
		if err != nil {
			return nil, nil, err
		}
		if memory.Protection == unseen(memory.Key) && memory.Sent {
			return nil, nil, errUnseen // no chain would stop the client from doing so again
		}
		ctx, op = operation.Resume(ctx, memory, true, t.row.SendBy)
	}
	if !request.holdsKey(t.row.Key) {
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
