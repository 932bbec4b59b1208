package table

import "context"

const (
	lockQuery   = `INSERT INTO saferetry_outbox_lock (name, ordering) VALUES ({name}, $1)`
	unlockQuery = `DELETE FROM saferetry_outbox_lock WHERE name = {name} AND ordering = $1`
)

// lockOrder makes other transactions that enqueue under the ordering key wait until
// this one ends, so that places are in the order of the commits. They wait for a row
// that is never visible. An advisory lock would do the same, but the server has
// room for only a few thousand of those.
//
// Relays never take this lock. SQLite needs none, as it has one writer at a time.
func (t *Table) lockOrder(ctx context.Context, tx Querier, ordering string) error {
	if !t.postgres || ordering == "" {
		return nil
	}
	if _, err := tx.count(ctx, t.lock, ordering); err != nil {
		return err
	}
	_, err := tx.count(ctx, t.unlock, ordering)
	return err
}

const (
	insertQuery = `INSERT INTO saferetry_outbox (name, state, ordering, place, job, ref, identity, write_key, request, enqueued_at)
		VALUES ({name}, 'waiting', $1, {place for $1}, $2, $3, nullif($4, ''), $5, $6, {now})
		ON CONFLICT (name, identity) WHERE identity IS NOT NULL DO NOTHING RETURNING id`
	byIdentityQuery = `SELECT ` + columns + ` FROM saferetry_outbox m WHERE name = {name} AND identity = $1`
)

// Insert adds a waiting message, and sets its ID. If identity is not "" and another
// message has it, Insert returns that one instead.
func (t *Table) Insert(ctx context.Context, tx Querier, r *Row, identity string) (earlier *Row, err error) {
	if err := t.lockOrder(ctx, tx, r.Ordering); err != nil {
		return nil, err
	}
	// The loop goes round again only if the earlier message is purged at this moment.
	for r.ID == 0 && earlier == nil && err == nil {
		err = tx(ctx, t.insert, []any{r.Ordering, r.Job, r.Ref, identity, r.Key, r.Request}, func(scan Scan) error { return scan(&r.ID) })
		if err == nil && r.ID == 0 {
			earlier, err = tx.row(ctx, t.byIdentity, identity)
		}
	}
	return earlier, err
}

const requeueQuery = `UPDATE saferetry_outbox SET place = CASE WHEN state = 'in doubt' THEN place ELSE {place for $1} END,
		state = 'waiting', revision = revision + 1, version = $2, job = $3, write_key = $4, request = $5,
		ticket = $8, send_by = 0, tries = 0, status = 0, reason = '', tried_at = 0, due_at = 0, ended_at = 0
	WHERE id = $6 AND ordering = $1 AND version = $7 RETURNING id`

// Requeue makes a message that has ended wait again, with the job, key, ticket and
// request of r. One in doubt keeps its place in line, and any other goes to the back. The
// result is false if the message has changed since r was read.
func (t *Table) Requeue(ctx context.Context, tx Querier, r *Row) (bool, error) {
	if err := t.lockOrder(ctx, tx, r.Ordering); err != nil {
		return false, err
	}
	n, err := tx.count(ctx, t.requeue, r.Ordering, newVersion(), r.Job, r.Key, r.Request, r.ID, r.Version, r.Ticket)
	return n > 0, err
}
