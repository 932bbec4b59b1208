//go:build unix

package inboxkill_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
)

const (
	roleVariable = "INBOXKILL_SERVER"
	scope        = "account-1"
	declined     = "declined" // the operation that gets 402, but not from the first release

	// The business table has no constraint, so that it would show a double effect.
	createEffects = "CREATE TABLE effects (operation TEXT NOT NULL, run TEXT NOT NULL)"
	insertEffect  = "INSERT INTO effects (operation, run) VALUES ($1, $2)"
)

// A request names in this header the moment at which its server is to be killed.
const (
	dieHeader   = "Die"
	beforeWrite = "before the write"
	afterWrite  = "after the write"
	afterCommit = "after the commit"
)

// A server prints one of these when it is ready, and for each run of its handler.
const (
	readyMark = 'R'
	runMark   = '.'
)

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		log.Fatal(serve(role))
	}
	goleak.VerifyTestMain(m)
}

func serve(role string) error {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // it ends if the test dies
		os.Exit(1)
	}()
	var c config
	if err := json.Unmarshal([]byte(role), &c); err != nil {
		return err
	}
	db, err := sql.Open(c.Database.Driver, c.Database.DSN)
	if err != nil {
		return err
	}
	db.SetMaxOpenConns(4)
	db.SetMaxIdleConns(4)
	store, _, err := c.store(context.Background(), db)
	if err != nil {
		return err
	}
	box, err := inbox.New(store, func(*http.Request) string { return scope }, inbox.WithLease(200*time.Millisecond), inbox.WithKeepUnknown())
	if err != nil {
		return err
	}
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	if err != nil {
		return err
	}
	wrapped := box.Wrap(apply(c, db))
	fmt.Printf("%c", readyMark)
	return http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		wrapped.ServeHTTP(w, r)
		dieIfAsked(r, afterCommit) // the answer is still in the server's buffer
	}))
}

// apply writes an effect for the operation in the body, and answers with the name
// of this run, by which an answer can be matched with the effect that lasted.
func apply(c config, db *sql.DB) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		fmt.Printf("%c", runMark)
		operation, _ := io.ReadAll(r.Body)
		run := rand.Text()
		dieIfAsked(r, beforeWrite)
		if err := c.write(r.Context(), db, string(operation), run); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		if string(operation) == declined {
			http.Error(w, run, http.StatusPaymentRequired)
			return
		}
		w.WriteHeader(http.StatusCreated)
		_, _ = io.WriteString(w, run)
		dieIfAsked(r, afterWrite)
	}
}

func dieIfAsked(r *http.Request, moment string) {
	if r.Header.Get(dieHeader) == moment {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}
