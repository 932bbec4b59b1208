package inboxsql_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/pgxstore"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
	"github.com/saferetry/saferetry/test/testdb"
)

// http.TimeoutHandler inside the inbox leaves such a goroutine behind.
func TestGoroutineThatOutlivesItsHandlerWritesNothing(t *testing.T) {
	writes := map[string]func(context.Context, pgx.Tx) error{
		"Exec": func(ctx context.Context, tx pgx.Tx) error { return errorOf(tx.Exec(ctx, insertEffect("late"))) },
		"QueryRow": func(ctx context.Context, tx pgx.Tx) error {
			return tx.QueryRow(ctx, insertEffect("late")+" RETURNING name").Scan(new(string))
		},
		"Query": func(ctx context.Context, tx pgx.Tx) error {
			rows, _ := tx.Query(ctx, insertEffect("late")+" RETURNING name")
			return errorOf(pgx.CollectRows(rows, pgx.RowTo[string]))
		},
		"SendBatch": func(ctx context.Context, tx pgx.Tx) error {
			var batch pgx.Batch
			batch.Queue(insertEffect("late"))
			return tx.SendBatch(ctx, &batch).Close()
		},
		"nested": func(ctx context.Context, tx pgx.Tx) error {
			return pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error { return errorOf(tx.Exec(ctx, insertEffect("late"))) })
		},
	}
	d := newLedger(t)
	db := d.Open(t)
	d.DSN += "&pool_max_conns=1"
	store := newPgxStore(t, d.Pool(t))
	for name, write := range writes {
		for i := range 4 {
			var left sync.WaitGroup
			got := post(wrap(t, store, func(w http.ResponseWriter, r *http.Request) {
				tx, wrote := pgxstore.Tx(r.Context()), make(chan struct{})
				left.Go(func() {
					err := write(t.Context(), tx)
					for close(wrote); err == nil; {
						err = write(t.Context(), tx)
					}
				})
				<-wrote
				w.WriteHeader(http.StatusServiceUnavailable)
			}), name+strconv.Itoa(i), "")
			want(t, got, 503, false)
			want(t, post(wrap(t, store, applyInPgx), "after "+name+strconv.Itoa(i), ""), 201, false)
			left.Wait()
		}
	}
	wantRows(t, db, "effects WHERE name = 'late'", 0)
}

// A 429 tells the client that nothing happened.
func TestRefusalIsNotPassedOnOnceTheHandlerHasCommittedInSQL(t *testing.T) {
	check := func(t *testing.T, d testdb.Database, h http.Handler) {
		want(t, post(h, "k", ""), 503, false)
		want(t, post(h, "k", ""), 409, false)
		wantRows(t, d.Open(t), "effects", 1)
	}
	testdb.EachAndMySQL(t, func(t *testing.T, d testdb.Database) {
		db := d.Open(t)
		exec(t, db, createEffects)
		check(t, d, wrap(t, newStore(t, d, db), func(w http.ResponseWriter, r *http.Request) {
			must(t, errorOf(sqlstore.Tx(r.Context()).Exec(insertEffect("first"))))
			must(t, errorOf(sqlstore.Tx(r.Context()).Exec("COMMIT")))
			w.WriteHeader(http.StatusTooManyRequests)
		}))
	})
	t.Run("pgxstore", func(t *testing.T) {
		d := newLedger(t)
		check(t, d, wrap(t, newPgxStore(t, d.Pool(t)), func(w http.ResponseWriter, r *http.Request) {
			must(t, errorOf(pgxstore.Tx(r.Context()).Exec(r.Context(), insertEffect("first")+"; COMMIT")))
			w.WriteHeader(http.StatusTooManyRequests)
		}))
	})
}

func TestWriteThatLastedOnTheHandlersConnectionIsNotDeniedOrRepeated(t *testing.T) {
	d := newLedger(t)
	db, store := d.Open(t), newPgxStore(t, d.Pool(t))
	for i, status := range []int{201, 402, 429, 500} {
		h := wrap(t, store, func(w http.ResponseWriter, r *http.Request) {
			ctx, conn := r.Context(), pgxstore.Tx(r.Context()).Conn()
			_ = pgx.BeginFunc(ctx, conn, func(pgx.Tx) error { return context.Canceled })
			must(t, pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return errorOf(tx.Exec(ctx, insertEffect("lasted"))) }))
			w.WriteHeader(status)
		})
		want(t, post(h, strconv.Itoa(status), ""), 503, false)
		want(t, post(h, strconv.Itoa(status), ""), 500, true)
		wantRows(t, db, "effects", i+1)
	}
}

