// Package sqlschema holds what every SQL store of ours needs: a dialect, and a
// versioned schema that several processes may create at once.
package sqlschema

import (
	"errors"
	"fmt"
	"strings"
)

// Dialect names a database. The zero value is none.
type Dialect string

// The dialects.
const (
	SQLite     Dialect = "sqlite"
	PostgreSQL Dialect = "postgresql"
	MySQL      Dialect = "mysql" // only for a schema with statements for it
)

// Check returns an error unless d is a dialect that every store speaks.
func (d Dialect) Check() error {
	if d != SQLite && d != PostgreSQL {
		return fmt.Errorf("dialect is %q, want %q or %q", string(d), SQLite, PostgreSQL)
	}
	return nil
}

// Bind rewrites a query whose placeholders are $1, $2 and so on for d. The
// query is a constant of ours, with no other dollar sign in it. MySQL has no
// numbered placeholders, so its queries are written apart.
func (d Dialect) Bind(query string) string {
	if d == SQLite {
		return strings.ReplaceAll(query, "$", "?")
	}
	return query
}

// Busy reports whether err is SQLite's word that another connection holds a
// lock. The statement had no effect and may be tried again.
func Busy(err error) bool {
	const sqliteBusy = 5 // the low byte of every SQLITE_BUSY_* code
	var coded interface{ Code() int }
	if errors.As(err, &coded) {
		return coded.Code()&0xff == sqliteBusy
	}
	// Other drivers keep the code in types of their own, but all quote SQLite's text for it.
	return err != nil && strings.Contains(err.Error(), "database is locked")
}
