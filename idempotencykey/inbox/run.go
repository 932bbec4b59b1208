package inbox

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
	"github.com/saferetry/saferetry/idempotencykey/inbox/internal/work"
)

// ending is what the work says of itself.
type ending int

const (
	failed   ending = iota // it may have taken effect
	applied                // it took effect
	rejected               // it had no effect, and a repeat must get the same answer
	refused                // it had no effect, and a repeat may run
)

// run is one turn at the work under a claimed key.
type run struct {
	keeper *keeper
	claim  driver.Claim
	key    string
	owner  int64
	rerun  bool    // an abandoned run came before, and may have taken effect
	noted  []field // the note that stays with an unknown outcome, if it is kept
	work   work.Context

	settled bool // the work's answer is now the key's record
}

// do runs the work and ends the claim, even if the work panics. It returns nil if what
// the work said of itself may be passed on as the truth about the key. cancel ends
// ctx, and is called early if the claim is lost.
func (r *run) do(ctx context.Context, cancel context.CancelFunc, apply func(context.Context) (ending, answer)) (err error) {
	var (
		end     = failed
		given   answer
		started time.Time
	)
	if r.keeper.observers != nil {
		started = time.Now()
	}
	// The record is saved whether or not anyone is still waiting for it.
	lasting := context.WithoutCancel(ctx)
	defer func() {
		saveErr := r.save(lasting, end, r.encode(end, given))
		kind := r.kindOf(end, saveErr)
		r.settled = kind == EventApplied || kind == EventRejected
		r.report(lasting, Event{Kind: kind, Key: r.key, Ran: true, Err: saveErr}, started)
		err = r.verdict(end, saveErr)
	}()
	if !r.keeper.records.Transactional() {
		defer r.keepLease(lasting, cancel).stop()
	}
	r.work.Context, r.work.Tx = ctx, r.claim.Tx()
	end, given = apply(&r.work)
	return nil
}

// encode returns what is stored. The zero answer stands for none.
func (r *run) encode(end ending, a answer) []byte {
	if end == failed && r.noted != nil {
		if a.status == 0 {
			a = outcomeUnknown.answer()
		}
		a = a.with(r.noted...)
	}
	if a.status == 0 {
		return nil
	}
	return a.encode()
}

func (r *run) save(ctx context.Context, end ending, answer []byte) error {
	err := r.record(ctx, end, answer)
	// With no transaction the effect stands, and the answer is the only word of it.
	for _, pause := range [...]time.Duration{50 * time.Millisecond, 250 * time.Millisecond} {
		if err == nil || r.keeper.records.Transactional() || errors.Is(err, driver.ErrLost) {
			break
		}
		time.Sleep(pause)
		err = r.record(ctx, end, answer)
	}
	return err
}

func (r *run) record(ctx context.Context, end ending, answer []byte) error {
	switch {
	case end == applied:
		return r.claim.Save(ctx, driver.Settled, answer)
	case r.rerun, end == refused:
		// A second run's rejection may be caused by the first one's effect.
		return r.claim.Free(ctx)
	case end == rejected && r.work.Keep.Load():
		return r.claim.Save(ctx, driver.Settled, answer)
	case end == rejected:
		return r.claim.Reject(ctx, answer)
	case r.keeper.records.Transactional():
		return r.claim.Free(ctx)
	}
	return r.claim.Save(ctx, driver.Failed, answer)
}

// commitIgnored reports whether work that has called [Commit] was rolled back all the same.
func (r *run) commitIgnored() bool {
	return r.work.Keep.Load() && !r.settled && r.keeper.records.Transactional()
}

func (r *run) kindOf(end ending, saveErr error) EventKind {
	switch {
	case saveErr != nil:
		return EventStoreFailed
	case end == applied:
		return EventApplied
	case r.rerun, end == failed && !r.keeper.records.Transactional():
		return EventUnknown
	case end == rejected:
		return EventRejected
	}
	return EventNotApplied
}

func (r *run) report(ctx context.Context, e Event, started time.Time) {
	k := r.keeper
	kept := func() slog.Attr { return keptAttr(r.noted != nil, time.Now().Add(k.retention)) }
	switch {
	case e.Kind == EventStoreFailed && k.records.Transactional():
		k.log(ctx, slog.LevelError, "inbox: the outcome could not be recorded", r.key, e.Err, claimAttr(r.owner))
	case e.Kind == EventStoreFailed:
		k.log(ctx, slog.LevelError, "inbox: the outcome could not be recorded", r.key, e.Err, claimAttr(r.owner), kept())
	case e.Kind == EventUnknown:
		// The work's own error or panic is left out, since it may hold a secret.
		k.log(ctx, slog.LevelWarn, "inbox: the work did not succeed, and its outcome is unknown", r.key, nil, claimAttr(r.owner), kept())
	case r.commitIgnored():
		k.log(ctx, slog.LevelError, "inbox: the work was rolled back in spite of inbox.Commit, which keeps it only if "+
			"the handler itself writes a 4xx that is recorded, such as 402", r.key, nil)
	}
	if k.observers != nil {
		e.Duration = time.Since(started)
		k.observe(ctx, e)
	}
}

func (r *run) verdict(end ending, saveErr error) error {
	switch {
	case end == applied && !r.keeper.records.Transactional():
		return nil // true, whatever became of the record
	case end != applied && r.rerun:
		return ErrUnknown
	}
	return saveErr
}
