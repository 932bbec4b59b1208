package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/idempotencykey/outbox/internal/table"
	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
)

// ErrStale means that an answer is for a [Record.Revision] that the message no longer
// has, because someone else has settled it or sent it again.
var ErrStale = errors.New("the message has changed since you saw it; look at it again")

// getAt returns the row of a message, if it is still as a person saw it.
func (o *Outbox[Tx]) getAt(ctx context.Context, id int64, revision int) (*table.Row, error) {
	row, err := o.get(ctx, id)
	if err == nil && row.Revision != revision {
		return nil, fmt.Errorf("%w (the answer is for revision %d, and it is %s at revision %d)", ErrStale, revision, row.State, row.Revision)
	}
	return row, err
}

// Settle records what a person has found out about a message that is [InDoubt].
// [policy.Applied] makes it [Delivered], and [policy.Failed] makes it [Rejected].
// This outbox's [Config.OnResult] hears that, and the ordering key moves on.
//
// Failed also takes a message that is [GivenUp] off the list, as Rejected. OnResult
// has heard already that it was not applied, and is not called again.
//
// revision is the [Record.Revision] that the person saw before they looked the write
// up. A second or a late answer gets [ErrStale].
func (o *Outbox[Tx]) Settle(ctx context.Context, id int64, revision int, found policy.Finding) error {
	if err := o.settle(ctx, id, revision, found); err != nil {
		return fmt.Errorf("outbox: settling message %d as %v: %w", id, found, err)
	}
	return nil
}

func (o *Outbox[Tx]) settle(ctx context.Context, id int64, revision int, found policy.Finding) error {
	to := Delivered
	if found == policy.Failed {
		to = Rejected
	} else if found != policy.Applied {
		return errors.New("want Applied or Failed; if the downstream has no trace of it and never will, that is Failed")
	}
	row, err := o.getAt(ctx, id, revision)
	if err != nil {
		return err
	}
	was := State(row.State)
	if was != InDoubt && (was != GivenUp || to != Rejected) {
		return fmt.Errorf("it is %s, and not in doubt", was)
	}

	writer := table.NewWriter(row)
	request, _ := decodeRequest(row.Request) // one that cannot be read is settled all the same
	row.State, row.SendBy, row.Ended = string(to), time.Time{}, time.Now()
	row.Revision++
	if request != nil && !mayLandAgain(request) {
		row.LandsBy = time.Time{}
	}
	row.Reason = plainText("a person settled it as " + found.String() + ", after: " + row.Reason)
	err = o.inTransaction(ctx, func(ctx context.Context, tx Tx) error {
		if was == GivenUp {
			return o.store(ctx, tx, &writer, row)
		}
		if row.Ordering != "" { // this job goes on to the next in line
			if err := o.newJob(ctx, tx, row, request); err != nil {
				return err
			}
		}
		return o.record(ctx, tx, &writer, row, nil)
	})
	if errors.Is(err, errTaken) {
		return ErrStale
	} else if err != nil {
		return err
	}

	event := Event{Report: policy.Report{Outcome: outcomes[to], Key: row.Key, SettledBy: policy.SettledByCaller}}
	if request != nil {
		event.Host = request.url.Host
	}
	o.emit(row, event)
	return nil
}

// Resend sends a message that has ended once more, as a new write under a new key.
// It keeps its id. revision is as for [Outbox.Settle].
//
// For a message that is [InDoubt], found must be [policy.Failed] or [policy.NotFound].
// That is your word that it was not applied and never will be; if it was, it is now
// applied twice. NotFound is refused until the policy's Timeout.Settle has passed since
// the last attempt, or a minute if that is not set. The message keeps its place in line.
//
// A message that is [Rejected] or [GivenUp] needs no finding, so pass [policy.Undecided]; it goes to the back of the line.
func (o *Outbox[Tx]) Resend(ctx context.Context, id int64, revision int, found policy.Finding) error {
	if err := o.resend(ctx, id, revision, found); err != nil {
		return fmt.Errorf("outbox: sending message %d again: %w", id, err)
	}
	return nil
}

// assumedSettle is how long a person's NotFound must wait if Timeout.Settle is not set.
const assumedSettle = time.Minute

func (o *Outbox[Tx]) resend(ctx context.Context, id int64, revision int, found policy.Finding) error {
	row, err := o.getAt(ctx, id, revision)
	if err != nil {
		return err
	}
	landsBy := cmp.Or(row.LandsBy, row.SendBy.Add(assumedSettle))
	switch state := State(row.State); {
	case state == Waiting, state == Delivered:
		return fmt.Errorf("it is %s, so it could be applied twice", state)
	case found == policy.Applied:
		return errors.New("it was found to be applied, so it would be applied twice; use Settle")
	case state == InDoubt && found != policy.Failed && found != policy.NotFound:
		return errors.New("it may have been applied; look it up at the downstream, and pass what you find")
	case state == InDoubt && found == policy.NotFound && time.Now().Before(landsBy):
		return fmt.Errorf("a request may be on its way until %s; look again after that", landsBy.UTC().Format(time.RFC3339))
	}
	request, err := decodeRequest(row.Request)
	if err != nil {
		return err
	}
	if err := rekey(row, request); err != nil {
		return err
	}
	// A lookup may still find the failure of the earlier write, and take it for this one's.
	sent, _, _ := operation.DecodeTicket(row.Ticket)
	row.Ticket = operation.EncodeTicket(safety.Memory{Rejected: sent.Rejected || State(row.State) == Rejected || found == policy.Failed}, false)
	return o.inTransaction(ctx, func(ctx context.Context, tx Tx) error {
		if err := o.newJob(ctx, tx, row, request); err != nil {
			return err
		}
		held, err := o.table.Requeue(ctx, o.in(tx), row)
		if err == nil && !held {
			return ErrStale
		}
		return err
	})
}

// rekey gives the message a new key, unless its key was never sent.
func rekey(row *table.Row, request *storedRequest) error {
	if row.Ticket == "" {
		return nil
	}
	sent, _, err := operation.DecodeTicket(row.Ticket)
	switch {
	case err != nil:
		return err
	case sent.Key == "":
		return nil
	case sent.Header == "":
		return errors.New("its key is in its body, which only your code can change; settle it, and enqueue a new message")
	}
	row.Key, request.KeyGiven = idempotencykey.New(), false
	before := len(request.header)
	maps.DeleteFunc(request.header, func(name string, _ []string) bool { return strings.EqualFold(name, sent.Header) })
	if len(request.header) < before { // the policy may attach no key of its own
		request.header.Set(sent.Header, row.Key)
		if sent.Quoted {
			request.header.Set(sent.Header, idempotencykey.Quote(row.Key))
		}
	}
	row.Request = request.encode()
	return nil
}
