package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"time"

	"github.com/saferetry/saferetry/internal/inboxstore"
)

const (
	// claimPatience is shorter than a client's usual timeout, so that it hears 503.
	claimPatience = 5 * time.Second
	// writePatience bounds every later step, which nobody else can cancel.
	writePatience = 10 * time.Second
)

type records struct {
	db      *database
	queries queries
	leased  bool

	// running holds the fingerprints of this store's open transactions by id, so
	// that their duplicates are answered without the database.
	running sync.Map
}

func (r *records) Transactional() bool { return !r.leased }

func (r *records) Claim(ctx context.Context, terms inboxstore.Terms) (inboxstore.Claim, inboxstore.Record, error) {
	if fingerprint, ok := r.running.Load(terms.ID); ok {
		return nil, inboxstore.Record{State: inboxstore.Claimed, Fingerprint: fingerprint.(inboxstore.Digest)}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, claimPatience)
	defer cancel()
	if r.db.singleWriter() && !terms.TakeOver {
		// A replay need not queue for the write lock.
		if found, err := r.find(ctx, terms.ID); err != nil || found.State != inboxstore.Absent {
			return nil, found, err
		}
	}

	own := row{records: r, terms: terms}
	t, err := r.db.begin(ctx, own.claim(inboxstore.Claimed, nil))
	switch {
	case err != nil:
		return nil, inboxstore.Record{}, err
	case t == nil:
		found, err := r.findRival(ctx, terms)
		return nil, found, err
	case r.leased:
		claim, err := commitLease(ctx, own, t)
		return claim, inboxstore.Record{}, err
	}
	r.running.Store(terms.ID, terms.Fingerprint)
	return &sharedClaim{row: own, t: t}, inboxstore.Record{}, nil
}

// findRival returns the record that beat a claim. One that is not yet committed
// cannot be seen, so it is taken for the same request, still running.
func (r *records) findRival(ctx context.Context, terms inboxstore.Terms) (inboxstore.Record, error) {
	found, err := r.find(ctx, terms.ID)
	if found.State == inboxstore.Absent {
		found.State, found.Fingerprint = inboxstore.Claimed, terms.Fingerprint
	} else if found.State == inboxstore.Abandoned && terms.TakeOver && found.Fingerprint == terms.Fingerprint {
		found.State = inboxstore.Claimed
	}
	return found, err
}

func (r *records) find(ctx context.Context, id inboxstore.Digest) (inboxstore.Record, error) {
	var (
		found       inboxstore.Record
		fingerprint []byte
		leaseUntil  int64
		now         = time.Now().UnixMilli()
	)
	err := untilUnlocked(ctx, func() error {
		return r.db.queryRow(ctx, statement{r.queries.find, arguments{id[:], now}}).Scan(&found.State, &fingerprint, &leaseUntil, &found.Answer, &found.Owner)
	})
	if errors.Is(err, sql.ErrNoRows) {
		return inboxstore.Record{}, nil
	}
	copy(found.Fingerprint[:], fingerprint)
	if found.State == inboxstore.Claimed && leaseUntil <= now {
		found.State = inboxstore.Abandoned
	}
	return found, err
}

func (r *records) Locate(ctx context.Context, owner int64) (inboxstore.Digest, bool, error) {
	var stored []byte
	err := untilUnlocked(ctx, func() error {
		return r.db.queryRow(ctx, statement{r.queries.locate, arguments{owner}}).Scan(&stored)
	})
	if errors.Is(err, sql.ErrNoRows) {
		return inboxstore.Digest{}, false, nil
	}
	var id inboxstore.Digest
	copy(id[:], stored)
	return id, err == nil, err
}

func (r *records) Release(ctx context.Context, id inboxstore.Digest, owner int64) (inboxstore.State, error) {
	if _, ok := r.running.Load(id); ok {
		return inboxstore.Claimed, nil
	}
	for {
		found, err := r.find(ctx, id)
		if owner != inboxstore.AnyOwner && owner != found.Owner {
			return inboxstore.Absent, err
		}
		if err != nil || found.State != inboxstore.Abandoned && found.State != inboxstore.Failed {
			return found.State, err
		}
		rows, err := r.db.exec(ctx, statement{r.queries.release, arguments{id[:], found.Owner, time.Now().UnixMilli()}})
		if err != nil || rows > 0 {
			return found.State, err
		}
		// The record changed in between.
	}
}
