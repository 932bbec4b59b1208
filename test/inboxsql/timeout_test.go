package inboxsql_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/pgxstore"
)

// pgx asks the server to cancel such a write, and only then closes the socket. Here the
// request to cancel is held up, so the write finishes.
func TestPgxWriteThatTimedOutIsNeverCommitted(t *testing.T) {
	write := insertEffect("timed out")
	for name, send := range map[string]func(context.Context, pgx.Tx) error{
		"Exec":     func(ctx context.Context, tx pgx.Tx) error { return errorOf(tx.Exec(ctx, write)) },
		"QueryRow": func(ctx context.Context, tx pgx.Tx) error { return tx.QueryRow(ctx, write+" RETURNING 1").Scan(nil) },
		"Conn":     func(ctx context.Context, tx pgx.Tx) error { return errorOf(tx.Conn().Exec(ctx, write)) },
		"SendBatch": func(ctx context.Context, tx pgx.Tx) error {
			var batch pgx.Batch
			batch.Queue(write)
			return tx.SendBatch(ctx, &batch).Close()
		},
		"BeginFunc": func(ctx context.Context, tx pgx.Tx) error {
			return pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error { return errorOf(tx.Exec(ctx, write)) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := newLedger(t)
			db := d.Open(t)
			config, err := pgxpool.ParseConfig(d.DSN + "&pool_max_conns=1")
			must(t, err)
			var held atomic.Bool
			resume := make(chan struct{})
			config.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
				if held.Load() {
					<-resume
				}
				return new(net.Dialer).DialContext(ctx, network, address)
			}
			pool, err := pgxpool.NewWithConfig(t.Context(), config)
			must(t, err)
			defer pool.Close()
			store := newPgxStore(t, pool)
			want(t, post(wrap(t, store, applyInPgx), "prepares the statements", ""), 201, false)

			exec(t, db, "CREATE UNIQUE INDEX ON effects (name)")
			rival, err := db.BeginTx(t.Context(), nil)
			must(t, err)
			defer func() { _ = rival.Rollback() }()
			must(t, errorOf(rival.ExecContext(t.Context(), write)))
			held.Store(true)
			first := post(wrap(t, store, func(w http.ResponseWriter, r *http.Request) {
				ctx, cancel := context.WithTimeout(r.Context(), 100*time.Millisecond)
				defer cancel()
				if err := send(ctx, pgxstore.Tx(ctx)); !errors.Is(err, context.DeadlineExceeded) {
					t.Errorf("the write returned %v, want a timeout", err)
				}
				inbox.Commit(ctx)
				w.WriteHeader(http.StatusPaymentRequired)
			}), "k", "")
			must(t, rival.Rollback())
			time.Sleep(100 * time.Millisecond) // the write finishes, as would a commit behind it
			close(resume)

			retry := post(wrap(t, store, applyInPgx), "k", "")
			for i := 0; i < 1000 && retry.Code == 409; i++ {
				retry = post(wrap(t, store, applyInPgx), "k", "")
			}
			want(t, first, 503, false)
			want(t, retry, 201, false)
			wantRows(t, db, "effects WHERE name = 'timed out'", 0)
		})
	}
}
