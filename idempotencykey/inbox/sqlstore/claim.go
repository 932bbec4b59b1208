package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/saferetry/saferetry/internal/inboxstore"
)

// row makes the statements of one owner of a key.
type row struct {
	records *records
	terms   inboxstore.Terms
}

func (r *row) claim(state inboxstore.State, answer []byte) statement {
	now := time.Now()
	leaseUntil, expires := r.ends(now, r.terms.Lease)
	args := arguments{r.terms.ID[:], r.terms.Fingerprint[:], r.terms.Owner, leaseUntil, expires, now.UnixMilli()}
	if r.terms.TakeOver {
		return statement{r.records.queries.takeOver, args}
	}
	return statement{r.records.queries.insert, append(args, string(state), answer)}
}

func (r *row) lease(d time.Duration) statement {
	leaseUntil, expires := r.ends(time.Now(), d)
	return statement{r.records.queries.lease, arguments{r.terms.ID[:], r.terms.Owner, leaseUntil, expires}}
}

func (r *row) save(state inboxstore.State, answer []byte) statement {
	_, expires := r.ends(time.Now(), 0)
	return statement{r.records.queries.save, arguments{r.terms.ID[:], r.terms.Owner, string(state), answer, expires}}
}

func (r *row) free() statement {
	if r.terms.TakeOver {
		return r.lease(0)
	}
	return statement{r.records.queries.free, arguments{r.terms.ID[:], r.terms.Owner}}
}

func (r *row) ends(now time.Time, lease time.Duration) (leaseUntil, expires int64) {
	return now.Add(lease).UnixMilli(), now.Add(lease + r.terms.Retention).UnixMilli()
}

// sharedClaim is a row in a transaction that is still open. If its process dies,
// the database undoes the claim together with the work.
type sharedClaim struct {
	row row
	t   *transaction
}

func (c *sharedClaim) Context(parent context.Context) context.Context {
	return context.WithValue(parent, inboxstore.TxKey{}, c.t.tx)
}

func (c *sharedClaim) Renew(context.Context) error { return nil }

var errRolledBack = errors.New("the transaction was rolled back under the work, whose later writes may have lasted; stop at the first statement that fails")

func (c *sharedClaim) Save(ctx context.Context, state inboxstore.State, answer []byte) error {
	return c.end(ctx, func(ctx context.Context) error {
		rows, err := c.t.exec(ctx, c.row.save(state, answer))
		if err != nil {
			return err
		}
		if rows == 0 {
			// SQLite rolls back by itself when a write is interrupted, and then commits
			// each later statement alone. A second run could repeat those.
			return errors.Join(errRolledBack, c.recordAlone(ctx, inboxstore.Failed, nil))
		}
		return c.t.commit(ctx)
	})
}

func (c *sharedClaim) Reject(ctx context.Context, answer []byte) error {
	return c.end(ctx, func(ctx context.Context) error { return c.recordAlone(ctx, inboxstore.Settled, answer) })
}

// recordAlone undoes the work and saves the record in a second transaction, which
// spares every other request a savepoint. If a duplicate in another process takes
// the key in between, the claim is lost.
func (c *sharedClaim) recordAlone(ctx context.Context, state inboxstore.State, answer []byte) error {
	_ = c.t.rollback(ctx) // had the work been committed, its claim would be in the way below
	changed, err := c.t.open(ctx, c.row.claim(state, answer))
	if err != nil {
		return err
	}
	if !changed {
		return inboxstore.ErrLost
	}
	return c.t.commit(ctx)
}

func (c *sharedClaim) Free(ctx context.Context) error { return c.end(ctx, c.t.rollback) }

func (c *sharedClaim) end(ctx context.Context, how func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, writePatience)
	defer cancel()
	defer c.t.close(ctx)
	defer c.row.records.running.Delete(c.row.terms.ID)
	err := how(ctx)
	if errors.Is(err, sql.ErrTxDone) && ctx.Err() == nil {
		return fmt.Errorf("%w; leave Commit and Rollback to the inbox", err)
	}
	return err
}

// leasedClaim is a committed row, which the owner's token guards.
type leasedClaim struct{ row row }

// commitLease ignores the end of ctx: a commit that is cut short may leave a claim
// with no owner.
func commitLease(ctx context.Context, r row, t *transaction) (inboxstore.Claim, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writePatience)
	defer cancel()
	claim := &leasedClaim{r}
	err := t.commit(ctx)
	t.close(ctx)
	if err != nil {
		_ = claim.Free(ctx) // in case it did commit; failing that, it will count as abandoned
		return nil, err
	}
	return claim, nil
}

// Context hides the transaction of any work that this work is nested in.
func (c *leasedClaim) Context(parent context.Context) context.Context {
	return context.WithValue(parent, inboxstore.TxKey{}, nil)
}

func (c *leasedClaim) Renew(ctx context.Context) error {
	return c.write(ctx, c.row.lease(c.row.terms.Lease))
}

func (c *leasedClaim) Save(ctx context.Context, state inboxstore.State, answer []byte) error {
	return c.write(ctx, c.row.save(state, answer))
}

func (c *leasedClaim) Reject(ctx context.Context, answer []byte) error {
	return c.Save(ctx, inboxstore.Settled, answer)
}

func (c *leasedClaim) Free(ctx context.Context) error { return c.write(ctx, c.row.free()) }

func (c *leasedClaim) write(ctx context.Context, s statement) error {
	ctx, cancel := context.WithTimeout(ctx, writePatience)
	defer cancel()
	rows, err := c.row.records.db.exec(ctx, s)
	if err == nil && rows == 0 {
		return inboxstore.ErrLost
	}
	return err
}