func TestResultsThatPgxClosesByItselfDoNotHoldUpTheCommit(t *testing.T) {
	d := newLedger(t)
	want(t, post(wrap(t, newPgxStore(t, d.Pool(t)), func(w http.ResponseWriter, r *http.Request) {
		ctx, tx := r.Context(), pgxstore.Tx(r.Context())
		for rows, _ := tx.Query(ctx, "SELECT 1"); rows.Next(); {
			continue
		}
		if rows, _ := tx.Query(ctx, "SELECT 'text'"); !rows.Next() || rows.Scan(new(int)) == nil {
			t.Error("text was read as a number")
		}
		if _, err := tx.Query(ctx, "SELECT $1::int"); err == nil {
			t.Error("a query ran without its argument")
		}
		applyInPgx(w, r)
	}), "k", ""), 201, false)
}

// The claim of a request without a key expires with its lease, which is over here.
func TestWorkThatCommittedItselfIsNotDeniedToARequestWithoutAKey(t *testing.T) {
	check := func(t *testing.T, d testdb.Database, store inbox.Store, run func(context.Context, string) error, commit string) {
		db := d.Open(t)
		for _, status := range []int{402, 429} {
			for _, commits := range []bool{false, true} {
				exec(t, db, "DELETE FROM effects")
				got := httptest.NewRecorder()
				wrap(t, store, func(w http.ResponseWriter, r *http.Request) {
					must(t, run(r.Context(), insertEffect("first")))
					if commits {
						must(t, run(r.Context(), commit))
					}
					time.Sleep(2 * time.Millisecond)
					w.WriteHeader(status)
				}, inbox.WithOptionalKey(), inbox.WithLease(time.Millisecond)).ServeHTTP(got, httptest.NewRequest(http.MethodPost, "/points", nil))
				if commits {
					want(t, got, 503, false)
					wantRows(t, db, "effects", 1)
				} else {
					want(t, got, status, false)
					wantRows(t, db, "effects", 0)
				}
			}
		}
	}
	testdb.EachAndMySQL(t, func(t *testing.T, d testdb.Database) {
		db := d.Open(t)
		exec(t, db, createEffects)
		run := func(ctx context.Context, query string) error { return errorOf(sqlstore.Tx(ctx).Exec(query)) }
		check(t, d, newStore(t, d, db), run, "COMMIT")
	})
	t.Run("pgxstore", func(t *testing.T) {
		d := newLedger(t)
		run := func(ctx context.Context, query string) error { return errorOf(pgxstore.Tx(ctx).Exec(ctx, query)) }
		check(t, d, newPgxStore(t, d.Pool(t)), run, "COMMIT AND CHAIN")
	})
}

func TestPurgeDoesNotHideThatARequestWithoutAKeyHasCommitted(t *testing.T) {
	check := func(t *testing.T, d testdb.Database, store inbox.Store, commit func(context.Context)) {
		for _, status := range []int{402, 429} {
			got := httptest.NewRecorder()
			wrap(t, store, func(w http.ResponseWriter, r *http.Request) {
				commit(r.Context())
				must(t, errorOf(newStore(t, d, d.Open(t)).Purge(t.Context())))
				w.WriteHeader(status)
			}, inbox.WithOptionalKey()).ServeHTTP(got, httptest.NewRequest(http.MethodPost, "/points", nil))
			want(t, got, 503, false)
		}
	}
	testdb.EachAndMySQL(t, func(t *testing.T, d testdb.Database) {
		db := d.Open(t)
		exec(t, db, createEffects)
		store := newStore(t, d, db)
		check(t, d, store, func(ctx context.Context) {
			must(t, errorOf(sqlstore.Tx(ctx).Exec(insertEffect("by a statement"))))
			must(t, errorOf(sqlstore.Tx(ctx).Exec("COMMIT")))
		})
		check(t, d, store, func(ctx context.Context) {
			must(t, errorOf(sqlstore.Tx(ctx).Exec(insertEffect("by a call"))))
			must(t, sqlstore.Tx(ctx).Commit())
		})
		wantRows(t, db, "effects", 4)
	})
	t.Run("pgxstore", func(t *testing.T) {
		d := newLedger(t)
		check(t, d, newPgxStore(t, d.Pool(t)), func(ctx context.Context) {
			must(t, errorOf(pgxstore.Tx(ctx).Exec(ctx, insertEffect("first")+"; COMMIT AND CHAIN")))
		})
		wantRows(t, d.Open(t), "effects", 2)
	})
}

func TestRecordOfARequestWithoutAKeyIsPurgedAfterALease(t *testing.T) {
	testdb.EachAndMySQL(t, func(t *testing.T, d testdb.Database) {
		db := d.Open(t)
		exec(t, db, createEffects)
		store := newStore(t, d, db)
		got := httptest.NewRecorder()
		wrap(t, store, apply, inbox.WithOptionalKey(), inbox.WithLease(20*time.Millisecond)).
			ServeHTTP(got, httptest.NewRequest(http.MethodPost, "/points", nil))
		want(t, got, 201, false)
		time.Sleep(25 * time.Millisecond)
		must(t, errorOf(store.Purge(t.Context())))
		wantRows(t, db, "saferetry_inbox", 0)
		wantRows(t, db, "effects", 1)
	})
}
