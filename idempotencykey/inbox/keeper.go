package inbox

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/saferetry/saferetry/internal/inboxstore"
)

// keeper claims keys and records how their work ended, for requests and
// messages alike.
type keeper struct {
	settings
	records inboxstore.Records
}

func newKeeper(store Store, options []Option) (keeper, error) {
	records := inboxstore.Unseal(store)
	if records == nil {
		return keeper{}, errNoStore
	}
	s, err := newSettings(options)
	return keeper{settings: s, records: records}, err
}

func (k *keeper) terms(id, fingerprint inboxstore.Digest) inboxstore.Terms {
	return inboxstore.Terms{ID: id, Fingerprint: fingerprint, Lease: k.lease, Retention: k.retention}
}

// claim returns a run, or else the record that stands in its way. The key is
// only for the log.
func (k *keeper) claim(ctx context.Context, key string, terms inboxstore.Terms) (*run, inboxstore.Record, error) {
	terms.Owner = rand.Int64()
	claim, record, err := k.records.Claim(ctx, terms)
	repeat := err == nil && record.Fingerprint == terms.Fingerprint
	if repeat && record.State == inboxstore.Failed {
		k.log(ctx, slog.LevelWarn, "inbox: earlier work failed, so its outcome is unknown", key, nil, claimAttr(record.Owner))
	}
	if repeat && record.State == inboxstore.Abandoned {
		k.log(ctx, slog.LevelWarn, "inbox: a claim was abandoned, so its outcome is unknown", key, nil, claimAttr(record.Owner))
		if k.rerunAbandoned {
			terms.TakeOver = true
			claim, record, err = k.records.Claim(ctx, terms)
		}
	}
	if claim == nil {
		return nil, record, err
	}
	return &run{keeper: k, claim: claim, key: key, owner: terms.Owner, rerun: terms.TakeOver}, record, nil
}

func (k *keeper) log(ctx context.Context, level slog.Level, message, key string, err error, more ...slog.Attr) {
	attrs := append([]slog.Attr{slog.String("key", key)}, more...)
	if err != nil {
		attrs = append(attrs, slog.String("error", err.Error()))
	}
	cmp.Or(k.logger, slog.Default()).LogAttrs(ctx, level, message, attrs...)
}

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
	claim  inboxstore.Claim
	key    string
	owner  int64
	rerun  bool // an abandoned run came before, and may have taken effect
}

// do runs work and ends the claim, even if work panics. It returns nil if what
// work said of itself may be passed on as the truth about the key. cancel ends
// ctx, and is called early if the claim is lost.
func (r *run) do(ctx context.Context, cancel context.CancelFunc, work func(context.Context) (ending, []byte)) (err error) {
	var (
		end    = failed
		answer []byte
	)
	// The record is saved whether or not anyone is still waiting for it.
	lasting := context.WithoutCancel(ctx)
	defer func() { err = r.finish(lasting, end, answer) }()
	if !r.keeper.records.Transactional() {
		defer r.keepLease(lasting, cancel).stop()
	}
	end, answer = work(r.claim.Context(ctx))
	return nil
}

func (r *run) finish(ctx context.Context, end ending, answer []byte) error {
	transactional := r.keeper.records.Transactional()
	err := r.record(ctx, end, answer)
	// With no transaction the effect stands, and the answer is the only word of it.
	for _, pause := range [...]time.Duration{50 * time.Millisecond, 250 * time.Millisecond} {
		if err == nil || transactional || errors.Is(err, inboxstore.ErrLost) {
			break
		}
		time.Sleep(pause)
		err = r.record(ctx, end, answer)
	}
	switch {
	case err != nil:
		r.keeper.log(ctx, slog.LevelError, "inbox: the outcome could not be recorded", r.key, err, claimAttr(r.owner))
	case end == failed && !transactional, end != applied && r.rerun:
		// The work's own error or panic is left out, since it may hold a secret.
		r.keeper.log(ctx, slog.LevelWarn, "inbox: the work did not succeed, and its outcome is unknown", r.key, nil, claimAttr(r.owner))
	}
	switch {
	case end == applied && !transactional:
		return nil // true, whatever became of the record
	case end != applied && r.rerun:
		return ErrUnknown
	}
	return err
}

func (r *run) record(ctx context.Context, end ending, answer []byte) error {
	switch {
	case end == applied:
		return r.claim.Save(ctx, inboxstore.Settled, answer)
	case r.rerun, end == refused:
		// A second run's rejection may be caused by the first one's effect.
		return r.claim.Free(ctx)
	case end == rejected:
		return r.claim.Reject(ctx, answer)
	case r.keeper.records.Transactional():
		return r.claim.Free(ctx)
	}
	return r.claim.Save(ctx, inboxstore.Failed, answer)
}
