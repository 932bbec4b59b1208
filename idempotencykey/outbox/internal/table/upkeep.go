package table

import (
	"context"
	"time"
)

const (
	isStuck    = `state = 'running' AND queue = $1 AND attempted_at < {$2 ms ago}`
	stuckQuery = `SELECT 1 FROM river_job WHERE ` + isStuck + ` LIMIT 1`
	// River counts attempts in a small integer, so a rescue does not count as one.
	rescueQuery = `UPDATE river_job SET state = 'available', attempt = attempt - 1 WHERE ` + isStuck
)

// Rescue gives the jobs of a queue that have run for too long back to River. River's
// own rescue needs a leader, and has one setting for all the jobs in the database.
func (t *Table) Rescue(ctx context.Context, q Querier, queue string, after time.Duration) error {
	// On SQLite, even an update that changes nothing takes the write lock.
	stuck, err := q.count(ctx, t.stuck, queue, after.Milliseconds())
	if stuck > 0 {
		_, err = q.count(ctx, t.rescue, queue, after.Milliseconds())
	}
	return err
}

const stretchQuery = `SELECT coalesce(max(id), 0), count(*) < $2 FROM (SELECT id FROM saferetry_outbox WHERE state = 'waiting' AND name = {name} AND id > $1 ORDER BY id LIMIT $2) AS s`

// Stretch returns the id of the last of the next n waiting messages. final says that
// there were fewer.
func (t *Table) Stretch(ctx context.Context, q Querier, after int64, n int) (last int64, final bool, err error) {
	err = q(ctx, t.stretch, []any{after, n}, func(scan Scan) error { return scan(&last, &final) })
	return last, final, err
}

var orphansQuery = `SELECT ` + columns + ` FROM saferetry_outbox m
	WHERE state = 'waiting' AND name = {name} AND id > $1 AND id <= $3 AND send_by < {now} AND (ordering = '' OR id = ` + firstOf("m.ordering") + `)
	AND NOT EXISTS (SELECT 1 FROM river_job j WHERE j.id = m.job AND j.queue = $4 AND j.finalized_at IS NULL)
	ORDER BY id LIMIT $2`

// Orphans returns the first messages in a stretch of ids that are first in line and
// have no job in the queue, as when a person has deleted it or renamed their outbox.
func (t *Table) Orphans(ctx context.Context, q Querier, queue string, after, last int64, limit int) ([]*Row, error) {
	return q.rows(ctx, t.orphans, after, limit, last, queue)
}

const assignQuery = `UPDATE saferetry_outbox SET job = $1, version = $2 WHERE id = $3 AND version = $4 RETURNING id`

// Assign gives a message to r.Job, and reports false if it has changed since r was read.
func (t *Table) Assign(ctx context.Context, q Querier, r *Row) (bool, error) {
	n, err := q.count(ctx, t.assign, r.Job, newVersion(), r.ID, r.Version)
	return n > 0, err
}

const purgeQuery = `DELETE FROM saferetry_outbox WHERE state || '' IN ('delivered', 'rejected') AND id IN (
		SELECT id FROM saferetry_outbox {by end}
		WHERE state IN ('delivered', 'rejected') AND name = {name} AND ended_at < {now} - $1 AND lands_by < {now} ORDER BY ended_at LIMIT $2)
	RETURNING id`

// Purge deletes some messages that were delivered or rejected longer ago than keep,
// and returns their number.
func (t *Table) Purge(ctx context.Context, q Querier, keep time.Duration, limit int) (int, error) {
	return q.count(ctx, t.purge, keep.Milliseconds(), limit)
}
