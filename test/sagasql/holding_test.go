package sagasql_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/test/testdb"
)

func TestAKeyedStepMayHoldTheDatabaseWhileItWrites(t *testing.T) {
	holding := func(connections int) databaseTest {
		return func(t *testing.T, d testdb.Database) {
			s, db := newShop(t, terms{Keyed: true}, lost), open(t, d)
			db.SetMaxOpenConns(connections)
			execute(t, db, "CREATE TABLE payments (n INTEGER)")
			c := s.config()
			pay := c.Steps[0].Do
			c.Steps[0].Do = func(ctx context.Context, o *order) error {
				tx, err := db.BeginTx(context.WithoutCancel(ctx), nil)
				if err != nil {
					return err
				}
				defer func() { _ = tx.Rollback() }()
				if _, err := tx.ExecContext(ctx, "INSERT INTO payments VALUES (1)"); err != nil {
					return err
				}
				if err := pay(ctx, o); err != nil {
					return err
				}
				return tx.Commit()
			}
			r := runnerOn(t, db, d, c)
			s.want(t, run(t, r, "order-9"), saga.Completed, "pay reserve ship")
			s.want(t, get(t, r, "order-9"), saga.Completed, "pay reserve ship")
		}
	}
	together(t, map[string]databaseTest{"its only connection": holding(1), "its write lock": holding(2)})
}

func TestAKeyedWriteDoesNotLeaveWhileTheDatabaseRefusesItsTicket(t *testing.T) {
	t.Parallel()
	d, s := testdb.SQLite(t), newShop(t, terms{Keyed: true})
	var down atomic.Bool
	db, err := openWatched(d, func(save func() error) error {
		if down.Load() {
			return errors.New("connection lost")
		}
		return save()
	})
	must(t, err)
	defer db.Close()
	c := s.config()
	pay := c.Steps[0].Do
	c.Steps[0].Policy.Retry.MaxAttempts = 1
	c.Steps[0].Do = func(ctx context.Context, o *order) error {
		down.Store(true)
		defer down.Store(false)
		return pay(ctx, o)
	}
	s.want(t, run(t, runnerOn(t, db, d, c), "order-9"), saga.Compensated, "")
}
