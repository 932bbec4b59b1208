package inboxstacks_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"net/http"
	"strings"
	"testing"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/pgxstore"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
	"github.com/saferetry/saferetry/test/inboxstacks/internal/ledger"
	"github.com/saferetry/saferetry/test/testdb"
)

// wantWritesToFollowTheStatus has write make one charge in each request.
func wantWritesToFollowTheStatus(s *shop, write func(*http.Request) error) {
	for key, status := range map[string]int{"applied": 201, "rejected": 402, "failed": 500} {
		wantTwice(s.t, s.box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s.runs.Add(1)
			must(s.t, write(r))
			w.WriteHeader(status)
		})), key, status, "")
	}
	s.wantLedger(4, 1)
}

func inTx(ctx context.Context, db *gorm.DB) *gorm.DB {
	db = db.WithContext(ctx)
	if tx := sqlstore.Tx(ctx); tx != nil {
		db.ConnPool = &nesting{savepoint{Tx: tx, ended: true}} // only the inbox commits tx
		db.Statement.ConnPool, db.DisableNestedTransaction = db.ConnPool, false
	} else {
		_ = db.AddError(errors.New("the request has no transaction of sqlstore's")) // every query fails
	}
	return db
}

// nesting makes a savepoint wherever GORM would begin a transaction. It must be a gorm.Tx
// too, or plugins and prepared sessions send its statements to the pool.
type nesting struct{ savepoint }

func (n *nesting) BeginTx(ctx context.Context, _ *sql.TxOptions) (gorm.ConnPool, error) {
	s := &savepoint{Tx: n.Tx, name: "sp_" + rand.Text()}
	_, err := s.ExecContext(ctx, "SAVEPOINT "+s.name)
	s.ended = err != nil
	return s, err
}

// Rollback cannot tell which savepoint is meant, so it undoes the request.
func (n *nesting) Rollback() error { return n.Tx.Rollback() }

type savepoint struct {
	*sql.Tx
	name  string
	ended bool
}

func (s *savepoint) Commit() error   { return s.end("RELEASE SAVEPOINT ") }
func (s *savepoint) Rollback() error { return s.end("ROLLBACK TO SAVEPOINT ") }

func (s *savepoint) end(command string) error {
	if s.ended {
		return sql.ErrTxDone
	}
	_, err := s.ExecContext(context.Background(), command+s.name)
	s.ended = err == nil
	return err
}

// ExecContext rolls back to a savepoint even if its context has ended. If that fails, it
// undoes the request, since GORM and most of its callers ignore the error.
func (s *savepoint) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	if !strings.HasPrefix(query, "ROLLBACK TO") {
		return s.Tx.ExecContext(ctx, query, args...)
	}
	result, err := s.Tx.ExecContext(context.WithoutCancel(ctx), query, args...)
	if err != nil {
		_ = s.Tx.Rollback()
	}
	return result, err
}

func TestGORMWritesInTheInboxsTransaction(t *testing.T) {
	type Charge struct{ Amount int }
	s := newShopIn(t, testdb.PostgreSQL(t))
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: s.db}))
	must(t, err)
	wantWritesToFollowTheStatus(s, func(r *http.Request) error {
		err := inTx(r.Context(), db).Transaction(func(nested *gorm.DB) error {
			return errors.Join(nested.Create(&Charge{Amount: 99}).Error, errBank)
		})
		if !errors.Is(err, errBank) {
			t.Errorf("the nested transaction returned %v", err)
		}
		return inTx(r.Context(), db).Create(&Charge{Amount: 10}).Error
	})
	must(t, db.Create(&Charge{Amount: 10}).Error) // db itself is still outside any transaction
}

func newPgxShop(t *testing.T) (*shop, *ledger.Queries) {
	d := testdb.PostgreSQL(t)
	s, pool := newShopIn(t, d), d.Pool(t)
	store, err := pgxstore.New(t.Context(), pool)
	must(t, err)
	s.box = newInbox(t, store)
	return s, ledger.New(pool)
}

func TestSqlcWritesInTheInboxsTransaction(t *testing.T) {
	s, queries := newPgxShop(t)
	wantWritesToFollowTheStatus(s, func(r *http.Request) error {
		err := queries.WithTx(pgxstore.Tx(r.Context())).AddCharge(r.Context(), 10)
		return err
	})
}

func TestDeclineIsKeptWithItsAnswer(t *testing.T) {
	s, queries := newPgxShop(t)
	wantTwice(t, s.box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.runs.Add(1)
		must(t, queries.WithTx(pgxstore.Tx(r.Context())).AddCharge(r.Context(), 0))

		inbox.Commit(r.Context())
		http.Error(w, "the card was declined", http.StatusPaymentRequired)
	})), "k", 402, "the card was declined")
	s.wantLedger(1, 1)
}
