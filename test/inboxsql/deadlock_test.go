package inboxsql_test

import (
	"database/sql"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
	"github.com/saferetry/saferetry/test/testdb"
)

// loseDeadlock makes tx the victim of a deadlock with a heavier transaction.
func loseDeadlock(t *testing.T, db *sql.DB, tx *sql.Tx) {
	const lock = "UPDATE accounts SET n = n + 1 WHERE id = ?"
	rival, err := db.Begin()
	must(t, err)
	defer func() { _ = rival.Rollback() }()
	for id := 10; id < 40; id++ {
		must(t, errorOf(rival.Exec("INSERT INTO accounts VALUES (?, 0)", id)))
	}
	must(t, errorOf(rival.Exec(lock, 2)))
	must(t, errorOf(tx.Exec(lock, 1)))
	done := make(chan error)
	go func() { done <- errorOf(rival.Exec(lock, 1)) }()
	_, err = tx.Exec(lock, 2)
	if must(t, <-done); err == nil || !strings.Contains(err.Error(), "1213") {
		t.Fatalf("got %v, want a deadlock", err)
	}
}

// MySQL's own message says "try restarting transaction", and a handler can restart only its statements.
func TestWriteAfterADeadlockIsStillRolledBack(t *testing.T) {
	testdb.EachMySQL(t, func(t *testing.T, d testdb.Database) {
		db := d.Open(t)
		exec(t, db, createEffects)
		exec(t, db, "CREATE TABLE accounts (id INT PRIMARY KEY, n INT); INSERT INTO accounts VALUES (1, 0), (2, 0)")
		store := newStore(t, d, db)
		for status, rows := range map[int]int{500: 1, 429: 1, 402: 0} {
			key, runs := strconv.Itoa(status), 0
			h := wrap(t, store, func(w http.ResponseWriter, r *http.Request) {
				tx, answer := sqlstore.Tx(r.Context()), http.StatusCreated
				if runs++; runs == 1 {
					loseDeadlock(t, db, tx)
					answer = status
				}
				must(t, errorOf(tx.Exec(insertEffect(key))))
				w.WriteHeader(answer)
			})
			want(t, post(h, key, ""), status, false)
			post(h, key, "")
			wantRows(t, db, "effects WHERE name = '"+key+"'", rows)
		}
	})
}

func TestConnectionGoesBackToThePoolAsItCame(t *testing.T) {
	testdb.EachMySQL(t, func(t *testing.T, d testdb.Database) {
		db := d.Open(t)
		db.SetMaxOpenConns(1)
		exec(t, db, createEffects)
		h := wrap(t, newStore(t, d, db), apply)
		want(t, post(h, "k", ""), 201, false)
		exec(t, db, insertEffect("outside"))
		wantRows(t, d.Open(t), "effects", 2)
	})
}
