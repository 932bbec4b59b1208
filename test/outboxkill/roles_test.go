//go:build unix

package outboxkill_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/internal/sqlschema"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/test/testdb"
	"github.com/saferetry/saferetry/transport"
)

const roleVariable = "OUTBOXKILL_ROLE"

// receiverKind says what the receiver does about repeats.
type receiverKind string

const (
	keyed      receiverKind = "keyed"       // it is behind the inbox
	unkeyed    receiverKind = "unkeyed"     // it applies all that arrives
	withLookup receiverKind = "with-lookup" // so does this, but it can be asked
)

// settle is the promise of a receiver with a lookup. It keeps it by refusing a
// request that comes later than this after the deadline in its header.
const (
	settle         = 500 * time.Millisecond
	deadlineHeader = "Sent-By"
)

// role is what a child process does.
type role struct {
	Relay    bool
	Kind     receiverKind
	Database testdb.Database
	URL      string        // of the receiver
	Timeout  time.Duration // of the outbox
}

func TestMain(m *testing.M) {
	var r role
	if json.Unmarshal([]byte(os.Getenv(roleVariable)), &r) != nil {
		m.Run()
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // it ends with the test's process
		os.Exit(1)
	}()
	db, err := sql.Open(r.Database.Driver, r.Database.DSN)
	if err != nil {
		log.Fatal(err)
	}
	db.SetMaxOpenConns(6)
	db.SetMaxIdleConns(6)
	if r.Database.Dialect == sqlschema.SQLite {
		db.SetMaxOpenConns(1)
	}
	if r.Relay {
		log.Fatal(r.relay(context.Background(), db))
	}
	log.Fatal(r.receive(context.Background(), db))
}

// openOutbox notes each result in the table results.
func (r role) openOutbox(ctx context.Context, db *sql.DB, client *http.Client) (*outbox.Outbox[*sql.Tx], error) {
	open := outbox.NewPostgreSQL
	if r.Database.Dialect == sqlschema.SQLite {
		open = outbox.NewSQLite
	}
	return open(ctx, db, outbox.Config[*sql.Tx]{
		Name:   "shop",
		Client: client, Timeout: r.Timeout, Backoff: policy.Fixed(100 * time.Millisecond), Logger: slog.New(slog.DiscardHandler),
		OnResult: func(ctx context.Context, tx *sql.Tx, result outbox.Result) error {
			_, err := tx.ExecContext(ctx, "INSERT INTO results (message, state) VALUES ($1, $2)", result.Ref, string(result.State))
			return err
		},
	})
}

func (r role) relay(ctx context.Context, db *sql.DB) error {
	p, options := policy.Unkeyed(), []transport.Option(nil)
	switch r.Kind {
	case keyed:
		p = policy.Inbox()
	case withLookup:
		p.Timeout.Settle = settle
		options = append(options, transport.WithLookup("", r.lookUp), transport.WithAttemptLayers(stampDeadline))
	}
	box, err := r.openOutbox(ctx, db, &http.Client{Transport: transport.MustNew(p, options...)})
	if err != nil {
		return err
	}
	return box.Relay(ctx)
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// stampDeadline says by when the attempt will have ended. One that ends early has lost
// its connection, and then the receiver that read it is dead.
func stampDeadline(next http.RoundTripper) http.RoundTripper {
	return roundTripperFunc(func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		deadline, _ := req.Context().Deadline()
		req.Header.Set(deadlineHeader, fmt.Sprint(deadline.UnixMilli()))
		return next.RoundTrip(req)
	})
}

func (r role) lookUp(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, write.URL.String(), nil)
	if err != nil {
		return policy.Undecided, nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return policy.Undecided, nil, err
	}
	return map[int]policy.Finding{http.StatusOK: policy.Applied, http.StatusNotFound: policy.NotFound}[resp.StatusCode], resp, nil
}

// receive notes each effect in the table effects, which would take the same one twice.
func (r role) receive(ctx context.Context, db *sql.DB) error {
	var apply http.Handler = http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx, message := context.WithoutCancel(req.Context()), req.PathValue("message")
		var err error
		switch r.Kind {
		case keyed:
			_, err = sqlstore.Tx(ctx).ExecContext(ctx, "INSERT INTO effects (message) VALUES ($1)", message)
		case unkeyed:
			_, err = db.ExecContext(ctx, "INSERT INTO effects (message) VALUES ($1)", message)
		case withLookup: // the database checks the time, since this process may freeze at any point
			sentBy, _ := strconv.ParseInt(req.Header.Get(deadlineHeader), 10, 64)
			err = db.QueryRowContext(ctx, "INSERT INTO effects (message) SELECT $1::text WHERE clock_timestamp() < $2 RETURNING message",
				message, time.UnixMilli(sentBy).Add(settle/5)).Scan(&message)
		}
		if err != nil {
			w.WriteHeader(http.StatusInternalServerError)
		}
		time.Sleep(10 * time.Millisecond) // more faults fall between the effect and its answer
	})
	if r.Kind == keyed {
		store, err := sqlstore.New(ctx, db, sqlstore.Dialect(r.Database.Dialect))
		if err != nil {
			return err
		}
		in, err := inbox.New(store, func(*http.Request) string { return "shop" })
		if err != nil {
			return err
		}
		apply = in.Wrap(apply)
	}
	mux := http.NewServeMux()
	mux.Handle("POST /{message}", apply)
	mux.HandleFunc("GET /{message}", func(w http.ResponseWriter, req *http.Request) {
		var found bool
		if err := db.QueryRowContext(req.Context(), "SELECT count(*) > 0 FROM effects WHERE message = $1", req.PathValue("message")).Scan(&found); err != nil {
			w.WriteHeader(http.StatusInternalServerError)
		} else if !found {
			w.WriteHeader(http.StatusNotFound)
		}
	})
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	if err != nil {
		return err
	}
	return http.Serve(listener, mux)
}
