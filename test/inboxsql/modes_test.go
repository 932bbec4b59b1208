package inboxsql_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/tracelog"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
)

func TestPgxStoreWorksInEveryQueryMode(t *testing.T) {
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			d := newLedger(t)
			db := d.Open(t)
			d.DSN += "&default_query_exec_mode=" + mode
			store := newPgxStore(t, d.Pool(t))
			h := wrap(t, store, applyInPgx, inbox.WithKeepUnknown())
			reject := wrap(t, store, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusPaymentRequired) })
			for _, key := range []string{"a", "b", "c", "d"} {
				want(t, post(h, key, ""), 201, false)
				want(t, post(h, key, ""), 201, true)
				exec(t, db, "UPDATE saferetry_inbox SET expires_at = 1")
				want(t, post(reject, key, ""), 402, false)
				want(t, post(h, key, ""), 402, true)
			}
			wantRows(t, db, "effects", 4)
		})
	}
}

func TestPoolsTracerHearsOfTheInboxsStatements(t *testing.T) {
	config, err := pgxpool.ParseConfig(newLedger(t).DSN)
	must(t, err)
	var committed bool
	config.ConnConfig.Tracer = &tracelog.TraceLog{LogLevel: tracelog.LogLevelInfo, Logger: tracelog.LoggerFunc(
		func(_ context.Context, _ tracelog.LogLevel, message string, data map[string]any) {
			if sql, _ := data["sql"].(string); message == "BatchQuery" && strings.HasPrefix(sql, "commit") {
				committed = true
			}
		})}
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	must(t, err)
	defer pool.Close()
	want(t, post(wrap(t, newPgxStore(t, pool), applyInPgx), "k", ""), 201, false)
	if !committed {
		t.Error("the tracer did not hear of the commit")
	}
}

func TestPgxStoreRecoversOnceItsStatementsAreDiscarded(t *testing.T) {
	d := newLedger(t)
	d.DSN += "&pool_max_conns=1"
	pool := d.Pool(t)
	h := wrap(t, newPgxStore(t, pool), applyInPgx)
	want(t, post(h, "before", ""), 201, false)
	must(t, errorOf(pool.Exec(t.Context(), "DISCARD ALL")))
	want(t, post(h, "after", ""), 503, false)
	want(t, post(h, "after", ""), 201, false)
}

// Without that lock, a duplicate would wait on a connection for the first release's request.
func TestClaimTakesTheSameLockAsTheFirstRelease(t *testing.T) {
	d := newLedger(t)
	db := d.Open(t)
	h := wrap(t, newPgxStore(t, d.Pool(t)), applyInPgx)
	for _, key := range []string{"a", "b", "c", "d"} {
		post(h, key, "")
		var id []byte
		must(t, db.QueryRow("DELETE FROM saferetry_inbox RETURNING id").Scan(&id))
		tx, err := db.Begin()
		must(t, err)
		must(t, errorOf(tx.Exec(`SELECT pg_advisory_xact_lock(
			('x' || encode(substr($1::bytea, 1, 8), 'hex'))::bit(64)::bigint # 'saferetry_inbox'::regclass::oid::bigint)`, id)))
		want(t, post(h, key, ""), 409, false)
		must(t, tx.Rollback())
	}
}
