package table

import (
	"context"
	"errors"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
	"github.com/saferetry/saferetry/internal/sqlschema"
)

// row makes the statements of one owner of a key.
type row struct {
	records *Records
	terms   driver.Terms
	expires int64 // as the claim set it
}

// begin sets the expiry of a claim that begins now, and returns now and the end of its lease.
func (r *row) begin(state driver.State) (now, leaseUntil int64) {
	start := time.Now()
	end := start.Add(r.terms.Lease)
	r.expires = r.terms.Expires(state, end).UnixMilli()
	return start.UnixMilli(), end.UnixMilli()
}

func (r *row) claim(state driver.State, answer []byte) Statement {
	t, q := &r.terms, &r.records.queries
	now, leaseUntil := r.begin(state)
	if t.TakeOver {
		return q.takeOver.with(t.ID[:], t.Fingerprint[:], t.Owner, leaseUntil, r.expires, now, answer)
	}
	return q.insert.with(t.ID[:], t.Fingerprint[:], t.Owner, leaseUntil, r.expires, now, string(state), answer)
}

// claimNew claims a key that has no record, not even one that has expired.
func (r *row) claimNew() Statement {
	t := &r.terms
	_, leaseUntil := r.begin(driver.Claimed)
	return r.records.queries.insertNew.with(t.ID[:], t.Fingerprint[:], t.Owner, leaseUntil, r.expires, t.Note, lockNumber(t.ID))
}

func (r *row) lease(d time.Duration) Statement {
	until := time.Now().Add(d)
	return r.records.queries.lease.with(r.terms.ID[:], r.terms.Owner, until.UnixMilli(), r.terms.Expires(driver.Claimed, until).UnixMilli())
}

func (r *row) save(state driver.State, answer []byte) Statement {
	expires := r.terms.Expires(state, time.Now()).UnixMilli()
	if spare := r.expires - expires; spare >= 0 && spare <= r.terms.Lease.Milliseconds() {
		// If the expiry stays as it is, PostgreSQL updates the row without touching an index.
		expires = r.expires
	}
	return r.records.queries.save.with(r.terms.ID[:], r.terms.Owner, string(state), answer, expires)
}

func (r *row) free() Statement {
	if r.terms.TakeOver {
		return r.lease(0)
	}
	return r.records.queries.free.with(r.terms.ID[:], r.terms.Owner)
}

// stands reports whether the key has a committed record with this owner. One that has
// expired counts too, since the claim of a request without a key expires with its lease.
func (r *row) stands(ctx context.Context) (found bool, err error) {
	err = r.records.db.Query(ctx, r.records.queries.owned.with(r.terms.ID[:], r.terms.Owner), func(Row) error {
		found = true
		return nil
	})
	return found, err
}

// sharedClaim is a row in a transaction that is still open. If its process dies,
// the database undoes the claim together with the work.
type sharedClaim struct {
	row row
	tx  Tx
}

func (c *sharedClaim) Tx() any { return c.tx.Shared() }

func (c *sharedClaim) Renew(context.Context) error { return nil }

var errRolledBack = errors.New("the transaction was rolled back under the work, whose later writes may have lasted; stop at the first statement that fails")

func (c *sharedClaim) Save(ctx context.Context, state driver.State, answer []byte) error {
	return c.end(ctx, func(ctx context.Context) error {
		if saved, err := c.tx.CommitWith(ctx, c.row.save(state, answer)); saved || err != nil {
			return err
		}
		// SQLite rolls back by itself when a write is interrupted, and MySQL after a
		// deadlock. Each later statement then commits alone, and a second run would repeat it.
		return errors.Join(errRolledBack, c.recordAlone(ctx, driver.Failed, c.row.terms.Note))
	})
}

func (c *sharedClaim) Reject(ctx context.Context, answer []byte) error {
	return c.end(ctx, func(ctx context.Context) error {
		if err := c.rollBack(ctx); errors.Is(err, ErrEnded) {
			return err
		}
		return c.recordAlone(ctx, driver.Settled, answer)
	})
}

// rollBack leaves the key unknown if it was too late to undo the work.
func (c *sharedClaim) rollBack(ctx context.Context) error {
	err := c.tx.Rollback(ctx)
	if errors.Is(err, ErrEnded) {
		return errors.Join(err, c.recordAlone(ctx, driver.Failed, c.row.terms.Note))
	}
	return err
}

// recordAlone undoes the work and saves the record in a second transaction, which
// spares every other request a savepoint. The claim is lost if a duplicate in another
// process takes the key in between, or if the work has committed the first transaction.
func (c *sharedClaim) recordAlone(ctx context.Context, state driver.State, answer []byte) error {
	changed, err := c.tx.Replace(ctx, c.row.claim(state, answer))
	if err == nil && !changed {
		return driver.ErrLost
	}
	return err
}

// Free makes sure that the claim is gone, because a rollback succeeds after the work has
// committed too. A client must not hear then that nothing happened.
func (c *sharedClaim) Free(ctx context.Context) error {
	if err := c.end(ctx, c.rollBack); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, writePatience)
	defer cancel()
	stands, err := c.row.stands(ctx)
	if stands {
		return ErrEnded
	}
	return err
}

func (c *sharedClaim) end(ctx context.Context, how func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, writePatience)
	defer cancel()
	defer c.tx.Close(ctx)
	defer c.row.records.running.Delete(c.row.terms.ID)
	return explain(how(ctx))
}

// leasedClaim is a committed row, which the owner's token guards.
type leasedClaim struct{ row row }

// commitLease ignores the end of ctx: a commit that is cut short may leave a claim
// with no owner.
func commitLease(ctx context.Context, r row, tx Tx) (driver.Claim, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writePatience)
	defer cancel()
	claim := &leasedClaim{r}
	err := tx.Commit(ctx)
	tx.Close(ctx)
	if err != nil {
		_ = claim.Free(ctx) // in case it did commit; failing that, it will count as abandoned
		return nil, err
	}
	return claim, nil
}

func (c *leasedClaim) Tx() any { return nil }

func (c *leasedClaim) Renew(ctx context.Context) error {
	return c.write(ctx, c.row.lease(c.row.terms.Lease))
}

func (c *leasedClaim) Save(ctx context.Context, state driver.State, answer []byte) error {
	return c.write(ctx, c.row.save(state, answer))
}

func (c *leasedClaim) Reject(ctx context.Context, answer []byte) error {
	return c.Save(ctx, driver.Settled, answer)
}

func (c *leasedClaim) Free(ctx context.Context) error { return c.write(ctx, c.row.free()) }

func (c *leasedClaim) write(ctx context.Context, s Statement) error {
	ctx, cancel := context.WithTimeout(ctx, writePatience)
	defer cancel()
	records := c.row.records
	rows, err := records.db.Exec(ctx, s)
	if err != nil || rows > 0 {
		return explain(err)
	}
	if records.config.Dialect == sqlschema.MySQL {
		// It does not count a row that already had the new values.
		if stands, err := c.row.stands(ctx); err != nil || stands {
			return err
		}
	}
	return driver.ErrLost
}
