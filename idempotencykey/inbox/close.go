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
	if x.refusedInFront() {
		x.observe(EventNotApplied, nil)
		return
	}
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
		err = claim.Save(ctx, driver.Settled, closed.withSince(noteClosedSince, since).encode())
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

// memoryStart is remembersSince, or now if the store cannot say. It goes with a rejection:
// work whose record was lost runs again, and may be rejected because of its own earlier effect.
func (k *keeper) memoryStart(ctx context.Context) time.Time {
	since, err := k.remembersSince(ctx)
	if err != nil {
		return time.Now()
	}
	return since
}

// noMemory is the start of the memory for an answer that speaks for no earlier run. It lies
// in the future, so that the memory stays 0 in every replay, whatever that server's clock says.
var noMemory = time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)

// withSince notes how far back the inbox remembered when it made the record.
func (a answer) withSince(note string, since time.Time) answer {
	return a.with(field{note, []string{strconv.FormatInt(since.UnixMicro()+1, 10)}})
}

// since returns the time that [answer.withSince] has noted, if it has.
func (a answer) since(note string) (time.Time, bool) {
	text := a.value(note)
	if text == "" {
		return time.Time{}, false
	}
	micros, err := strconv.ParseInt(text, 10, 64)
	return time.UnixMicro(micros), err == nil
}
