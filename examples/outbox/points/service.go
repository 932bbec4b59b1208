// Package points is the receiving service, which adds 10 points for each order.
package points

import (
	"context"
	"database/sql"
	"encoding/json"
	"log/slog"
	"net/http"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
)

// PerOrder is how many points an order earns.
const PerOrder = 10

// Schema has nothing that would stop an order from counting twice.
const Schema = `CREATE TABLE balances (customer TEXT PRIMARY KEY, points INTEGER NOT NULL)`

// Award is the message that the shop sends for each order.
type Award struct {
	Order    int64  `json:"order"`
	Customer string `json:"customer"`
}

// NewInbox returns the middleware for [Add], and purges its records until ctx ends.
func NewInbox(ctx context.Context, db *sql.DB) (*inbox.Inbox, error) {
	store, err := sqlstore.New(ctx, db, sqlstore.SQLite)
	if err != nil {
		return nil, err
	}
	go store.KeepPurging(ctx)
	// The shop is the only caller here. With more, return the authenticated one.
	return inbox.New(store, func(*http.Request) string { return "shop" })
}

// Add writes in the inbox's transaction, and knows nothing of duplicates.
func Add(w http.ResponseWriter, r *http.Request) {
	var award Award
	if err := json.NewDecoder(r.Body).Decode(&award); err != nil || award.Customer == "" {
		http.Error(w, "want a JSON object with a customer", http.StatusBadRequest)
		return
	}
	_, err := sqlstore.Tx(r.Context()).ExecContext(r.Context(), `
		INSERT INTO balances (customer, points) VALUES ($1, $2)
		ON CONFLICT (customer) DO UPDATE SET points = balances.points + $2`, award.Customer, PerOrder)
	if err != nil {
		slog.ErrorContext(r.Context(), "adding points", "error", err)
		http.Error(w, "try again", http.StatusInternalServerError)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}
