package table

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/saferetry/saferetry/internal/keyrecord"
	"github.com/saferetry/saferetry/internal/sqlschema"
)

// Schema must stay at version 1, because the first release refuses any other.
var Schema = sqlschema.Schema{
	Name: "saferetry_inbox",
	Steps: []sqlschema.Step{{
		sqlschema.SQLite:     {fmt.Sprintf(tableV1, "BLOB"), indexV1},
		sqlschema.PostgreSQL: {fmt.Sprintf(tableV1, "BYTEA"), indexV1},
		sqlschema.MySQL:      {mysqlTableV1},
	}},
}

// additions are tables that a store can do without, and that the first release ignores.
var additions = sqlschema.Schema{
	Name: "saferetry_inbox_additions",
	Steps: []sqlschema.Step{{
		sqlschema.SQLite:     {beganV1},
		sqlschema.PostgreSQL: {beganV1},
		sqlschema.MySQL:      {beganV1},
	}},
}

const (
	tableV1 = `CREATE TABLE saferetry_inbox (
    id          %[1]s NOT NULL PRIMARY KEY, -- SHA-256 of the scope and the key
    fingerprint %[1]s NOT NULL, -- SHA-256 of the key and the request
    state       TEXT NOT NULL, -- claimed, settled or failed
    owner       BIGINT NOT NULL, -- the random token of the claim
    lease_until BIGINT NOT NULL, -- Unix milliseconds
    expires_at  BIGINT NOT NULL, -- Unix milliseconds
    answer      %[1]s
)`
	indexV1 = `CREATE INDEX saferetry_inbox_expires_at ON saferetry_inbox (expires_at)`

	mysqlTableV1 = `CREATE TABLE IF NOT EXISTS saferetry_inbox (
    id          BINARY(32) NOT NULL PRIMARY KEY, -- SHA-256 of the scope and the key
    fingerprint BINARY(32) NOT NULL, -- SHA-256 of the key and the request
    state       VARCHAR(16) NOT NULL, -- claimed, settled or failed
    owner       BIGINT NOT NULL, -- the random token of the claim
    lease_until BIGINT NOT NULL, -- Unix milliseconds
    expires_at  BIGINT NOT NULL, -- Unix milliseconds
    answer      LONGBLOB,
    INDEX saferetry_inbox_expires_at (expires_at)
) ENGINE = InnoDB`

	beganV1 = `CREATE TABLE IF NOT EXISTS saferetry_inbox_began (
    began_at BIGINT NOT NULL PRIMARY KEY -- Unix milliseconds since which no record has been lost
)`
)

// SQL returns the script that creates every table in an empty database.
func SQL(d sqlschema.Dialect) string { return Schema.SQL(d) + "\n" + additions.SQL(d) }

// Prepare creates the tables if need be, and returns a time since which they have lost
// no record.
func Prepare(ctx context.Context, db *sql.DB, d sqlschema.Dialect) (began time.Time, err error) {
	var rows int
	existed := db.QueryRowContext(ctx, "SELECT count(*) FROM saferetry_inbox WHERE 1 = 0").Scan(&rows) == nil
	if err := Schema.Migrate(ctx, db, d); err != nil {
		return time.Time{}, explain(err)
	}
	// The table exists now, so now is a safe answer. It serves a user who has no right to
	// create or write the table that would give an earlier one.
	now := time.Now()
	if !existed {
		tryWrite(ctx, db, d, "DELETE FROM saferetry_inbox_began") // it spoke of a table that was dropped
	}
	var stored sql.NullInt64
	err = db.QueryRowContext(ctx, "SELECT min(began_at) FROM saferetry_inbox_began").Scan(&stored)
	if existed && stored.Valid && stored.Int64 <= now.UnixMilli() {
		return time.UnixMilli(stored.Int64), nil
	}
	if !stored.Valid && (err == nil || additions.Migrate(ctx, db, d) == nil) {
		tryWrite(ctx, db, d, fmt.Sprintf("INSERT INTO saferetry_inbox_began (began_at) VALUES (%d)", now.UnixMilli()+1))
	}
	keyrecord.AwaitMemory(now)
	return now, nil
}

// tryWrite runs a statement that may fail. It has a transaction because MySQL's autocommit
// may be off, and an idle connection would then keep the change and its locks.
func tryWrite(ctx context.Context, db *sql.DB, d sqlschema.Dialect, statement string) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return
	}
	defer conn.Close()
	tx, err := conn.BeginTx(ctx, nil)
	if err != nil {
		return
	}
	if _, err := tx.ExecContext(ctx, statement); err != nil {
		_ = tx.Rollback()
		return
	}
	if tx.Commit() != nil && d == sqlschema.SQLite {
		EndAfterFailure(ctx, conn)
	}
}

// EndAfterFailure rolls back a transaction that database/sql could not end. SQLite keeps one
// open after a failed commit, and some drivers return the connection to the pool like that.
// A repeat would then read the record of work that was never committed.
func EndAfterFailure(ctx context.Context, conn *sql.Conn) {
	_, _ = conn.ExecContext(context.WithoutCancel(ctx), "ROLLBACK") // it fails if no transaction is left
}
