package main

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path/filepath"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
	"github.com/saferetry/saferetry/transport"
)

// call sends in, unless it is nil, and reads the answer into out, both as JSON.
func call(ctx context.Context, client *http.Client, method, address string, in, out any) error {
	var body []byte
	var err error
	if in != nil {
		if body, err = json.Marshal(in); err != nil {
			return err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if err := transport.ReportOf(resp, nil).Err(); err != nil {
		why, _ := io.ReadAll(io.LimitReader(resp.Body, 200))
		return fmt.Errorf("%w: %s", err, bytes.TrimSpace(why))
	}
	return json.NewDecoder(resp.Body).Decode(out)
}

func reply[T any](w http.ResponseWriter, value T, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // it fails only if the client has left
}

// decode reports false once it has answered a request that is not JSON.
func decode[T any](w http.ResponseWriter, r *http.Request) (value T, ok bool) {
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<16)).Decode(&value)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
	return value, err == nil
}

// openInbox opens a service's database, and an inbox that shares its transactions.
func openInbox(ctx context.Context, dir, name, schema string) (*sql.DB, *inbox.Inbox, error) {
	file := url.URL{Scheme: "file", Path: filepath.Join(dir, name+".db"), RawQuery: "_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)"}
	db, err := sql.Open("sqlite", file.String())
	if err != nil {
		return nil, nil, err
	}
	var box *inbox.Inbox
	store, err := sqlstore.New(ctx, db, sqlstore.SQLite)
	if err == nil {
		_, err = db.ExecContext(ctx, schema)
	}
	if err == nil {
		// A real service names its authenticated caller here.
		box, err = inbox.New(store, func(*http.Request) string { return "shop" })
	}
	if err != nil {
		db.Close()
		return nil, nil, fmt.Errorf("opening %s: %w", name, err)
	}
	return db, box, nil
}
