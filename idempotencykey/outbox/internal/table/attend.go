package table

import (
	"context"
	"time"
)

const (
	attendQuery = `INSERT INTO saferetry_outbox_relay (name, expected_by) VALUES ({name}, {now} + $1)
		ON CONFLICT (name) DO UPDATE SET expected_by = excluded.expected_by WHERE saferetry_outbox_relay.expected_by < excluded.expected_by`
	unattendedQuery = `SELECT name, n FROM (SELECT name, count(*) AS n FROM saferetry_outbox
			WHERE state IN ('waiting', 'given up', 'in doubt') AND name <> {name} GROUP BY name) AS other
		WHERE name NOT IN (SELECT name FROM saferetry_outbox_relay WHERE expected_by > {now})`
)

// Attend notes that the outbox has a relay, which will say so again within the given time.
func (t *Table) Attend(ctx context.Context, q Querier, within time.Duration) error {
	_, err := q.count(ctx, t.attend, within.Milliseconds())
	return err
}

// Unattended counts, for each other outbox that has no relay, the messages that wait
// or need a person.
func (t *Table) Unattended(ctx context.Context, q Querier) (counts map[string]int, err error) {
	counts = map[string]int{}
	err = q(ctx, t.unattended, nil, func(scan Scan) error {
		var (
			name string
			n    int
		)
		err := scan(&name, &n)
		counts[name] = n
		return err
	})
	return counts, err
}
