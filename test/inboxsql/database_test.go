package inboxsql_test

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
	"github.com/saferetry/saferetry/internal/sqlschema"
	"github.com/saferetry/saferetry/test/testdb"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// start sends a request that makes its write and then waits for finish.
func start(t *testing.T, store inbox.Store, key string) (finish func() *httptest.ResponseRecorder) {
	started, proceed, done := make(chan struct{}), make(chan struct{}), make(chan *httptest.ResponseRecorder)
	h := wrap(t, store, func(w http.ResponseWriter, r *http.Request) {
		apply(w, r)
		close(started)
		<-proceed
	})
	go func() { done <- post(h, key, "") }()
	<-started
	return func() *httptest.ResponseRecorder {
		close(proceed)
		return <-done
	}
}

func TestDuplicateAtAnotherProcessHoldsNoConnection(t *testing.T) {
	testdb.EachAndMySQL(t, func(t *testing.T, d testdb.Database) {
		synctest.Test(t, func(t *testing.T) {
			here, there := d.Open(t), d.Open(t)
			exec(t, here, createEffects)
			other := wrap(t, newStore(t, d, there), apply)
			finish := start(t, newStore(t, d, here), "k")

			answered := make(chan *httptest.ResponseRecorder, 1)
			go func() { answered <- post(other, "k", "") }()
			synctest.Wait()
			if n := there.Stats().InUse; n != 0 {
				t.Errorf("the duplicate holds %d connections", n)
			}
			want(t, finish(), 201, false)
			if d.Dialect == sqlschema.SQLite {
				want(t, <-answered, 201, true) // it waited for the one write lock
			} else {
				want(t, <-answered, 409, false)
			}
			wantRows(t, here, "effects", 1)
		})
	})
}

func TestWaitForSQLitesWriteLockEndsIn503(t *testing.T) {
	d := testdb.SQLite(t)
	synctest.Test(t, func(t *testing.T) {
		db := d.Open(t)
		exec(t, db, createEffects)
		store := newStore(t, d, db)
		h := wrap(t, store, apply)
		post(h, "done", "")
		finish := start(t, store, "slow")
		want(t, post(h, "done", ""), 201, true)
		want(t, post(h, "next", ""), 503, false)
		want(t, finish(), 201, false)
		want(t, post(h, "next", ""), 201, false)
		wantRows(t, db, "effects", 3)
	})
}

func TestHandlerThatEndsItsTransactionCausesNoSecondEffect(t *testing.T) {
	commit := func(_ http.ResponseWriter, r *http.Request, tx *sql.Tx) {
		apply(httptest.NewRecorder(), r)
		_ = tx.Commit()
	}
	cases := []struct {
		name   string
		work   func(http.ResponseWriter, *http.Request, *sql.Tx)
		status int
		retry  int
	}{
		{"commit", commit, 201, 409},
		{"commit and reject", commit, 402, 409},
		{"commit and refuse", commit, 429, 409},
		{"roll back", func(w http.ResponseWriter, r *http.Request, tx *sql.Tx) { apply(w, r); _ = tx.Rollback() }, 201, 201},
		{"write after the database has rolled back", func(w http.ResponseWriter, r *http.Request, tx *sql.Tx) {
			_, _ = tx.Exec("ROLLBACK")
			apply(w, r)
		}, 201, 500},
	}
	testdb.EachAndMySQL(t, func(t *testing.T, d testdb.Database) {
		db := d.Open(t)
		exec(t, db, createEffects)
		store := newStore(t, d, db)
		for i, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				want(t, post(wrap(t, store, func(w http.ResponseWriter, r *http.Request) {
					c.work(w, r, sqlstore.Tx(r.Context()))
					w.WriteHeader(c.status)
				}, inbox.WithLease(time.Hour)), c.name, ""), 503, false)
				want(t, post(wrap(t, store, apply), c.name, ""), c.retry, c.retry == 500)
				effects := i + 1
				if c.retry == 500 && sqlstore.Dialect(d.Dialect) == sqlstore.MySQL {
					effects-- // autocommit is off, so the stray write is rolled back
				}
				wantRows(t, db, "effects", effects)
			})
		}
	})
}

func TestAnswerIsWithheldIfTheCommitFails(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		if d.Dialect == sqlschema.SQLite {
			d.DSN += "&_pragma=foreign_keys(1)"
		}
		db := d.Open(t)
		db.SetMaxOpenConns(1) // the retry gets the same connection
		exec(t, db, "CREATE TABLE names (name TEXT PRIMARY KEY)")
		exec(t, db, "CREATE TABLE effects (name TEXT REFERENCES names DEFERRABLE INITIALLY DEFERRED)")
		h := wrap(t, newStore(t, d, db), apply)
		want(t, post(h, "k", ""), 503, false)
		wantRows(t, db, "effects", 0)
		exec(t, db, "INSERT INTO names VALUES ('k')")
		want(t, post(h, "k", ""), 201, false)
		wantRows(t, db, "effects", 1)
	})
}

