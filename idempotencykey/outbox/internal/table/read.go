package table

import (
	"context"
	"time"
)

const (
	byIDQuery   = `SELECT ` + columns + ` FROM saferetry_outbox m WHERE id = $1 AND name || '' = {name}`
	listQuery   = `SELECT ` + columns + ` FROM saferetry_outbox m WHERE state = $1 AND name = {name} AND id > $2 ORDER BY id LIMIT $3`
	countsQuery = `SELECT (SELECT count(*) FROM saferetry_outbox WHERE state = 'waiting' AND name = {name}),
		(SELECT count(*) FROM saferetry_outbox WHERE state = 'given up' AND name = {name}),
		(SELECT count(*) FROM saferetry_outbox WHERE state = 'in doubt' AND name = {name}),
		coalesce((SELECT {now} - enqueued_at FROM saferetry_outbox WHERE state = 'waiting' AND name = {name} ORDER BY id LIMIT 1), 0)`
)

// Get returns a message, or nil.
func (t *Table) Get(ctx context.Context, q Querier, id int64) (*Row, error) {
	return q.row(ctx, t.byID, id)
}

// List returns the first messages in a state whose ids come after the given one.
func (t *Table) List(ctx context.Context, q Querier, state string, after int64, limit int) ([]*Row, error) {
	return q.rows(ctx, t.list, state, after, limit)
}

// Counts is the number of messages in some states, and the age of the oldest that waits.
type Counts struct {
	Waiting, GivenUp, InDoubt int
	Oldest                    time.Duration
}

// Count counts the messages.
func (t *Table) Count(ctx context.Context, q Querier) (c Counts, err error) {
	var oldest int64
	err = q(ctx, t.counts, nil, func(scan Scan) error { return scan(&c.Waiting, &c.GivenUp, &c.InDoubt, &oldest) })
	c.Oldest = time.Duration(max(oldest, 0)) * time.Millisecond
	return c, err
}
