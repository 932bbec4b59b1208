package sqlstore

import (
	"fmt"

	"github.com/saferetry/saferetry/internal/sqlschema"
)

const purgeBatch = 1000

type queries struct {
	insert, takeOver, find, locate, lease, save, free, release, purge string
}

// tryLock keeps a duplicate from queueing behind PostgreSQL's lock on a row that
// is not yet committed. It is only that: the primary key decides who runs. The
// table's oid keeps inboxes in different schemas apart.
const tryLock = `pg_try_advisory_xact_lock(
	('x' || encode(substr($1::bytea, 1, 8), 'hex'))::bit(64)::bigint # 'saferetry_inbox'::regclass::oid::bigint)`

func queriesFor(d sqlschema.Dialect) queries {
	unlocked, greatest := "true", "max"
	purge := `DELETE FROM saferetry_inbox WHERE rowid IN (
		SELECT rowid FROM saferetry_inbox WHERE expires_at <= $1 ORDER BY expires_at LIMIT %d)`
	if d == sqlschema.PostgreSQL {
		unlocked, greatest = tryLock, "greatest"
		purge = `DELETE FROM saferetry_inbox WHERE expires_at <= $1 AND ctid = ANY (ARRAY(
			SELECT ctid FROM saferetry_inbox WHERE expires_at <= $1 ORDER BY expires_at LIMIT %d FOR UPDATE SKIP LOCKED))`
	}
	return queries{
		insert: d.Bind(`INSERT INTO saferetry_inbox (id, fingerprint, owner, lease_until, expires_at, state, answer)
			SELECT $1, $2, $3, $4, $5, $7, $8 WHERE ` + unlocked + `
			ON CONFLICT (id) DO UPDATE SET fingerprint = $2, owner = $3, lease_until = $4, expires_at = $5, state = $7, answer = $8
			WHERE saferetry_inbox.expires_at <= $6`),
		takeOver: d.Bind(`UPDATE saferetry_inbox SET owner = $3, lease_until = $4, expires_at = $5
			WHERE id = $1 AND fingerprint = $2 AND state = 'claimed' AND lease_until <= $6 AND expires_at > $6 AND ` + unlocked),
		find:   d.Bind(`SELECT state, fingerprint, lease_until, answer, owner FROM saferetry_inbox WHERE id = $1 AND expires_at > $2`),
		locate: d.Bind(`SELECT id FROM saferetry_inbox WHERE owner = $1 LIMIT 1`),
		lease: d.Bind(`UPDATE saferetry_inbox SET lease_until = $3, expires_at = $4
			WHERE id = $1 AND owner = $2 AND state = 'claimed'`),
		// The claim's expiry is usually late enough, and if it stays as it is,
		// PostgreSQL updates the row without touching an index.
		save: d.Bind(`UPDATE saferetry_inbox SET state = $3, answer = $4, expires_at = ` + greatest + `(expires_at, $5)
			WHERE id = $1 AND owner = $2`),
		free: d.Bind(`DELETE FROM saferetry_inbox WHERE id = $1 AND owner = $2`),
		release: d.Bind(`DELETE FROM saferetry_inbox
			WHERE id = $1 AND owner = $2 AND (state = 'failed' OR state = 'claimed' AND lease_until <= $3)`),
		purge: d.Bind(fmt.Sprintf(purge, purgeBatch)),
	}
}
