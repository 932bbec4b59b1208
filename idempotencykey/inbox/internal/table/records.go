package table

import (
	"context"
	"sync"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
	"github.com/saferetry/saferetry/internal/sqlschema"
)

const (
	// claimPatience is shorter than a client's usual timeout, so that it hears 503.
	claimPatience = 5 * time.Second
	// writePatience bounds every later step, which nobody else can cancel.
	writePatience = 10 * time.Second
)

// Config describes a table that [Prepare] has made ready.
type Config struct {
	Dialect sqlschema.Dialect
	Began   time.Time

	// Leased commits each claim before its work starts.
	Leased bool
}

// Records implements [driver.Records].
type Records struct {
	config  Config
	db      DB
	queries queries

	// running holds the fingerprints of this store's open transactions by id, so
	// that their duplicates are answered without the database.
	running sync.Map
}

// New returns the records in db.
func New(ctx context.Context, db DB, config Config) (*Records, error) {
	r := &Records{config: config, db: db, queries: queriesFor(config.Dialect, config.Leased)}
	if config.Dialect == sqlschema.MySQL {
		return r, r.chooseProbe(ctx)
	}
	return r, nil
}

// Frequent returns the queries that most requests run.
func (r *Records) Frequent() []string {
	frequent := []string{r.queries.find.text, r.queries.insert.text, r.queries.save.text}
	if r.config.Dialect == sqlschema.MySQL {
		frequent[0] = r.queries.probe.text
	}
	return frequent
}

// Transactional implements [driver.Records].
func (r *Records) Transactional() bool { return !r.config.Leased }

// Began implements [driver.Records].
func (r *Records) Began(context.Context) (time.Time, error) { return r.config.Began, nil }

// Claim implements [driver.Records].
func (r *Records) Claim(ctx context.Context, terms driver.Terms) (driver.Claim, driver.Record, error) {
	if found, ok := r.runningHere(terms.ID); ok {
		return nil, found, nil
	}
	ctx, cancel := context.WithTimeout(ctx, claimPatience)
	defer cancel()
	if found, err := r.lookFirst(ctx, terms); err != nil || found.State != driver.Absent {
		return nil, found, err
	}

	claim := &sharedClaim{row: row{records: r, terms: terms}}
	tx, rival, err := r.open(ctx, &claim.row)
	switch {
	case err != nil:
		return nil, driver.Record{}, explain(err)
	case tx == nil:
		return nil, rival, nil
	case r.config.Leased:
		leased, err := commitLease(ctx, claim.row, tx)
		return leased, driver.Record{}, err
	}
	claim.tx = tx
	r.running.Store(terms.ID, &claim.row.terms.Fingerprint)
	return claim, driver.Record{}, nil
}

// open begins a transaction that holds the claim, or returns the record that beat it.
func (r *Records) open(ctx context.Context, own *row) (Tx, driver.Record, error) {
	if r.config.Dialect == sqlschema.PostgreSQL && !own.terms.TakeOver {
		tx, found, err := r.beginOrFind(ctx, own.claimNew(), own.terms.ID)
		if !expired(found) {
			return tx, rivalOf(own.terms, found), err
		}
	}
	tx, found, err := r.beginOrFind(ctx, own.claim(driver.Claimed, own.terms.Note), own.terms.ID)
	return tx, rivalOf(own.terms, found), err
}

func (r *Records) beginOrFind(ctx context.Context, claim Statement, id driver.Digest) (Tx, driver.Record, error) {
	tx, err := r.db.Begin(ctx, claim)
	if tx != nil || err != nil {
		return tx, driver.Record{}, err
	}
	found, err := r.read(ctx, r.queries.find, id)
	return nil, found, err
}

func (r *Records) runningHere(id driver.Digest) (driver.Record, bool) {
	if fingerprint, ok := r.running.Load(id); ok {
		return driver.Record{State: driver.Claimed, Fingerprint: *fingerprint.(*driver.Digest)}, true
	}
	return driver.Record{}, false
}

// lookFirst spares a repeat the wait for a lock, in a database where its insert would wait.
func (r *Records) lookFirst(ctx context.Context, terms driver.Terms) (driver.Record, error) {
	switch {
	case terms.TakeOver, r.config.Dialect == sqlschema.PostgreSQL:
		return driver.Record{}, nil
	case r.config.Dialect == sqlschema.MySQL:
		return r.probe(ctx, terms)
	}
	return r.read(ctx, r.queries.find, terms.ID)
}

// rivalOf returns the record that beat a claim, given what was found in its place.
func rivalOf(terms driver.Terms, found driver.Record) driver.Record {
	if found.State == driver.Absent || found.State == driver.Abandoned && terms.TakeOver && found.Fingerprint == terms.Fingerprint {
		return unseenRival(terms)
	}
	return found
}

// unseenRival stands for a claim that is not yet committed. It is taken for the same
// request, still running.
func unseenRival(terms driver.Terms) driver.Record {
	return driver.Record{State: driver.Claimed, Fingerprint: terms.Fingerprint}
}

// Find implements [driver.Records].
func (r *Records) Find(ctx context.Context, id driver.Digest) (driver.Record, error) {
	if found, ok := r.runningHere(id); ok {
		return found, nil
	}
	return r.read(ctx, r.queries.find, id)
}

// read returns an expired record as Absent, with only its expiry.
func (r *Records) read(ctx context.Context, q query, id driver.Digest) (found driver.Record, err error) {
	err = r.db.Query(ctx, q.with(id[:]), func(row Row) (err error) {
		found, err = scanRecord(row)
		return err
	})
	return found, err
}

func expired(found driver.Record) bool {
	return found.State == driver.Absent && !found.Expires.IsZero()
}

func scanRecord(row Row) (found driver.Record, err error) {
	var (
		state               string
		fingerprint         []byte
		leaseUntil, expires int64
	)
	if err := row.Scan(&state, &fingerprint, &leaseUntil, &expires, &found.Answer, &found.Owner); err != nil {
		return driver.Record{}, err
	}
	found.State, found.Expires = driver.State(state), time.UnixMilli(expires)
	copy(found.Fingerprint[:], fingerprint)
	switch now := time.Now().UnixMilli(); {
	case expires <= now:
		return driver.Record{Expires: found.Expires}, nil
	case found.State == driver.Claimed && leaseUntil <= now:
		found.State = driver.Abandoned
	}
	return found, nil
}
