// Package testdb gives a test an empty database of its own: a SQLite file, a
// schema in the PostgreSQL server that SAFERETRY_POSTGRES names, or a database in
// MariaDB or MySQL.
package testdb

import (
	"crypto/rand"
	"database/sql"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
	_ "modernc.org/sqlite"             // the driver "sqlite"

	"github.com/saferetry/saferetry/internal/sqlschema"
	"github.com/saferetry/saferetry/internal/testenv"
)

// Database lasts until its test ends. A child process reaches it with
// sql.Open(Driver, DSN).
type Database struct {
	Dialect sqlschema.Dialect
	Driver  string
	DSN     string
}

// Each runs test as a subtest on a new database in SQLite, and in PostgreSQL.
func Each(t *testing.T, test func(t *testing.T, d Database)) {
	t.Helper()
	t.Run(string(sqlschema.SQLite), func(t *testing.T) { test(t, SQLite(t)) })
	t.Run(string(sqlschema.PostgreSQL), func(t *testing.T) { test(t, PostgreSQL(t)) })
}

// SQLite returns a new file, with write-ahead logging and a busy timeout. Its
// DSN has a query, so more settings can be added with "&".
func SQLite(tb testing.TB) Database {
	tb.Helper()
	file := url.URL{
		Scheme:   "file",
		Path:     filepath.Join(tb.TempDir(), "test.db"),
		RawQuery: "_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)",
	}
	return Database{Dialect: sqlschema.SQLite, Driver: "sqlite", DSN: file.String()}
}

// PostgreSQL returns a new schema, which its DSN puts on the search path. More
// settings can be added with "&".
func PostgreSQL(tb testing.TB) Database {
	tb.Helper()
	d := Database{Dialect: sqlschema.PostgreSQL, Driver: "pgx", DSN: testenv.Address(tb, "SAFERETRY_POSTGRES")}
	dsn, err := url.Parse(d.DSN)
	if err != nil || dsn.Scheme == "" {
		tb.Fatal("SAFERETRY_POSTGRES is not a postgres:// URL")
	}
	admin, schema := d.Open(tb), "test_"+strings.ToLower(rand.Text())
	if _, err := admin.Exec("CREATE SCHEMA " + schema); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if _, err := admin.Exec("DROP SCHEMA " + schema + " CASCADE"); err != nil {
			tb.Error(err)
		}
	})
	query := dsn.Query()
	query.Set("search_path", schema)
	dsn.RawQuery = query.Encode()
	d.DSN = dsn.String()
	return d
}

// Open returns a new pool, as another process would have. It is closed when the
// test ends.
func (d Database) Open(tb testing.TB) *sql.DB {
	tb.Helper()
	db, err := sql.Open(d.Driver, d.DSN)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { db.Close() })
	return db
}
