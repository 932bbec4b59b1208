package sqlstore

import (
	"fmt"

	"github.com/saferetry/saferetry/internal/sqlschema"
)

// Schema returns the SQL that creates the store's tables in an empty database,
// for those who use a migration tool of their own.
func Schema(dialect Dialect) (string, error) {
	d := sqlschema.Dialect(dialect)
	if err := d.Check(); err != nil {
		return "", fmt.Errorf("sqlstore: %w", err)
	}
	return schema.SQL(d), nil
}

var schema = sqlschema.Schema{
	Name: "saferetry_inbox",
	Steps: []sqlschema.Step{{
		sqlschema.SQLite:     {fmt.Sprintf(tableV1, "BLOB"), indexV1},
		sqlschema.PostgreSQL: {fmt.Sprintf(tableV1, "BYTEA"), indexV1},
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
)
