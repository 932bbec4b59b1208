package inbox

import (
	"context"
	"strconv"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
	"github.com/saferetry/saferetry/internal/keyrecord"
)

// close answers a request that asks what became of its key. If the key has never run,
// it records a rejection that every later arrival will get. docs/protocol.md has the rules.
//
// It claims the key as a first request would, so it cannot race with one.
func (x *exchange) close(terms driver.Terms) {
	k := &x.inbox.keeper
	age, ok := keyrecord.ParseMillis(x.r.Header[keyrecord.CloseHeader])
	if !ok {
		x.turnAway(closeInvalid)
		return
	}
	claim, record, err := k.claim(x.r.Context(), x.key, terms)
	if err != nil {
		x.storeFailed("inbox: the key could not be claimed", err)
		return
	}
	if claim == nil {
		x.repeat(terms, record)
		return
	}

	// The claim is ended whether or not anyone is still waiting.
	ctx := context.WithoutCancel(x.r.Context())
	since, err := k.remembersSince(ctx)
	if err != nil || !x.closeArrived.Add(-age).After(since) {
		if freeErr := claim.Free(ctx); err == nil {
			err = freeErr
		}
		if err == nil {
			x.turnAway(forgotten)
			return
		}
	}
	closed := keyClosed.answer()
	if err == nil {
		stored := closed.with(field{noteClosedSince, []string{strconv.FormatInt(since.UnixMicro()+1, 10)}})
		err = claim.Save(ctx, driver.Settled, stored.encode())
	}
	if err != nil {
		x.storeFailed("inbox: the key could not be closed", err)
		return
	}
	x.w.Header().Set(keyrecord.MemoryHeader, keyrecord.FormatMemory(time.Since(since)))
	x.mark(keyrecord.Closed, closed.status)
	closed.write(x.w)
	x.observe(EventClosed, nil)
}

// remembersSince returns a time such that a key which was first sent after it, and
// has no record, has never taken effect. The margin allows for servers whose clocks differ.
func (k *keeper) remembersSince(ctx context.Context) (time.Time, error) {
	began, err := k.records.Began(ctx)
	margin := min(k.retention/10, time.Minute)
	if oldest := time.Now().Add(margin - k.retention); oldest.After(began) {
		return oldest, err
	}
	return began, err
}

// memory returns the value of Idempotent-Memory for a stored rejection. Work whose record
// was lost runs again, and may be rejected because of its own earlier effect.
func (k *keeper) memory(ctx context.Context) string {
	since, err := k.remembersSince(ctx)
	if err != nil {
		return keyrecord.FormatMemory(0)
	}
	return keyrecord.FormatMemory(time.Since(since))
}

// closedSince reports whether a is the record of a closed key, and if so, how far back
// the inbox remembered when it closed the key.
func (a answer) closedSince() (time.Time, bool) {
	text := a.value(noteClosedSince)
	if text == "" {
		return time.Time{}, false
	}
	micros, err := strconv.ParseInt(text, 10, 64)
	return time.UnixMicro(micros), err == nil
}
