package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func openOutbox(ctx context.Context, db *sql.DB) (*outbox.Outbox[*sql.Tx], error) {
	return outbox.NewSQLite(ctx, db, outbox.Config[*sql.Tx]{
		Name:   "payments",
		Client: &http.Client{Transport: transport.MustNew(policy.Keyed())},
		OnResult: func(ctx context.Context, tx *sql.Tx, result outbox.Result) error {
			_, err := tx.ExecContext(ctx, "UPDATE orders SET payment = $1 WHERE id = $2", result.State, result.Ref)
			return err
		},
	})
}

func placeOrder(ctx context.Context, db *sql.DB, box *outbox.Outbox[*sql.Tx], url, id string) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it has nothing to do after the commit
	if _, err := tx.ExecContext(ctx, "INSERT INTO orders (id) VALUES ($1)", id); err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/charges", strings.NewReader(`{"amount":1200}`))
	if err != nil {
		return err
	}
	if _, err := box.Enqueue(ctx, tx, outbox.Message{Request: req, Ref: id}); err != nil {
		return err
	}
	return tx.Commit()
}

func printOpenCases(ctx context.Context, box *outbox.Outbox[*sql.Tx]) error {
	for record, err := range box.List(ctx) {
		if err != nil {
			return err
		}
		fmt.Println(record.ID, record.Revision, record.State, record.Ref, record.Key, record.Reason)
	}
	return nil
}

func Example() {
	if err := checkOut(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: the payment of order-17 is delivered
}

func checkOut(ctx context.Context) (err error) {
	payments := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer payments.Close()
	dir, err := os.MkdirTemp("", "outbox")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	db, err := sql.Open("sqlite", "file:"+dir+"/shop.db?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)")
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, "CREATE TABLE orders (id TEXT, payment TEXT)"); err != nil {
		return err
	}
	box, err := openOutbox(ctx, db)
	if err != nil {
		return err
	}

	ctx, stop := context.WithTimeout(ctx, time.Minute)
	stopped := make(chan error)
	go func() { stopped <- box.Relay(ctx) }()
	defer func() { stop(); err = errors.Join(err, <-stopped) }()

	if err := placeOrder(ctx, db, box, payments.URL, "order-17"); err != nil {
		return err
	}
	var payment sql.NullString
	for ; !payment.Valid; time.Sleep(10 * time.Millisecond) {
		if err := db.QueryRowContext(ctx, "SELECT payment FROM orders").Scan(&payment); err != nil {
			return err
		}
	}
	fmt.Println("the payment of order-17 is", payment.String)
	return printOpenCases(ctx, box)
}
