package inboxstacks_test

import (
	"context"
	"errors"
	"net/http"
	"testing"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/saferetry/saferetry/test/testdb"
)

func TestGORMTransactionThatRanOutOfTimeIsUndone(t *testing.T) {
	type Charge struct{ Amount int }
	s := newShopIn(t, testdb.PostgreSQL(t))
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: s.db}))
	must(t, err)
	wantTwice(t, s.box.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		s.runs.Add(1)
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		err := inTx(ctx, db).Transaction(func(nested *gorm.DB) error {
			must(t, nested.Create(&Charge{Amount: 10}).Error)
			cancel() // the bank is silent
			return ctx.Err()
		})
		if errors.Is(err, context.Canceled) {
			must(t, inTx(r.Context(), db).Create(&Charge{Amount: 10}).Error)
		}
	})), "k", 200, "")
	s.wantLedger(1, 1)
}

func TestGORMWritesNothingOutsideTheTransactionOfAnotherStore(t *testing.T) {
	type Charge struct{ Amount int }
	s, _ := newPgxShop(t)
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: s.db}), &gorm.Config{Logger: logger.Discard})
	must(t, err)
	wantTwice(t, s.box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.runs.Add(1)
		if inTx(r.Context(), db).Create(&Charge{Amount: 10}).Error != nil {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})), "k", 500, "")
	s.wantLedger(2, 0)
	must(t, db.Create(&Charge{Amount: 10}).Error)
}
