package table

import (
	"encoding/binary"
	"fmt"
	"regexp"
	"strconv"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
	"github.com/saferetry/saferetry/internal/sqlschema"
)

const purgeBatch = 1000

type queries struct {
	insert, takeOver, lease, save, free    query
	find, locate, unknown, release, settle query
	owned, purge                           query
	probe, evict                           query // only MySQL has these
	insertNew                              query // only PostgreSQL has this
}

// query is written with the placeholders $1, $2 and so on.
type query struct {
	text  string
	order []int // for MySQL, whose placeholders have no numbers: the argument for each
}

func (q query) with(args ...any) Statement {
	if q.order == nil {
		return Statement{q.text, args}
	}
	ordered := make([]any, len(q.order))
	for i, n := range q.order {
		ordered[i] = args[n-1]
	}
	return Statement{q.text, ordered}
}

var placeholder = regexp.MustCompile(`\$\d`)

func bind(d sqlschema.Dialect, text string) (q query) {
	if d != sqlschema.MySQL {
		return query{text: d.Bind(text)}
	}
	q.text = placeholder.ReplaceAllStringFunc(text, func(name string) string {
		n, _ := strconv.Atoi(name[1:]) // it is a digit
		q.order = append(q.order, n)
		return "?"
	})
	return q
}

// tryLock keeps a duplicate from queueing behind PostgreSQL's lock on a row that
// is not yet committed. It is only that: the primary key decides who runs. The
// table's oid keeps inboxes in different schemas apart.
func tryLock(number string) string {
	return `pg_try_advisory_xact_lock(` + number + `::bigint # 'saferetry_inbox'::regclass::oid::bigint)`
}

// lockNumber and lockNumberOfID must agree with each other, and with the first release.
func lockNumber(id driver.Digest) int64 { return int64(binary.BigEndian.Uint64(id[:])) }

const lockNumberOfID = `('x' || encode(substr($1::bytea, 1, 8), 'hex'))::bit(64)`

const (
	selectRecord = `SELECT state, fingerprint, lease_until, expires_at, answer, owner FROM saferetry_inbox `
	insertRecord = `INSERT INTO saferetry_inbox (id, fingerprint, owner, lease_until, expires_at, state, answer) `

	// isUnknown takes the time as $1.
	isUnknown = `expires_at > $1 AND (state = 'failed' OR state = 'claimed' AND lease_until <= $1)`
)

// durably is always true, and makes PostgreSQL write the transaction to disk before it reports
// the commit. A crash could otherwise lose a claim whose work has already taken effect.
const durably = ` AND CASE current_setting('synchronous_commit')
	WHEN 'off' THEN set_config('synchronous_commit', 'local', true) = 'local' ELSE true END`

func queriesFor(d sqlschema.Dialect, leased bool) queries {
	unlocked, durable := "true", ""
	if leased {
		durable = durably // a shared transaction needs none, since a crash undoes its work too
	}
	purge := `DELETE FROM saferetry_inbox WHERE rowid IN (
		SELECT rowid FROM saferetry_inbox WHERE expires_at <= $1 ORDER BY expires_at LIMIT %d)`
	if d == sqlschema.PostgreSQL {
		unlocked = tryLock(lockNumberOfID) + durable
		purge = `DELETE FROM saferetry_inbox WHERE expires_at <= $1 AND ctid = ANY (ARRAY(
			SELECT ctid FROM saferetry_inbox WHERE expires_at <= $1 ORDER BY expires_at LIMIT %d FOR UPDATE SKIP LOCKED))`
	}
	q := queries{
		// It spares an expired claim of the same owner, which shows that the work has committed.
		insert: bind(d, insertRecord+`SELECT $1, $2, $3, $4, $5, $7, $8 WHERE `+unlocked+`
			ON CONFLICT (id) DO UPDATE SET fingerprint = $2, owner = $3, lease_until = $4, expires_at = $5, state = $7, answer = $8
			WHERE saferetry_inbox.expires_at <= $6 AND saferetry_inbox.owner <> $3`),
		takeOver: bind(d, `UPDATE saferetry_inbox SET owner = $3, lease_until = $4, expires_at = $5, answer = $7
			WHERE id = $1 AND fingerprint = $2 AND state = 'claimed' AND lease_until <= $6 AND expires_at > $6 AND `+unlocked),
		lease: bind(d, `UPDATE saferetry_inbox SET lease_until = $3, expires_at = $4
			WHERE id = $1 AND owner = $2 AND state = 'claimed'`),
		save:    bind(d, `UPDATE saferetry_inbox SET state = $3, answer = $4, expires_at = $5 WHERE id = $1 AND owner = $2`),
		free:    bind(d, `DELETE FROM saferetry_inbox WHERE id = $1 AND owner = $2`),
		find:    bind(d, selectRecord+`WHERE id = $1`),
		owned:   bind(d, `SELECT 1 FROM saferetry_inbox WHERE id = $1 AND owner = $2`),
		locate:  bind(d, `SELECT id FROM saferetry_inbox WHERE owner = $1 LIMIT 1`),
		unknown: bind(d, selectRecord+`WHERE `+isUnknown),
		release: bind(d, `DELETE FROM saferetry_inbox WHERE id = $2 AND owner = $3 AND `+isUnknown),
		settle: bind(d, `UPDATE saferetry_inbox SET state = 'settled', owner = -1, answer = $4, expires_at = $5
			WHERE id = $2 AND owner = $3 AND `+isUnknown),
		purge: bind(d, fmt.Sprintf(purge, purgeBatch)),
	}
	switch d {
	case sqlschema.MySQL:
		q.useMySQL()
	case sqlschema.PostgreSQL:
		// It leaves an expired record to insert, which costs more to start, and which
		// locks the row that it finds.
		q.insertNew = bind(d, insertRecord+`SELECT $1, $2, $3, $4, $5, 'claimed', $6 WHERE `+tryLock("$7")+durable+` ON CONFLICT (id) DO NOTHING`)
	}
	return q
}
