package outbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/outbox/internal/table"
)

// finish stores what came of the try, and reports whether that worked.
func (t *try[Tx]) finish(end ending) bool {
	row := t.row
	var err error
	if end.State == Waiting {
		err = t.write()
	} else {
		err = t.end(end)
	}
	id := slog.Int64("id", row.ID)
	if err != nil {
		if !errors.Is(err, errTaken) {
			t.warn("outbox: what came of a try could not be stored", err, id)
		}
		return false
	}

	switch state := State(row.State); {
	case t.event.Err != nil:
		t.warn("outbox: OnResult failed, and will be called again", t.event.Err, id)
	case state == InDoubt, state == GivenUp:
		t.warn("outbox: a message needs a person", errors.New(row.Reason), id, slog.String("state", row.State))
	case errors.Is(t.event.Report.Cause, errNoChain), errors.Is(t.event.Report.Cause, errNewer),
		errors.Is(t.event.Report.Cause, errNotTheMessage), errors.Is(t.event.Report.Cause, errDeclaredRead):
		t.warn("outbox: a message could not be sent", t.event.Report.Cause, id)
	}
	if !row.Due.IsZero() {
		t.event.Wait = max(time.Until(row.Due), 0)
	}
	t.emit(row, t.event)
	return true
}

// end ends the message. If OnResult fails, it stores the result to offer it again,
// since the downstream may not be able to give it a second time.
func (t *try[Tx]) end(end ending) error {
	row, ticket := t.row, t.row.Ticket
	row.State, row.Unheard, row.Ended = string(end.State), "", time.Now()
	if end.State == Delivered {
		row.Ticket = "" // it is never sent again, and the ticket is most of its row
	}
	if t.config.OnResult == nil {
		return t.write()
	}
	// Its first statement limits its idle time.
	err := t.inBareTransaction(t.values, func(ctx context.Context, tx Tx) error { return t.record(ctx, tx, &t.writer, row, end.Response) })
	if err == nil || errors.Is(err, errTaken) {
		return err
	}
	t.event.Err, row.Ticket = err, ticket
	row.State, row.Unheard, row.Ended, row.Due = string(Waiting), end.encode(), time.Time{}, time.Now().Add(t.backoff(0))
	return t.write()
}

// write stores the row. What the try has learned may be lost otherwise, so it waits
// for a database that is in trouble.
func (t *try[Tx]) write() error {
	for giveUp := time.Now().Add(t.patience()); ; time.Sleep(restTime / 10) {
		switch held, err := t.writes.Do(t.writer.Change(t.row)); {
		case err == nil && !held:
			return errTaken
		case err == nil, time.Now().After(giveUp):
			return err
		}
	}
}

// record stores the end of a message in tx, and has OnResult hear it there.
func (o *Outbox[Tx]) record(ctx context.Context, tx Tx, w *table.Writer, row *table.Row, answer *storedResponse) error {
	if err := o.store(ctx, tx, w, row); err != nil || o.config.OnResult == nil {
		return err
	}
	result := Result{Record: recordOf(ctx, row)}
	if answer != nil {
		result.Response = answer.response(result.Request)
	}
	return recovering("OnResult", func() error {
		if err := o.config.OnResult(ctx, tx, result); err != nil {
			return fmt.Errorf("OnResult: %w", err)
		}
		return nil
	})
}

func (o *Outbox[Tx]) store(ctx context.Context, tx Tx, w *table.Writer, row *table.Row) error {
	held, err := o.table.WriteOne(ctx, o.in(tx), w.Change(row), o.patience())
	if err == nil && !held {
		return errTaken
	}
	return err
}
