package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"net/http"
	"strings"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
)

// These come from the program, which also imports a driver.
var (
	db        *sql.DB
	accountOf func(*http.Request) string
	sendMail  http.Handler
)

func ExampleNew() {
	ctx := context.Background()
	store, err := sqlstore.New(ctx, db, sqlstore.PostgreSQL)
	if err != nil {
		log.Fatal(err)
	}
	go store.KeepPurging(ctx)

	box, err := inbox.New(store, accountOf)
	if err != nil {
		log.Fatal(err)
	}
	http.Handle("POST /points", box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, err := sqlstore.Tx(r.Context()).ExecContext(r.Context(),
			"UPDATE balances SET points = points + 10 WHERE account = $1", accountOf(r))
		if err != nil {
			http.Error(w, "try again", http.StatusInternalServerError) // rolls back
			return
		}
		w.WriteHeader(http.StatusCreated) // sent once the transaction has committed
	})))
}

func ExampleTx() {
	ctx := context.Background()
	store, err := sqlstore.New(ctx, db, sqlstore.SQLite)
	if err != nil {
		log.Fatal(err)
	}
	consumer, err := inbox.NewConsumer(store)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(consumer.Do(ctx, "points", "message-1", func(ctx context.Context) error {
		_, err := sqlstore.Tx(ctx).ExecContext(ctx, "UPDATE balances SET points = points + 10 WHERE account = 'account-1'")
		return err
	}))
}

// No rollback can take a mail back, so it must not be sent again after a crash.
func ExampleWithoutTransaction() {
	store, err := sqlstore.New(context.Background(), db, sqlstore.PostgreSQL, sqlstore.WithoutTransaction())
	if err != nil {
		log.Fatal(err)
	}
	box, err := inbox.New(store, accountOf)
	if err != nil {
		log.Fatal(err)
	}
	http.Handle("POST /mail", box.Wrap(sendMail))
}

// A scheduled job can purge in place of the servers.
func ExampleStore_Purge() {
	ctx := context.Background()
	store, err := sqlstore.New(ctx, db, sqlstore.PostgreSQL)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(store.Purge(ctx))
}

func ExampleSchema() {
	script, err := sqlstore.Schema(sqlstore.PostgreSQL)
	if err != nil {
		log.Fatal(err)
	}
	for line := range strings.Lines(script) {
		if strings.HasPrefix(line, "CREATE") {
			fmt.Print(line)
		}
	}
	// Output:
	// CREATE TABLE IF NOT EXISTS saferetry_inbox_version (version INTEGER PRIMARY KEY);
	// CREATE TABLE saferetry_inbox (
	// CREATE INDEX saferetry_inbox_expires_at ON saferetry_inbox (expires_at);
	// CREATE TABLE IF NOT EXISTS saferetry_inbox_additions_version (version INTEGER PRIMARY KEY);
	// CREATE TABLE IF NOT EXISTS saferetry_inbox_began (
}
