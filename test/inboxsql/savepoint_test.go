package inboxsql_test

import (
	"context"
	"net/http"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/pgxstore"
)

func TestNestedTransactionThatRanOutOfTimeIsUndone(t *testing.T) {
	// debit writes a row and then waits for a bank, under a context of its own.
	debit := func(ctx context.Context, bank func(giveUp func()) error) error {
		ctx, giveUp := context.WithCancel(ctx)
		defer giveUp()
		return pgx.BeginFunc(ctx, pgxstore.Tx(ctx), func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, insertEffect("debit")); err != nil {
				return err
			}
			return bank(giveUp)
		})
	}
	quick := func(func()) error { return nil }
	silent := func(giveUp func()) error { giveUp(); return context.Canceled }
	late := func(giveUp func()) error { giveUp(); return nil }

	for name, bank := range map[string]func(func()) error{"in its work": silent, "at its commit": late} {
		t.Run(name+", and is tried again", func(t *testing.T) {
			d := newLedger(t)
			h := wrap(t, newPgxStore(t, d.Pool(t)), func(w http.ResponseWriter, r *http.Request) {
				if debit(r.Context(), bank) != nil {
					must(t, debit(r.Context(), quick))
				}
				w.WriteHeader(http.StatusCreated)
			})
			want(t, post(h, "k", ""), 201, false)
			wantRows(t, d.Open(t), "effects", 1)
		})
		t.Run(name+", and is declined", func(t *testing.T) {
			d := newLedger(t)
			h := wrap(t, newPgxStore(t, d.Pool(t)), func(w http.ResponseWriter, r *http.Request) {
				if debit(r.Context(), bank) != nil {
					inbox.Commit(r.Context())
					w.WriteHeader(http.StatusPaymentRequired)
				}
			})
			want(t, post(h, "k", ""), 402, false)
			wantRows(t, d.Open(t), "effects", 0)
		})
	}
}

func TestDeclineThatADeferredRollbackUndoesIsNotRecorded(t *testing.T) {
	for name, c := range map[string]struct {
		undoFirst        bool
		status, declines int
	}{"deferred": {false, 503, 0}, "before the decline": {true, 402, 1}} {
		t.Run(name, func(t *testing.T) {
			d := newLedger(t)
			h := wrap(t, newPgxStore(t, d.Pool(t)), func(w http.ResponseWriter, r *http.Request) {
				ctx := r.Context()
				debit, err := pgxstore.Tx(ctx).Begin(ctx)
				must(t, err)
				defer func() { _ = debit.Rollback(ctx) }()
				must(t, errorOf(debit.Exec(ctx, insertEffect("debit"))))
				if c.undoFirst {
					must(t, debit.Rollback(ctx))
				}
				must(t, errorOf(pgxstore.Tx(ctx).Exec(ctx, insertEffect("decline"))))
				inbox.Commit(ctx)
				w.WriteHeader(http.StatusPaymentRequired)
			})
			want(t, post(h, "k", ""), c.status, false)
			want(t, post(h, "k", ""), c.status, c.undoFirst)
			wantRows(t, d.Open(t), "effects", c.declines)
		})
	}
}

func TestSavepointMayUndoWhatAHelperWroteInTheOuterTransaction(t *testing.T) {
	d := newLedger(t)
	h := wrap(t, newPgxStore(t, d.Pool(t)), func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		_ = pgx.BeginFunc(ctx, pgxstore.Tx(ctx), func(pgx.Tx) error {
			must(t, errorOf(pgxstore.Tx(ctx).Exec(ctx, insertEffect("debit"))))
			return http.ErrAbortHandler
		})
		must(t, errorOf(pgxstore.Tx(ctx).Exec(ctx, insertEffect("decline"))))
		inbox.Commit(ctx)
		w.WriteHeader(http.StatusPaymentRequired)
	})
	want(t, post(h, "k", ""), 402, false)
	wantRows(t, d.Open(t), "effects WHERE name = 'decline'", 1)
	wantRows(t, d.Open(t), "effects", 1)
}

func TestNestedTransactionThatCannotBeginLeavesTheRequestUsable(t *testing.T) {
	d := newLedger(t)
	store := newPgxStore(t, d.Pool(t))
	for name, begin := range map[string]func(context.Context, pgx.Tx) error{
		"its context has ended": func(ctx context.Context, tx pgx.Tx) error {
			ctx, cancel := context.WithCancel(ctx)
			cancel()
			return errorOf(tx.Begin(ctx))
		},
		"rows are open": func(ctx context.Context, tx pgx.Tx) error {
			rows, _ := tx.Query(ctx, "SELECT 1")
			defer rows.Close()
			return errorOf(tx.Begin(ctx))
		},
	} {
		want(t, post(wrap(t, store, func(w http.ResponseWriter, r *http.Request) {
			if begin(r.Context(), pgxstore.Tx(r.Context())) == nil {
				t.Errorf("a nested transaction began although %s", name)
			}
			applyInPgx(w, r)
		}), name, ""), 201, false)
	}
	wantRows(t, d.Open(t), "effects", 2)
}
