package transporttest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/saferetry/saferetry/internal/keyrecord"
)

// ancient is an age that no server's records can cover.
const ancient = 200 * 365 * 24 * time.Hour

func (h heard) record(w write) keyrecord.State { return keyrecord.Read(h.header, h.status, w.key) }

func (h heard) closed(w write) bool {
	return h.status == http.StatusGone && h.record(w) == keyrecord.Closed
}

// closing returns the request that closes w's key.
func (w write) closing(age time.Duration) write {
	w.req = w.req.Clone(w.req.Context())
	if w.req.Header == nil {
		w.req.Header = http.Header{}
	}
	w.req.Header.Set(keyrecord.CloseHeader, keyrecord.FormatAge(age))
	return w
}

// recordMarker checks what the server says of a write that it has finished.
func (a *auditor) recordMarker(ctx context.Context) (Check, error) {
	answer, applied, err := a.sendAndCount(ctx, a.first.closing(ancient))
	switch {
	case err != nil:
		return Check{}, err
	case a.toRepeat.record(a.first) != keyrecord.Stored:
		return graded(Fail, "a repeat was not marked as stored, with its status and key, in %s", keyrecord.Header)
	case applied > 0:
		return graded(Fail, "the close of a finished write applied it again")
	case !answer.succeeded() || answer.record(a.first) != keyrecord.Stored:
		return graded(Fail, "the close of a finished write was answered %d, want its stored answer", answer.status)
	case a.toFirst.record(a.first) != keyrecord.Stored:
		return graded(Warn, "a first answer was not marked as stored, so only a repeat settles doubt")
	}
	return graded(Pass, "the first answer, a repeat and a close were all marked as stored")
}

// closeUnsent closes the key of a write that is still on its way.
func (a *auditor) closeUnsent(ctx context.Context) (Check, error) {
	w, err := a.newWrite()
	if err != nil {
		return Check{}, err
	}
	began := time.Now()
	for _, step := range []struct {
		name  string
		write write
	}{{"the close", w.closing(0)}, {"the write that arrived after it", w}, {"a second close", w.closing(0)}} {
		age := time.Since(began) // counting the effects may take long
		answer, applied, err := a.sendAndCount(ctx, step.write)
		switch {
		case err != nil:
			return Check{}, err
		case applied > 0:
			return graded(Fail, "%s was applied", step.name)
		case answer.turnedAway():
			return Check{}, fmt.Errorf("%s was turned away with %d, which shows nothing about closes", step.name, answer.status)
		case answer.record(w) == keyrecord.Unknown:
			return Check{}, errors.New("the server could not tell about a new key; if it has just started, wait and audit it again")
		case !answer.closed(w):
			return graded(Fail, "%s was answered %d, want 410 marked as closed", step.name, answer.status)
		case !keyrecord.Remembers(answer.header, age):
			return graded(Fail, "%s was answered with %s %q, which no client would believe; want one whole number of milliseconds, "+
				"greater than the key's age", step.name, keyrecord.MemoryHeader, answer.header[keyrecord.MemoryHeader])
		}
	}
	return graded(Pass, "a key that never ran was closed, and its late write was turned away")
}

func (a *auditor) closeForgotten(ctx context.Context) (Check, error) {
	w, err := a.newWrite()
	if err != nil {
		return Check{}, err
	}
	answer, applied, err := a.sendAndCount(ctx, w.closing(ancient))
	switch {
	case err != nil:
		return Check{}, err
	case applied > 0:
		return graded(Fail, "the close was applied")
	case answer.record(w) != keyrecord.Unknown:
		return graded(Fail, "the close of a key that is 200 years old was answered %d, want 500 marked as unknown", answer.status)
	}
	return graded(Pass, "the server did not vouch for a key older than its records")
}

// closeRace sends each write together with its close, which starts a little later in
// each round.
func (a *auditor) closeRace(ctx context.Context) (Check, error) {
	for round := range a.Rounds {
		w, err := a.newWrite()
		if err != nil {
			return Check{}, err
		}
		var (
			wg       sync.WaitGroup
			toWrite  heard
			writeErr error
			sent     = time.Now()
		)
		wg.Go(func() { toWrite, writeErr = a.send(ctx, w, nil) })
		pause(ctx, a.latency*time.Duration(round)/time.Duration(a.Rounds))
		toClose, closeErr := a.send(ctx, w.closing(time.Since(sent)), nil)
		wg.Wait()
		applied, err := a.count(ctx)
		switch err = cmp.Or(writeErr, closeErr, err); {
		case err != nil:
			return Check{}, err
		case applied > 1:
			return graded(Fail, "a write and its close were both applied")
		case toClose.closed(w) && (applied > 0 || toWrite.succeeded()):
			return graded(Fail, "a key was answered as closed, and its write succeeded: a close must claim the key as a write does")
		}
	}
	return graded(Pass, "%d writes each raced their close, and none that was closed was applied", a.Rounds)
}
