package inboxstacks_test

import (
	"context"
	"errors"
	"net/http"
	"testing"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/plugin/dbresolver"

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

type hookedCharge struct {
	Amount int
	bank   error
}

func (hookedCharge) TableName() string             { return "charges" }
func (c *hookedCharge) AfterCreate(*gorm.DB) error { return c.bank }

func TestGORMCreateThatFailsIsUndoneAsItIsOnThePool(t *testing.T) {
	s := newShopIn(t, testdb.PostgreSQL(t))
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: s.db}), &gorm.Config{Logger: logger.Discard})
	must(t, err)
	charge := func(db *gorm.DB) {
		s.runs.Add(1)
		if db.Create(&hookedCharge{Amount: 10, bank: errBank}).Error != nil {
			must(t, db.Create(&hookedCharge{Amount: 10}).Error)
		}
	}
	charge(db)
	s.wantLedger(1, 1)
	wantTwice(t, s.box.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { charge(inTx(r.Context(), db)) })), "k", 200, "")
	s.wantLedger(2, 2)
}

func TestGORMBeginAndCommitStayInTheInboxsTransaction(t *testing.T) {
	s := newShopIn(t, testdb.PostgreSQL(t))
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: s.db}), &gorm.Config{Logger: logger.Discard})
	must(t, err)
	wantWritesToFollowTheStatus(s, func(r *http.Request) error {
		tx := inTx(r.Context(), db).Begin()
		defer tx.Rollback()
		if err := tx.Create(&hookedCharge{Amount: 10}).Error; err != nil {
			return err
		}
		return tx.Commit().Error
	})
}

// GORM points a statement at its configured pool once the statement's own transaction has ended.
func TestGORMStatementThatIsReusedStaysInTheInboxsTransaction(t *testing.T) {
	s := newShopIn(t, testdb.PostgreSQL(t))
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: s.db}), &gorm.Config{Logger: logger.Discard})
	must(t, err)
	wantWritesToFollowTheStatus(s, func(r *http.Request) error {
		return inTx(r.Context(), db).Where("amount = 0").Delete(&hookedCharge{}).Exec("INSERT INTO charges VALUES (10)").Error
	})
}

// The plugin sends a statement to a pool of its own choice, unless it sees a transaction.
func TestGORMWithReadReplicasWritesInTheInboxsTransaction(t *testing.T) {
	s := newShopIn(t, testdb.PostgreSQL(t))
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: s.db}), &gorm.Config{Logger: logger.Discard})
	must(t, err)
	must(t, db.Use(dbresolver.Register(dbresolver.Config{Replicas: []gorm.Dialector{postgres.New(postgres.Config{Conn: s.db})}})))
	wantWritesToFollowTheStatus(s, func(r *http.Request) error {
		return inTx(r.Context(), db).Create(&hookedCharge{Amount: 10}).Error
	})
}

// Such a session takes a statement that was prepared on the pool, unless it sees a transaction.
func TestGORMPreparedSessionWritesInTheInboxsTransaction(t *testing.T) {
	s := newShopIn(t, testdb.PostgreSQL(t))
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: s.db}), &gorm.Config{Logger: logger.Discard})
	must(t, err)
	charge := func(db *gorm.DB) error {
		return db.Session(&gorm.Session{PrepareStmt: true}).Exec("INSERT INTO charges VALUES (10)").Error
	}
	must(t, charge(db))
	must(t, db.Exec("DELETE FROM charges").Error)
	wantWritesToFollowTheStatus(s, func(r *http.Request) error { return charge(inTx(r.Context(), db)) })
}

func TestGORMInnerTransactionThatRanOutOfTimeIsUndone(t *testing.T) {
	s := newShopIn(t, testdb.PostgreSQL(t))
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: s.db}), &gorm.Config{Logger: logger.Discard})
	must(t, err)
	wantWritesToFollowTheStatus(s, func(r *http.Request) error {
		return inTx(r.Context(), db).Transaction(func(outer *gorm.DB) error {
			ctx, cancel := context.WithCancel(r.Context())
			defer cancel()
			_ = outer.WithContext(ctx).Transaction(func(inner *gorm.DB) error {
				must(t, inner.Create(&hookedCharge{Amount: 10}).Error)
				cancel() // the bank is silent
				return ctx.Err()
			})
			return outer.Create(&hookedCharge{Amount: 10}).Error
		})
	})
}

func TestGORMTransactionThatFailsIsUndoneThoughNestingIsDisabled(t *testing.T) {
	s := newShopIn(t, testdb.PostgreSQL(t))
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: s.db}), &gorm.Config{Logger: logger.Discard, DisableNestedTransaction: true})
	must(t, err)
	wantWritesToFollowTheStatus(s, func(r *http.Request) error {
		_ = inTx(r.Context(), db).Transaction(func(tx *gorm.DB) error {
			return errors.Join(tx.Create(&hookedCharge{Amount: 10}).Error, errBank)
		})
		return inTx(r.Context(), db).Create(&hookedCharge{Amount: 10}).Error
	})
}

// wantUndoneAsOnThePool runs work, which gives up its charge, on the pool and in the inbox.
func wantUndoneAsOnThePool(t *testing.T, work func(*gorm.DB)) {
	s := newShopIn(t, testdb.PostgreSQL(t))
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: s.db}), &gorm.Config{Logger: logger.Discard})
	must(t, err)
	work(db)
	s.wantLedger(0, 0)
	send(s.box.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		s.runs.Add(1)
		work(inTx(r.Context(), db))
	})), http.MethodPost, "k")
	s.wantLedger(1, 0)
}

func TestGORMRollbackInsideTransactionIsNotCommitted(t *testing.T) {
	wantUndoneAsOnThePool(t, func(db *gorm.DB) {
		_ = db.Transaction(func(tx *gorm.DB) error {
			must(t, tx.Create(&hookedCharge{Amount: 10}).Error)
			tx.Rollback()
			return nil
		})
	})
}

// The connection is busy, so it cannot roll back to a savepoint.
func TestGORMRollbackWhileRowsAreOpenIsNotCommitted(t *testing.T) {
	wantUndoneAsOnThePool(t, func(db *gorm.DB) {
		tx := db.Begin()
		must(t, tx.Create(&hookedCharge{Amount: 10}).Error)
		rows, err := tx.Table("charges").Rows()
		must(t, err)
		defer rows.Close()
		if rows.Next() { // it is over the customer's limit
			tx.Rollback()
		}
		_ = rows.Err() // the rollback may have closed them
	})
}

func TestGORMSessionThatIsMadeFirstKeepsItsSavepoints(t *testing.T) {
	s := newShopIn(t, testdb.PostgreSQL(t))
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: s.db}), &gorm.Config{Logger: logger.Discard})
	must(t, err)
	db = db.Session(&gorm.Session{PrepareStmt: true, DisableNestedTransaction: true})
	wantWritesToFollowTheStatus(s, func(r *http.Request) error {
		_ = inTx(r.Context(), db).Create(&hookedCharge{Amount: 10, bank: errBank})
		_ = inTx(r.Context(), db).Transaction(func(tx *gorm.DB) error {
			return errors.Join(tx.Create(&hookedCharge{Amount: 10}).Error, errBank)
		})
		return inTx(r.Context(), db).Create(&hookedCharge{Amount: 10}).Error
	})
}
