package main

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/saferetry/saferetry/examples/outbox/points"
)

const (
	pollEvery  = 100 * time.Millisecond
	retryAfter = 5 * time.Second
)

// relay delivers each row of the outbox at least once, until ctx ends.
func relay(ctx context.Context, db *sql.DB, client *points.Client) error {
	for {
		switch err := relayNext(ctx, db, client); {
		case errors.Is(err, sql.ErrNoRows):
			time.Sleep(pollEvery)
		case err != nil:
			return err
		}
	}
}

// relayNext deletes a row only after its delivery, so a crash in between repeats
// the message and cannot lose it. It returns sql.ErrNoRows if none is due.
func relayNext(ctx context.Context, db *sql.DB, client *points.Client) error {
	var (
		id      string
		award   []byte
		created int64
	)
	err := db.QueryRowContext(ctx, "SELECT id, award, created_at FROM outbox WHERE due_at <= $1 ORDER BY due_at LIMIT 1",
		time.Now().UnixMilli()).Scan(&id, &award, &created)
	if err != nil {
		return err
	}
	failure := client.Deliver(ctx, id, award, time.UnixMilli(created))
	if failure == nil {
		_, err = db.ExecContext(ctx, "DELETE FROM outbox WHERE id = $1", id)
		return err
	}
	due := sql.NullInt64{Int64: time.Now().Add(retryAfter).UnixMilli(), Valid: !points.Final(failure)}
	_, err = db.ExecContext(ctx, "UPDATE outbox SET due_at = $1, last_error = $2 WHERE id = $3", due, failure.Error(), id)
	return err
}
