package sqlsaga

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/saferetry/saferetry/internal/sqlschema"
)

// Dialect names a database.
type Dialect string

// The dialects.
const (
	SQLite     Dialect = "sqlite"
	PostgreSQL Dialect = "postgresql"
)

// Schema returns the SQL that creates the tables in an empty database, for those
// who use a migration tool of their own.
func Schema(dialect Dialect) (string, error) {
	d := sqlschema.Dialect(dialect)
	if err := d.Check(); err != nil {
		return "", fmt.Errorf("sqlsaga: %w", err)
	}
	return schema.SQL(d) + "\n" + dueIndex.SQL(d), nil
}

var schema = sqlschema.Schema{
	Name:  "saferetry_saga",
	Steps: []sqlschema.Step{{sqlschema.SQLite: schemaV1, sqlschema.PostgreSQL: schemaV1}},
}

// Times are Unix milliseconds. The key begins with the id so that a planner has
// only the partial indexes to choose from, which keep finished sagas out of the
// way of recovery.
var schemaV1 = []string{
	`CREATE TABLE saferetry_saga (
	id       TEXT   NOT NULL,
	saga     TEXT   NOT NULL,
	revision BIGINT NOT NULL,
	status   TEXT   NOT NULL,
	due      BIGINT NOT NULL,
	changed  BIGINT NOT NULL,
	state    TEXT   NOT NULL,
	PRIMARY KEY (id, saga)
)`,
	`CREATE INDEX saferetry_saga_active ON saferetry_saga (saga) WHERE status IN ('running', 'compensating')`,
	`CREATE INDEX saferetry_saga_halted ON saferetry_saga (saga, id) WHERE status = 'halted'`,
	`CREATE INDEX saferetry_saga_finished ON saferetry_saga (saga, changed) WHERE status IN ('completed', 'compensated')`,
}

// dueIndex has a version table of its own, because the first release refuses a
// database whose saferetry_saga_version is not 1. Every query works without it.
var dueIndex = sqlschema.Schema{
	Name:  "saferetry_saga_due",
	Steps: []sqlschema.Step{{sqlschema.SQLite: dueIndexV1, sqlschema.PostgreSQL: dueIndexV1}},
}

var dueIndexV1 = []string{
	`CREATE INDEX IF NOT EXISTS saferetry_saga_due ON saferetry_saga (saga, ` + dueSince + `, id) WHERE ` + isActive,
}

const (
	isActive = `status IN ('running', 'compensating')`

	// dueSince orders the sagas that wait for a slot. One that is due at once has a
	// due of 0, and waits from the time when it was stored.
	dueSince = `(CASE WHEN due = 0 THEN changed ELSE due END)`

	// indexTimeout bounds how long building the index may hold up other writers.
	indexTimeout = 5 * time.Second
)

func addDueIndex(ctx context.Context, t *table) error {
	ctx, cancel := context.WithTimeout(ctx, indexTimeout)
	defer cancel()
	if err := dueIndex.Migrate(ctx, t.db, t.dialect); !errors.Is(err, sqlschema.ErrNewer) {
		return err
	}
	return nil
}

// A write also matches the revision that it sets, so it can be repeated when the
// answer to its commit was lost.
const (
	insert = `INSERT INTO saferetry_saga (saga, id, revision, status, due, changed, state)
		VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (id, saga) `
	insertNewRow = insert + `DO NOTHING`
	insertRow    = insert + `DO UPDATE SET status = excluded.status, due = excluded.due, changed = excluded.changed, state = excluded.state
		WHERE saferetry_saga.revision = excluded.revision`
	updateRow = `UPDATE saferetry_saga SET revision = $3, status = $4, due = $5, changed = $6, state = $7
		WHERE saga = $1 AND id = $2 AND revision IN ($3, $8)`
	haltRow = `UPDATE saferetry_saga SET status = 'halted', changed = $3 WHERE saga = $1 AND id = $2 AND revision = $4`

	selectRow    = `SELECT id, revision, status, due, changed, state FROM saferetry_saga WHERE saga = $1 AND id = $2`
	selectHalted = `SELECT id, revision, status, due, changed, state FROM saferetry_saga
		WHERE saga = $1 AND status = 'halted' AND id > $2 ORDER BY id LIMIT $3`
	selectActive = `SELECT id FROM saferetry_saga WHERE saga = $1 AND ` + isActive
	selectDue    = `SELECT id, ` + dueSince + ` FROM saferetry_saga WHERE saga = $1 AND ` + isActive + `
		AND ` + dueSince + ` BETWEEN $3 AND $2 AND (` + dueSince + `, id) > ($3, $4) ORDER BY ` + dueSince + `, id LIMIT $5`
	selectCounts = `SELECT count(*), min(` + dueSince + `), (SELECT count(*) FROM saferetry_saga WHERE saga = $1 AND status = 'halted')
		FROM saferetry_saga WHERE saga = $1 AND ` + isActive

	// The last test is made again on a row that was purged and begun anew meanwhile.
	// Its plus sign keeps the planner to the primary key.
	deleteFinished = `DELETE FROM saferetry_saga WHERE saga = $1 AND id IN (
		SELECT id FROM saferetry_saga WHERE saga = $1 AND status IN ('completed', 'compensated') AND changed <= $2 LIMIT $3)
		AND +changed <= $2`
)
