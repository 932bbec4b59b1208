package inboxsql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"net/http"
	"testing"

	"modernc.org/sqlite"

	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
	"github.com/saferetry/saferetry/test/testdb"
)

// bareCommits connects to SQLite as modernc.org/sqlite did before v1.46.1: a transaction whose
// commit has failed stays open. If failing is set, every commit fails.
type bareCommits struct {
	dsn     string
	failing bool
}

func (*bareCommits) Driver() driver.Driver { return &sqlite.Driver{} }

func (b *bareCommits) Connect(context.Context) (driver.Conn, error) {
	conn, err := b.Driver().Open(b.dsn)
	return bareConn{conn, b}, err
}

type bareConn struct {
	driver.Conn
	from *bareCommits
}

func (c bareConn) run(statement string) error {
	return errorOf(c.Conn.(driver.ExecerContext).ExecContext(context.Background(), statement, nil))
}

func (c bareConn) Begin() (driver.Tx, error) { return c, c.run("BEGIN") }
func (c bareConn) Rollback() error           { return c.run("ROLLBACK") }

func (c bareConn) Commit() error {
	if c.from.failing {
		return c.run("no such statement")
	}
	return c.run("COMMIT")
}

// open returns a pool of one connection, so that each request meets what the last has left.
func (b *bareCommits) open(t *testing.T) *sql.DB {
	db := sql.OpenDB(b)
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { db.Close() })
	return db
}

func TestAnswerWhoseCommitFailedIsNotReplayedFromAnOpenTransaction(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"the inbox's commit": apply,
		"the handler's commit": func(w http.ResponseWriter, r *http.Request) {
			apply(w, r)
			_ = sqlstore.Tx(r.Context()).Commit()
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := testdb.SQLite(t)
			db := (&bareCommits{dsn: d.DSN}).open(t)
			exec(t, db, "PRAGMA foreign_keys = on") // it lasts only as long as the connection
			exec(t, db, "CREATE TABLE names (name TEXT PRIMARY KEY)")
			exec(t, db, "CREATE TABLE effects (name TEXT REFERENCES names DEFERRABLE INITIALLY DEFERRED)")
			store := newStore(t, d, db)
			want(t, post(wrap(t, store, handler), "k", ""), 503, false)
			want(t, post(wrap(t, store, apply), "k", ""), 503, false)
			exec(t, db, "INSERT INTO names VALUES ('k')")
			want(t, post(wrap(t, store, apply), "k", ""), 201, false)
			wantRows(t, d.Open(t), "effects", 1)
		})
	}
}

func TestCommitsThatFailedAtTheStartLeaveNoTransactionOpen(t *testing.T) {
	d := testdb.SQLite(t)
	connector := &bareCommits{dsn: d.DSN, failing: true}
	db := connector.open(t)
	h := wrap(t, newStore(t, d, db, sqlstore.WithoutTransaction()), func(http.ResponseWriter, *http.Request) {})
	exec(t, db, createEffects)
	wantRows(t, d.Open(t), "effects", 0)

	want(t, post(h, "k", ""), 503, false)
	connector.failing = false
	want(t, post(h, "k", ""), 200, false)
	wantRows(t, d.Open(t), "saferetry_inbox WHERE state = 'settled'", 1)
}
