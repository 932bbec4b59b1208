package outbox

import (
	"cmp"
	"errors"

	"github.com/saferetry/saferetry/idempotencykey/outbox/internal/table"
	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/safety"
)

// claim stores the ticket and the deadline, just before an attempt leaves. Of several
// relays that have read the same row, it lets only one send. lateRepeat says that the
// write is in doubt and past Config.GiveUpAfter, so that only a close may leave.
func (t *try[Tx]) claim(ticket string, lateRepeat bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if lateRepeat && !t.closing {
		return errTooLate
	}
	claimed, err := t.storeClaim(ticket)
	if err == nil {
		*t.row, t.sent = claimed, true
	}
	return err
}

// claimUnseen is claim for a message that the client may be about to send past the
// chain. It changes only the stored row, for the sake of a crash.
func (t *try[Tx]) claimUnseen(op *operation.Op, request *storedRequest) error {
	memory := op.State().Memory(op.Summary().Key)
	if !mayLandAgain(request) { // a PUT or a DELETE is harmless to repeat, by any way
		memory.Protection, memory.Sent = unseen(memory.Key), true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	_, err := t.storeClaim(operation.EncodeTicket(memory, false))
	return err
}

// unseen is the protection of a send that no chain saw. A chain's names a key store.
func unseen(key string) safety.Protection { return safety.Protection{Key: key} }

func (t *try[Tx]) storeClaim(ticket string) (table.Row, error) {
	claimed := *t.row
	if t.until.IsZero() {
		return claimed, errors.New("the try is over")
	}
	claimed.Ticket, claimed.SendBy = ticket, t.until
	if memory, _, err := operation.DecodeTicket(ticket); err == nil {
		claimed.Key = cmp.Or(claimed.Key, memory.Key)
	}
	held, err := t.writes.Do(t.writer.Change(&claimed))
	if err == nil && !held {
		err = errTaken
	}
	return claimed, err
}
