package sagasql_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/policy/saga/sqlsaga"
)

type Order struct{ Cents int }

func Example() {
	dir, _ := os.MkdirTemp("", "sagas")
	defer os.RemoveAll(dir)
	if err := serve(context.Background(), filepath.Join(dir, "sagas.db")); err != nil {
		fmt.Println(err)
	}
	// Output:
	// halted
	// completed
}

func serve(ctx context.Context, path string) error {
	checkout, _ := saga.New(saga.Config[Order]{Name: "checkout", Steps: []saga.Step[Order]{
		{Name: "approve", Do: func(context.Context, *Order) error { return saga.AskPerson("a large order") }},
		{Name: "pay", Do: func(context.Context, *Order) error { return nil }},
	}})

	db, err := sql.Open("sqlite", "file:"+path+"?_pragma=journal_mode(WAL)&_pragma=busy_timeout(5000)")
	if err != nil {
		return err
	}
	defer db.Close()
	runner, err := sqlsaga.New(ctx, db, sqlsaga.SQLite, checkout)
	if err != nil {
		return err
	}
	working, stop := context.WithCancel(ctx)
	var worker sync.WaitGroup
	worker.Go(func() { _ = runner.Work(working) })
	defer worker.Wait() // for the steps that are running
	defer stop()

	for _, step := range []func() error{
		func() error { return placeOrder(ctx, db, runner) },
		func() error { return approveAll(ctx, db) },
	} {
		if err := step(); err != nil {
			return err
		}
		rep, err := runner.Get(ctx, "order-9")
		for ; err == nil && rep.Status.Active(); rep, err = runner.Get(ctx, "order-9") {
			time.Sleep(time.Millisecond)
		}
		fmt.Println(rep.Status)
	}
	return nil
}

func placeOrder(ctx context.Context, db *sql.DB, runner *sqlsaga.Runner[Order]) error {
	if _, err := db.ExecContext(ctx, `CREATE TABLE orders (id TEXT)`); err != nil {
		return err
	}

	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.ExecContext(ctx, `INSERT INTO orders (id) VALUES ('order-9')`); err != nil {
		return err
	}
	if err := runner.StartTx(ctx, tx, "order-9", Order{Cents: 250_000}); err != nil {
		return err
	}
	return tx.Commit()
}

func approveAll(ctx context.Context, db *sql.DB) error {
	checkout, err := saga.WithoutSteps[json.RawMessage]("checkout")
	if err != nil {
		return err
	}
	tool, err := sqlsaga.New(ctx, db, sqlsaga.SQLite, checkout)
	if err != nil {
		return err
	}
	for rep, err := range tool.Halted(ctx) {
		if err == nil && rep.Halt.Reason == saga.ReasonAsked {
			answer := saga.Resolution[json.RawMessage]{Halt: rep.Halt.Number, Finding: saga.Applied, Note: "approved by phone"}
			err = tool.Answer(ctx, rep.ID, answer)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