func TestConnectionLostBeforeTheCommitIsRolledBackAndRunAgain(t *testing.T) {
	d := testdb.PostgreSQL(t)
	db := d.Open(t)
	exec(t, db, createEffects)
	store := newStore(t, d, db)
	want(t, post(wrap(t, store, func(w http.ResponseWriter, r *http.Request) {
		apply(w, r)
		var own int
		if err := sqlstore.Tx(r.Context()).QueryRow("SELECT pg_backend_pid()").Scan(&own); err != nil {
			t.Fatal(err)
		}
		exec(t, db, "SELECT pg_terminate_backend($1, 60000)", own)
	}), "k", ""), 503, false)
	want(t, post(wrap(t, store, apply), "k", ""), 201, false)
	wantRows(t, db, "effects", 1)
}

func TestClosedDatabaseMeansNoRun(t *testing.T) {
	testdb.EachAndMySQL(t, func(t *testing.T, d testdb.Database) {
		db := d.Open(t)
		h := wrap(t, newStore(t, d, db), func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") })
		db.Close()
		want(t, post(h, "k", ""), 503, false)
	})
}

func TestDuplicatesRunOnceUnderOtherSettings(t *testing.T) {
	sqlite := func(query string) func(testing.TB) testdb.Database {
		return func(tb testing.TB) testdb.Database {
			d := testdb.SQLite(tb)
			file, _, _ := strings.Cut(d.DSN, "?")
			d.DSN = file + query
			return d
		}
	}
	for name, c := range map[string]struct {
		create    func(testing.TB) testdb.Database
		isolation sql.IsolationLevel
	}{
		"SQLite's defaults":        {create: sqlite("")},
		"SQLite, immediate locks":  {create: sqlite("?_txlock=immediate&_pragma=journal_mode(WAL)")},
		"MariaDB":                  {create: testdb.MariaDB},
		"MySQL, read committed":    {testdb.MySQL, sql.LevelReadCommitted},
		"MySQL, serializable":      {testdb.MySQL, sql.LevelSerializable},
		"PostgreSQL, serializable": {testdb.PostgreSQL, sql.LevelSerializable},
	} {
		t.Run(name, func(t *testing.T) {
			d := c.create(t)
			db := d.Open(t)
			exec(t, db, createEffects)
			var wg sync.WaitGroup
			for range 3 {
				wg.Go(func() {
					store, err := sqlstore.New(t.Context(), d.Open(t), sqlstore.Dialect(d.Dialect), sqlstore.WithIsolation(c.isolation))
					if err != nil {
						t.Error(err)
						return
					}
					h := wrap(t, store, apply)
					for key := range 5 {
						got := post(h, strconv.Itoa(key), "")
						for end := time.Now().Add(time.Minute); got.Code != 201 && time.Now().Before(end); {
							got = post(h, strconv.Itoa(key), "")
						}
						if got.Code != 201 {
							t.Errorf("key %d is stuck at %d %s", key, got.Code, got.Body)
						}
					}
				})
			}
			wg.Wait()
			wantRows(t, db, "effects", 5)
		})
	}
}

func TestTransactionHasTheIsolationAskedFor(t *testing.T) {
	d := testdb.PostgreSQL(t)
	var got string
	post(wrap(t, newStore(t, d, d.Open(t), sqlstore.WithIsolation(sql.LevelSerializable)), func(_ http.ResponseWriter, r *http.Request) {
		_ = sqlstore.Tx(r.Context()).QueryRow("SHOW transaction_isolation").Scan(&got)
	}), "k", "")
	if got != "serializable" {
		t.Errorf("the isolation is %q", got)
	}
}

func TestPurgeDeletesOnlyExpiredRecords(t *testing.T) {
	testdb.EachAndMySQL(t, func(t *testing.T, d testdb.Database) {
		synctest.Test(t, func(t *testing.T) {
			db := d.Open(t)
			exec(t, db, createEffects)
			store := newStore(t, d, db)
			h := wrap(t, store, apply)
			post(h, "live", "")
			fill(t, d, db, 2500, time.Now())
			if n, err := store.Purge(t.Context()); n != 2500 || err != nil {
				t.Errorf("Purge returned %d, %v; want 2500", n, err)
			}

			go store.KeepPurging(t.Context())
			fill(t, d, db, 10, time.Now().Add(90*time.Second))
			time.Sleep(89 * time.Second)
			wantRows(t, db, "saferetry_inbox", 11)
			time.Sleep(time.Minute)
			wantRows(t, db, "saferetry_inbox", 1)
			want(t, post(h, "live", ""), 201, true)
		})
	})
}

func TestPurgeKeepsTheBatchesThatItFinished(t *testing.T) {
	d := testdb.SQLite(t)
	synctest.Test(t, func(t *testing.T) {
		db := d.Open(t)
		store := newStore(t, d, db)
		fill(t, d, db, 1500, time.Now())
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond) // within the pause after a batch
		defer cancel()
		if n, err := store.Purge(ctx); n != 1000 || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Purge returned %d, %v; want one batch and the context's error", n, err)
		}
		wantRows(t, db, "saferetry_inbox", 500)
	})
}
