package sagasql_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/policy/saga/sqlsaga"
)

type Order struct{ Cents int }

func Example() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "sagas")
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "sagas.db")
	checkout, _ := saga.New(saga.Config[Order]{Name: "checkout", Steps: []saga.Step[Order]{
		{Name: "approve", Do: func(context.Context, *Order) error { return saga.AskPerson("a large order") }},
	}})

	db, err := sql.Open("sqlite", "file:"+path+"?_pragma=journal_mode(WAL)")
	if err != nil {
		panic(err)
	}
	defer db.Close()
	runner, err := sqlsaga.New(ctx, db, sqlsaga.SQLite, checkout)
	if err != nil {
		panic(err)
	}
	if _, err := runner.Recover(ctx); err != nil { // what an earlier process left
		log.Print(err)
	}
	rep, err := runner.Run(ctx, "order-9", Order{Cents: 250_000})
	fmt.Println(rep.Status, err != nil)

	for halted, err := range runner.Halted(ctx) {
		if err != nil {
			panic(err)
		}
		answer := saga.Resolution[Order]{Halt: halted.Halt.Number, Finding: saga.Applied, Note: "approved by phone"}
		rep, err := runner.Resolve(ctx, halted.ID, answer)
		fmt.Println(rep.Status, err)
	}

	fmt.Println(runner.Purge(ctx, 30*24*time.Hour))
	// Output:
	// halted true
	// completed <nil>
	// 0 <nil>
}
