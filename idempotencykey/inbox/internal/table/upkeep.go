package table

import (
	"context"
	"log/slog"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
)

// Locate implements [driver.Records].
func (r *Records) Locate(ctx context.Context, owner int64) (id driver.Digest, found bool, err error) {
	var stored []byte
	err = r.db.Query(ctx, r.queries.locate.with(owner), func(row Row) error { return row.Scan(&stored) })
	copy(id[:], stored)
	return id, err == nil && stored != nil, err
}

// EachUnknown implements [driver.Records].
func (r *Records) EachUnknown(ctx context.Context, visit func(driver.Record)) error {
	return r.db.Query(ctx, r.queries.unknown.with(time.Now().UnixMilli()), func(row Row) error {
		found, err := scanRecord(row)
		if found.State.Unknown() {
			visit(found)
		}
		return err
	})
}

// Release implements [driver.Records].
func (r *Records) Release(ctx context.Context, id driver.Digest, owner int64) (bool, error) {
	rows, err := r.db.Exec(ctx, r.queries.release.with(time.Now().UnixMilli(), id[:], owner))
	return rows > 0, err
}

// Settle implements [driver.Records].
func (r *Records) Settle(ctx context.Context, id driver.Digest, owner int64, answer []byte, expires time.Time) (bool, error) {
	rows, err := r.db.Exec(ctx, r.queries.settle.with(time.Now().UnixMilli(), id[:], owner, answer, expires.UnixMilli()))
	return rows > 0, err
}

// purgePause lets other processes have SQLite's write lock between batches.
const purgePause = 5 * time.Millisecond

// Purge deletes the records that have expired, and returns how many, even after an error.
func (r *Records) Purge(ctx context.Context) (total int64, err error) {
	now := time.Now().UnixMilli()
	for {
		n, err := r.db.Exec(ctx, r.queries.purge.with(now))
		if total += n; err != nil || n < purgeBatch {
			return total, err
		}
		time.Sleep(purgePause)
	}
}

// KeepPurging calls purge at once and then every minute, until ctx ends.
func KeepPurging(ctx context.Context, purge func(context.Context) (int64, error)) {
	for {
		if _, err := purge(ctx); err != nil && ctx.Err() == nil {
			slog.WarnContext(ctx, "inbox: expired records could not be deleted", slog.String("error", err.Error()))
		}
		select {
		case <-time.After(time.Minute):
		case <-ctx.Done():
			return
		}
	}
}
