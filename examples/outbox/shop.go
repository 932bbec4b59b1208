package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"github.com/saferetry/saferetry/examples/outbox/points"
	"github.com/saferetry/saferetry/idempotencykey"
)

const shopSchema = `
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT NOT NULL);
CREATE TABLE outbox (
    id         TEXT PRIMARY KEY, -- a UUID, and the message's idempotency key
    award      BLOB NOT NULL, -- the bytes to send, the same on every delivery
    created_at INTEGER NOT NULL, -- Unix milliseconds
    due_at     INTEGER, -- Unix milliseconds; NULL once it is left to a person
    last_error TEXT
);
CREATE INDEX outbox_due_at ON outbox (due_at)`

// placeOrder commits an order together with its message, so that neither can
// exist without the other.
func placeOrder(ctx context.Context, db *sql.DB, customer string) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it has nothing to do after the commit

	award := points.Award{Customer: customer}
	if err := tx.QueryRowContext(ctx, "INSERT INTO orders (customer) VALUES ($1) RETURNING id", customer).Scan(&award.Order); err != nil {
		return err
	}
	body, err := json.Marshal(award)
	if err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, "INSERT INTO outbox (id, award, created_at, due_at) VALUES ($1, $2, $3, $3)",
		idempotencykey.New(), body, time.Now().UnixMilli())
	if err != nil {
		return err
	}
	return tx.Commit()
}
