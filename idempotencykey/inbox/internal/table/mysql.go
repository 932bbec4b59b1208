package table

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
	"github.com/saferetry/saferetry/internal/sqlschema"
)

// useMySQL replaces the statements that MySQL lacks. Its insert fails on any record,
// because how many rows an upsert reports depends on a setting of the connection.
func (q *queries) useMySQL() {
	const d = sqlschema.MySQL
	q.insert = bind(d, insertRecord+`VALUES ($1, $2, $3, $4, $5, $7, $8)`)
	q.evict = bind(d, `DELETE FROM saferetry_inbox WHERE id = $1 AND expires_at <= $2`)
	q.purge = bind(d, fmt.Sprintf(`DELETE record FROM (
		SELECT id FROM saferetry_inbox FORCE INDEX (saferetry_inbox_expires_at)
		WHERE expires_at <= $1 ORDER BY expires_at LIMIT %d FOR UPDATE SKIP LOCKED
	) expired STRAIGHT_JOIN saferetry_inbox record FORCE INDEX (PRIMARY) ON record.id = expired.id`, purgeBatch))
}

// chooseProbe finds the server's words for a locking read that does not wait. MariaDB
// knows only the first, and MySQL only the second.
func (r *Records) chooseProbe(ctx context.Context) error {
	var failures []error
	for _, lock := range []string{"LOCK IN SHARE MODE NOWAIT", "FOR SHARE NOWAIT"} {
		r.queries.probe = bind(sqlschema.MySQL, selectRecord+`WHERE id = $1 `+lock)
		_, err := r.read(ctx, r.queries.probe, driver.Digest{})
		if err == nil {
			return nil
		}
		failures = append(failures, err)
	}
	return fmt.Errorf("trying a read with NOWAIT, which needs MySQL 8 or MariaDB 10.6: %w", errors.Join(failures...))
}

// probe returns the record in a claim's way, and deletes one that has expired. Without
// it, a duplicate's insert would hold a connection until the first request had finished.
//
// It runs outside the claim's transaction. There, a locking read of an absent key would
// lock the gap around it, and hold up other keys.
func (r *Records) probe(ctx context.Context, terms driver.Terms) (driver.Record, error) {
	found, err := r.read(ctx, r.queries.probe, terms.ID)
	if err == nil && expired(found) {
		_, err = r.db.Exec(ctx, r.queries.evict.with(terms.ID[:], time.Now().UnixMilli()))
	}
	if Contended(err) {
		return unseenRival(terms), nil
	}
	return found, err
}

// Contended reports whether err is MySQL's word that another transaction has the row: a
// duplicate key, a lock that was not granted, or a deadlock between two that waited. The
// driver's error has its number only in a field, which cannot be read without importing it.
func Contended(err error) bool {
	if err == nil {
		return false
	}
	for _, number := range []string{"1062", "1205", "1213", "3572"} {
		if strings.HasPrefix(err.Error(), "Error "+number) {
			return true
		}
	}
	return false
}
