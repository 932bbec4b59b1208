package inboxsql_test

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
	"github.com/saferetry/saferetry/idempotencykey/inbox/driver/storetest"
	"github.com/saferetry/saferetry/idempotencykey/inbox/pgxstore"
	"github.com/saferetry/saferetry/test/testdb"
)

func newPgxStore(tb testing.TB, pool *pgxpool.Pool, options ...pgxstore.Option) *pgxstore.Store {
	tb.Helper()
	store, err := pgxstore.New(tb.Context(), pool, options...)
	must(tb, err)
	return store
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func applyInPgx(w http.ResponseWriter, r *http.Request) {
	if _, err := pgxstore.Tx(r.Context()).Exec(r.Context(), insertEffect(r.Header.Get("Idempotency-Key"))); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.WriteHeader(http.StatusCreated)
}

func pgxBackend(d testdb.Database, options ...pgxstore.Option) func(*testing.T) storetest.Backend {
	return func(t *testing.T) storetest.Backend {
		pool := d.Pool(t)
		return storetest.Backend{
			Here:  newPgxStore(t, pool, options...),
			There: newPgxStore(t, pool, options...),
			Apply: func(ctx context.Context) (err error) {
				if tx := pgxstore.Tx(ctx); tx != nil {
					_, err = tx.Exec(ctx, insertEffect(t.Name()))
				} else {
					_, err = pool.Exec(ctx, insertEffect(t.Name()))
				}
				return err
			},
			Effects: func() (n int) {
				must(t, pool.QueryRow(t.Context(), "SELECT count(*) FROM effects WHERE name = $1", t.Name()).Scan(&n))
				return n
			},
		}
	}
}

// newLedger returns a PostgreSQL database with the table of effects.
func newLedger(t *testing.T) testdb.Database {
	d := testdb.PostgreSQL(t)
	exec(t, d.Open(t), createEffects)
	return d
}

func TestPgxStoreConforms(t *testing.T) {
	t.Parallel()
	d := newLedger(t)
	d.DSN += "&pool_health_check_period=100h" // the suite's days pass faster without it
	t.Run("shared transaction", func(t *testing.T) { storetest.Run(t, pgxBackend(d)) })
	t.Run("leases", func(t *testing.T) { storetest.Run(t, pgxBackend(d, pgxstore.WithoutTransaction())) })
}

func TestServiceCanSwitchStoresAndKeepItsRecords(t *testing.T) {
	d := newLedger(t)
	db := d.Open(t)
	old := newStore(t, d, db)
	before, after := wrap(t, old, apply), wrap(t, newPgxStore(t, d.Pool(t)), applyInPgx)
	want(t, post(before, "old", ""), 201, false)
	want(t, post(after, "old", ""), 201, true)
	want(t, post(after, "new", ""), 201, false)
	want(t, post(before, "new", ""), 201, true)
	finish := start(t, old, "running")
	want(t, post(after, "running", ""), 409, false)
	finish()
	wantRows(t, db, "effects", 3)
}

func TestNestedTransactionIsASavepoint(t *testing.T) {
	d := newLedger(t)
	db, store := d.Open(t), newPgxStore(t, d.Pool(t))
	nested := func(status int) http.Handler {
		return wrap(t, store, func(w http.ResponseWriter, r *http.Request) {
			ctx := r.Context()
			err := pgx.BeginFunc(ctx, pgxstore.Tx(ctx), func(tx pgx.Tx) error {
				_, err := tx.Exec(ctx, insertEffect("kept"))
				return err
			})
			must(t, err)
			err = pgx.BeginFunc(ctx, pgxstore.Tx(ctx), func(tx pgx.Tx) error {
				_, _ = tx.Exec(ctx, insertEffect("undone"))
				_, err := tx.Exec(ctx, "SELECT 1 / 0")
				return err
			})
			if err == nil {
				t.Error("the division succeeded")
			}
			w.WriteHeader(status)
		})
	}
	want(t, post(nested(500), "k", ""), 500, false)
	want(t, post(nested(402), "rejected", ""), 402, false)
	wantRows(t, db, "effects", 0)
	want(t, post(nested(201), "k", ""), 201, false)
	wantRows(t, db, "effects", 1)
	wantRows(t, db, "effects WHERE name = 'kept'", 1)
}

func TestAllOfPgxWorksInTheTransactionAndNothingAfterIt(t *testing.T) {
	d := newLedger(t)
	var (
		tx, nested pgx.Tx
		object     uint32
	)
	want(t, post(wrap(t, newPgxStore(t, d.Pool(t), pgxstore.WithIsolation(pgx.Serializable)), func(_ http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		tx = pgxstore.Tx(ctx)
		_, err := tx.CopyFrom(ctx, pgx.Identifier{"effects"}, []string{"name"}, pgx.CopyFromRows([][]any{{"copied"}}))
		must(t, err)
		_, err = tx.Prepare(ctx, "named", insertEffect("prepared"))
		must(t, err)
		var batch pgx.Batch
		batch.Queue("named")
		must(t, tx.SendBatch(ctx, &batch).Close())
		objects := tx.LargeObjects()
		object, err = objects.Create(ctx, 0)
		must(t, err)
		must(t, objects.Unlink(ctx, object))
		rows, _ := tx.Query(ctx, "SHOW transaction_isolation")
		if level, err := pgx.CollectOneRow(rows, pgx.RowTo[string]); level != "serializable" {
			t.Errorf("the isolation is %q, %v", level, err)
		}
		nested, err = tx.Begin(ctx)
		must(t, err)
	}), "k", ""), 200, false)

	ctx, objects := t.Context(), tx.LargeObjects()
	for name, err := range map[string]error{
		"Exec":         errorOf(tx.Exec(ctx, insertEffect("late"))),
		"nested Exec":  errorOf(nested.Exec(ctx, insertEffect("late"))),
		"QueryRow":     tx.QueryRow(ctx, "SELECT 1").Scan(new(int)),
		"Begin":        errorOf(tx.Begin(ctx)),
		"Rollback":     tx.Rollback(ctx),
		"LargeObjects": objects.Unlink(ctx, object),
	} {
		if !errors.Is(err, pgx.ErrTxClosed) {
			t.Errorf("after the commit %s returned %v", name, err)
		}
	}
	wantRows(t, d.Open(t), "effects", 2)
}

func TestHandlerThatMisusesItsPgxTransactionCausesNoSecondEffect(t *testing.T) {
	commitBehind := func(ctx context.Context, tx pgx.Tx) {
		_ = pgx.BeginFunc(ctx, tx.Conn(), func(pgx.Tx) error { return nil })
	}
	leaveRows := func(ctx context.Context, tx pgx.Tx) { _, _ = tx.Query(ctx, "SELECT 1") }
	failStatement := func(ctx context.Context, tx pgx.Tx) { _, _ = tx.Exec(ctx, "SELECT 1 / 0") }
	for name, c := range map[string]struct {
		misuse                        func(context.Context, pgx.Tx)
		answers, first, retry, effect int
	}{
		"commit":                   {func(ctx context.Context, tx pgx.Tx) { _ = tx.Commit(ctx) }, 500, 500, 201, 1},
		"roll back":                {func(ctx context.Context, tx pgx.Tx) { _ = tx.Rollback(ctx) }, 201, 503, 201, 1},
		"commit on the connection": {commitBehind, 201, 201, 201, 1},
		"commit on it and fail":    {commitBehind, 500, 503, 409, 1},
		"commit on it and reject":  {commitBehind, 402, 503, 409, 1},
		"leave rows open":          {leaveRows, 201, 503, 201, 1},
		"leave the connection's rows open": {func(ctx context.Context, tx pgx.Tx) {
			_, _ = tx.Conn().Query(ctx, "SELECT 1")
		}, 201, 503, 201, 1},
		"ignore a failure":                {failStatement, 201, 503, 201, 1},
		"reject after a failed statement": {failStatement, 409, 409, 409, 0},
		"write after a raw rollback": {func(ctx context.Context, tx pgx.Tx) {
			_, _ = tx.Exec(ctx, "ROLLBACK")
			_, _ = tx.Exec(ctx, insertEffect("alone"))
		}, 201, 503, 500, 0},
	} {
		t.Run(name, func(t *testing.T) {
			d := newLedger(t)
			db := d.Open(t)
			d.DSN += "&pool_max_conns=1"
			store := newPgxStore(t, d.Pool(t))
			first := post(wrap(t, store, func(w http.ResponseWriter, r *http.Request) {
				_, _ = pgxstore.Tx(r.Context()).Exec(r.Context(), insertEffect("first"))
				c.misuse(r.Context(), pgxstore.Tx(r.Context()))
				w.WriteHeader(c.answers)
			}), "k", "")
			// The server may take a moment to notice a connection that was dropped.
			retry := post(wrap(t, store, applyInPgx), "k", "")
			for i := 0; i < 1000 && retry.Code == 409 && c.retry != 409; i++ {
				retry = post(wrap(t, store, applyInPgx), "k", "")
			}
			if first.Code != c.first || retry.Code != c.retry {
				t.Errorf("got %d and then %d, want %d and %d", first.Code, retry.Code, c.first, c.retry)
			}
			wantRows(t, db, "effects", c.effect)
		})
	}
}

func TestPgxWithholdsTheAnswerIfTheCommitFails(t *testing.T) {
	d := testdb.PostgreSQL(t)
	db := d.Open(t)
	exec(t, db, "CREATE TABLE names (name TEXT PRIMARY KEY)")
	exec(t, db, "CREATE TABLE effects (name TEXT REFERENCES names DEFERRABLE INITIALLY DEFERRED)")
	pool := d.Pool(t)
	h := wrap(t, newPgxStore(t, pool), applyInPgx)
	want(t, post(h, "k", ""), 503, false)
	exec(t, db, "INSERT INTO names VALUES ('k')")
	want(t, post(h, "k", ""), 201, false)
	pool.Close()
	want(t, post(h, "next", ""), 503, false)
	wantRows(t, db, "effects", 1)
}

func TestPgxClaimThatRunsOutOfTimeLeavesNothingWaiting(t *testing.T) {
	d := newLedger(t)
	db := d.Open(t)
	d.DSN += "&pool_max_conns=1"
	store := newPgxStore(t, d.Pool(t))
	want(t, post(wrap(t, store, applyInPgx), "prepares the statements", ""), 201, false)
	migration, err := db.BeginTx(t.Context(), nil)
	must(t, err)
	defer func() { _ = migration.Rollback() }()
	must(t, errorOf(migration.ExecContext(t.Context(), "LOCK TABLE saferetry_inbox")))

	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if claim, _, err := store.Records().Claim(ctx, driver.Terms{Owner: 1, Lease: time.Minute, Retention: time.Hour}); claim != nil || err == nil {
		t.Fatalf("got %v, %v while the table is locked", claim, err)
	}
	const waiting = "SELECT count(*) FROM pg_locks WHERE relation = 'saferetry_inbox'::regclass AND NOT granted"
	for giveUp := time.Now().Add(30 * time.Second); count(t, db, waiting) > 0; {
		if time.Now().After(giveUp) {
			t.Fatal("the server still waits to make the claim")
		}
	}
}

func TestSearchPathThatHidesTheRecordDoesNotReachTheNextRequest(t *testing.T) {
	d := newLedger(t)
	db := d.Open(t)
	d.DSN += "&pool_max_conns=1"
	store, tenant := newPgxStore(t, d.Pool(t)), "tenant_"+strings.ToLower(rand.Text())
	exec(t, db, "CREATE SCHEMA "+tenant+" CREATE TABLE saferetry_inbox (LIKE saferetry_inbox INCLUDING ALL)")
	defer exec(t, db, "DROP SCHEMA "+tenant+" CASCADE")
	exec(t, db, "CREATE TABLE "+tenant+".effects (name TEXT)")
	h := wrap(t, store, func(w http.ResponseWriter, r *http.Request) {
		must(t, errorOf(pgxstore.Tx(r.Context()).Exec(r.Context(), "SET search_path = "+tenant)))
		applyInPgx(w, r)
	})
	want(t, post(h, "k", ""), 503, false)
	want(t, post(h, "k", ""), 409, false)
	wantRows(t, db, tenant+".effects", 1)
}

func TestPgxStoreNamesBadArguments(t *testing.T) {
	pool := testdb.PostgreSQL(t).Pool(t)
	for part, err := range map[string]error{
		"pool is nil":            errorOf(pgxstore.New(t.Context(), nil)),
		`level is "snapshot"`:    errorOf(pgxstore.New(t.Context(), pool, pgxstore.WithIsolation("snapshot"))),
		"inbox: the store is":    errorOf(inbox.NewConsumer(&pgxstore.Store{})),
		"pgxstore: the store is": errorOf((*pgxstore.Store)(nil).Purge(t.Context())),
	} {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}
