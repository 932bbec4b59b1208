package inboxsql_test

import (
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
	"github.com/saferetry/saferetry/test/testdb"
)

// In an empty table every key falls in one gap, which a careless read would lock.
func TestRunningRequestHoldsUpNoOtherKeyAndNoPurge(t *testing.T) {
	testdb.EachMySQL(t, func(t *testing.T, d testdb.Database) {
		db := d.Open(t)
		exec(t, db, createEffects)
		store := newStore(t, d, db)
		finish := start(t, newStore(t, d, db), "slow")
		fill(t, d, db, 10, time.Now())
		if n, err := store.Purge(t.Context()); n != 10 || err != nil {
			t.Errorf("Purge returned %d, %v; want 10", n, err)
		}
		for key := range 10 {
			want(t, post(wrap(t, store, apply), strconv.Itoa(key), ""), 201, false)
		}
		want(t, finish(), 201, false)
	})
}

// When the first rolls back, InnoDB finds a deadlock between those that waited for it.
func TestDuplicatesOfARequestThatRollsBackAreNeverToldOfAnOutage(t *testing.T) {
	testdb.EachMySQL(t, func(t *testing.T, d testdb.Database) {
		db := d.Open(t)
		db.SetMaxIdleConns(8)
		var handlers []http.Handler
		for range 6 {
			handlers = append(handlers, wrap(t, newStore(t, d, db), func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(http.StatusInternalServerError)
			}))
		}
		for key := range 30 {
			var wg sync.WaitGroup
			for _, h := range handlers {
				wg.Go(func() {
					if got := post(h, strconv.Itoa(key), ""); got.Code != 500 && got.Code != 409 {
						t.Errorf("got %d %s, want 500 or 409", got.Code, got.Body)
					}
				})
			}
			wg.Wait()
		}
		wantRows(t, db, "saferetry_inbox", 0)
	})
}

func TestDuplicateIsSeenHoweverTheConnectionCountsRows(t *testing.T) {
	testdb.EachMySQL(t, func(t *testing.T, d testdb.Database) {
		d.DSN += "&clientFoundRows=true&interpolateParams=true"
		runs := 0
		h := wrap(t, newStore(t, d, d.Open(t), sqlstore.WithoutTransaction()), func(http.ResponseWriter, *http.Request) { runs++ })
		want(t, post(h, "k", ""), 200, false)
		if want(t, post(h, "k", ""), 200, true); runs != 1 {
			t.Errorf("%d runs", runs)
		}
	})
}

func TestRecordsLastOnConnectionsWithAutocommitOff(t *testing.T) {
	testdb.EachMySQL(t, func(t *testing.T, d testdb.Database) {
		d.DSN += "&autocommit=0"
		// Each step has a process of its own, whose open transactions end with it.
		inProcess := func(step func(inbox.Store)) {
			db := d.Open(t)
			defer db.Close()
			step(newStore(t, d, db, sqlstore.WithoutTransaction()))
		}
		answering := func(store inbox.Store, status int) http.Handler {
			return wrap(t, store, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
		}
		inProcess(func(s inbox.Store) { want(t, post(answering(s, 201), "k", ""), 201, false) })
		inProcess(func(s inbox.Store) { want(t, post(answering(s, 200), "k", ""), 201, true) })
		inProcess(func(s inbox.Store) { want(t, post(answering(s, 429), "refused", ""), 429, false) })
		inProcess(func(s inbox.Store) { want(t, post(answering(s, 201), "refused", ""), 201, false) })
	})
}

func TestIdleConnectionsWithAutocommitOffHoldNoLocks(t *testing.T) {
	testdb.EachMySQL(t, func(t *testing.T, d testdb.Database) {
		plain := d.Open(t)
		exec(t, plain, createEffects)
		other := newStore(t, d, plain)
		d.DSN += "&autocommit=0"
		db := d.Open(t)
		defer db.Close()
		newStore(t, d, db)
		want(t, post(wrap(t, other, apply), "k", ""), 201, false)
	})
}

func TestProcessesWithAutocommitOffMayCreateTheTablesAtOnce(t *testing.T) {
	testdb.EachMySQL(t, func(t *testing.T, d testdb.Database) {
		d.DSN += "&autocommit=0"
		var starting sync.WaitGroup
		for range 8 {
			db := d.Open(t)
			starting.Go(func() {
				if _, err := sqlstore.New(t.Context(), db, sqlstore.MySQL); err != nil {
					t.Error(err)
				}
			})
		}
		starting.Wait()
	})
}

func TestStartOfTheMemoryLastsWithAutocommitOff(t *testing.T) {
	testdb.EachMySQL(t, func(t *testing.T, d testdb.Database) {
		d.DSN += "&autocommit=0"
		db := d.Open(t)
		db.SetMaxIdleConns(0) // no later statement commits for an earlier one
		newStore(t, d, db)
		var rows int
		if err := db.QueryRow("SELECT count(*) FROM saferetry_inbox_began").Scan(&rows); err != nil || rows != 1 {
			t.Errorf("saferetry_inbox_began has %d rows (%v), want 1", rows, err)
		}
	})
}
