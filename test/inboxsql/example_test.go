package inboxsql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
)

// These are the snippets of docs/inbox.md.

func accountOf(*http.Request) string { return "account-1" }

func addPoints(w http.ResponseWriter, r *http.Request) {
	_, err := sqlstore.Tx(r.Context()).ExecContext(r.Context(),
		"UPDATE balances SET points = points + 10 WHERE account = $1", accountOf(r))
	if err != nil {
		http.Error(w, "try again", http.StatusInternalServerError) // rolls back
		return
	}
	w.WriteHeader(http.StatusCreated) // sent once the transaction has committed
}

// withBalance gives use a database with one account, and then prints its points.
func withBalance(use func(context.Context, *sql.DB) error) {
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	dir, err := os.MkdirTemp("", "inbox")
	check(err)
	defer os.RemoveAll(dir)
	db, err := sql.Open("sqlite", filepath.Join(dir, "app.db")+"?_pragma=journal_mode(WAL)&_pragma=busy_timeout(10000)")
	check(err)
	defer db.Close()
	_, err = db.Exec("CREATE TABLE balances AS SELECT 'account-1' AS account, 0 AS points")
	check(err)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	check(use(ctx, db))
	var points int
	check(db.QueryRow("SELECT points FROM balances").Scan(&points))
	fmt.Println(points, "points")
}

func Example_requests() {
	withBalance(func(ctx context.Context, db *sql.DB) error {
		mux := http.NewServeMux()

		store, err := sqlstore.New(ctx, db, sqlstore.SQLite)
		if err != nil {
			return err
		}
		go store.KeepPurging(ctx)

		box, err := inbox.New(store, accountOf)
		if err != nil {
			return err
		}
		mux.Handle("POST /points", box.Wrap(http.HandlerFunc(addPoints)))

		fmt.Println(post(mux, "key-1", "").Code, post(mux, "key-1", "").Code)
		return nil
	})
	// Output:
	// 201 201
	// 10 points
}

type message struct{ ID, Account string }

func (message) Ack()             { fmt.Println("acknowledged") }
func (message) SetAside(e error) { fmt.Println("set aside:", e) }
func (message) Requeue(e error)  { fmt.Println("requeued:", e) }

func Example_messages() {
	withBalance(func(ctx context.Context, db *sql.DB) error {
		store, err := sqlstore.New(ctx, db, sqlstore.SQLite)
		if err != nil {
			return err
		}
		deliveries := []message{{"message-1", "account-1"}, {"message-1", "account-1"}, {"", "account-1"}}

		consumer, err := inbox.NewConsumer(store)
		if err != nil {
			return err
		}
		for _, m := range deliveries {
			_, err := consumer.Do(ctx, "points", m.ID, func(ctx context.Context) error {
				_, err := sqlstore.Tx(ctx).ExecContext(ctx, "UPDATE balances SET points = points + 10 WHERE account = $1", m.Account)
				return err
			})
			switch {
			case err == nil: // applied, now or earlier
				m.Ack()
			case errors.Is(err, inbox.ErrUnknown), errors.Is(err, idempotencykey.ErrInvalid):
				m.SetAside(err)
			default:
				m.Requeue(err)
			}
		}
		return nil
	})
	// Output:
	// acknowledged
	// acknowledged
	// set aside: inbox: invalid idempotency key: the message id is 0 bytes long, want 1 to 1024
	// 10 points
}
