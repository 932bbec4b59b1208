package main

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/examples/outbox/points"
	"github.com/saferetry/saferetry/idempotencykey/outbox"
)

const shopSchema = `CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT NOT NULL, points TEXT NOT NULL DEFAULT 'waiting')`

type shop struct {
	db        *sql.DB
	outbox    *outbox.Outbox[*sql.Tx]
	pointsURL string
}

// openShop needs a client only in a process that runs the relay.
func openShop(ctx context.Context, db *sql.DB, pointsURL string, client *http.Client) (*shop, error) {
	box, err := outbox.NewSQLite(ctx, db, outbox.Config[*sql.Tx]{
		Name:   "points",
		Client: client,
		OnResult: func(ctx context.Context, tx *sql.Tx, result outbox.Result) error {
			_, err := tx.ExecContext(ctx, "UPDATE orders SET points = $1 WHERE id = $2", result.State, result.Ref)
			return err
		},
		Timeout: time.Second, // so that a killed relay's messages do not wait for a minute
	})
	return &shop{db: db, outbox: box, pointsURL: pointsURL}, err
}

// placeOrder commits an order together with its message, so that neither can
// exist without the other.
func (s *shop) placeOrder(ctx context.Context, customer string) error {
	tx, err := s.db.BeginTx(ctx, nil)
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
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.pointsURL+"/points", bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	// Each customer's awards arrive in the order in which they were earned.
	if _, err := s.outbox.Enqueue(ctx, tx, outbox.Message{Request: req, Order: customer, Ref: fmt.Sprint(award.Order)}); err != nil {
		return err
	}
	return tx.Commit()
}
