package sqlsaga_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/policy/saga/sqlsaga"
)

// The examples that need a driver are compiled here, and their like is run in
// test/sagasql.

type Order struct{ Cents int }

var (
	checkout *saga.Saga[Order]
	runner   *sqlsaga.Runner[Order]
)

func Example() {
	ctx := context.Background()
	db, err := sql.Open("sqlite", "file:sagas.db?_pragma=journal_mode(WAL)") // import _ "modernc.org/sqlite"
	if err != nil {
		log.Fatal(err)
	}
	runner, err := sqlsaga.New(ctx, db, sqlsaga.SQLite, checkout)
	if err != nil {
		log.Fatal(err)
	}
	rep, err := runner.Run(ctx, "order-9", Order{Cents: 4200})
	fmt.Println(rep.Status, err)
}

func ExampleRunner_Recover() {
	ctx := context.Background()
	for ; ctx.Err() == nil; time.Sleep(time.Minute) {
		if _, err := runner.Recover(ctx); err != nil {
			log.Print(err)
		}
		if _, err := runner.Purge(ctx, 30*24*time.Hour); err != nil {
			log.Print(err)
		}
	}
}

func ExampleRunner_Halted() {
	for rep, err := range runner.Halted(context.Background()) {
		if err != nil {
			log.Print(err)
			continue
		}
		fmt.Println(rep)
	}
}

func ExampleRunner_Resolve() {
	answer := saga.Resolution[Order]{Halt: 1, Finding: saga.Applied, Note: "the charge is on the statement"}
	rep, err := runner.Resolve(context.Background(), "order-9", answer)
	fmt.Println(rep.Status, err)
}

func ExampleSchema() {
	script, err := sqlsaga.Schema(sqlsaga.PostgreSQL)
	if err != nil {
		log.Fatal(err)
	}
	first, _, _ := strings.Cut(script, "\n")
	fmt.Println(first)
	// Output: CREATE TABLE IF NOT EXISTS saferetry_saga_version (version INTEGER PRIMARY KEY);
}
