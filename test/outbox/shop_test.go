package outbox_test

import (
	"cmp"
	"context"
	"database/sql"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/internal/sqlschema"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/test/testdb"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

type config = outbox.Config[*sql.Tx]

// shop is one process with an outbox.
type shop struct {
	*outbox.Outbox[*sql.Tx]
	t  testing.TB
	db *sql.DB

	mu     sync.Mutex
	events []outbox.Event
}

// each runs a test on each database, beside the other tests.
func each(t *testing.T, test func(*testing.T, testdb.Database)) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		t.Parallel()
		test(t, d)
	})
}

// sqlite is for a test whose subject does not depend on the database.
func sqlite(t *testing.T) testdb.Database {
	t.Parallel()
	return testdb.SQLite(t)
}

func constructor(d testdb.Database) func(context.Context, *sql.DB, config) (*outbox.Outbox[*sql.Tx], error) {
	if d.Dialect == sqlschema.SQLite {
		return outbox.NewSQLite
	}
	return outbox.NewPostgreSQL
}

func openShop(t testing.TB, d testdb.Database, c config) *shop {
	t.Helper()
	s := &shop{t: t, db: d.Open(t)}
	c.Name = cmp.Or(c.Name, "shop")
	if c.Backoff == (policy.Backoff{}) {
		c.Backoff = policy.Fixed(10 * time.Millisecond)
	}
	if c.Logger == nil {
		c.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	c.OnEvent = func(e outbox.Event) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.events = append(s.events, e)
	}
	var err error
	s.Outbox, err = constructor(d)(t.Context(), s.db, c)
	must(t, err)
	return s
}

// start runs a relay until the test ends, or until stop is called.
func start[Tx any](t testing.TB, box *outbox.Outbox[Tx]) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- box.Relay(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return stop
}

func (s *shop) start() (stop func()) { return start(s.t, s.Outbox) }

// try enqueues a message in a transaction of its own, and commits even after a refusal.
func (s *shop) try(m outbox.Message) (int64, error) {
	s.t.Helper()
	tx, err := s.db.BeginTx(s.t.Context(), nil)
	must(s.t, err)
	id, err := s.Enqueue(s.t.Context(), tx, m)
	must(s.t, tx.Commit())
	return id, err
}

func (s *shop) add(m outbox.Message) int64 {
	s.t.Helper()
	id, err := s.try(m)
	must(s.t, err)
	return id
}

func (s *shop) get(id int64) outbox.Record {
	s.t.Helper()
	record, err := s.Get(s.t.Context(), id)
	must(s.t, err)
	return record
}

// ends waits for a message to end, and checks how.
func (s *shop) ends(id int64, want outbox.State) (record outbox.Record) {
	s.t.Helper()
	eventually(s.t, "the message ends", func() bool { record = s.get(id); return record.State != outbox.Waiting })
	if record.State != want {
		s.t.Fatalf("message %d is %s (%s), want %s", id, record.State, record.Reason, want)
	}
	return record
}

func (s *shop) tried(id int64, times int) {
	s.t.Helper()
	eventually(s.t, "the message is tried", func() bool { return s.get(id).Tries >= times })
}

func (s *shop) heard() []outbox.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.events)
}

func (s *shop) exec(query string, args ...any) {
	s.t.Helper()
	_, err := s.db.ExecContext(s.t.Context(), query, args...)
	must(s.t, err)
}

func (s *shop) count(rows string) (n int) {
	s.t.Helper()
	must(s.t, s.db.QueryRowContext(s.t.Context(), "SELECT count(*) FROM "+rows).Scan(&n))
	return n
}

// client makes one attempt for each call, so that every repeat is the outbox's.
func client(t testing.TB, p policy.Policy, options ...transport.Option) *http.Client {
	p.Retry.MaxAttempts, p.Breaker.Disabled, p.Retry.Budget.Disabled = 1, true, true
	c := &http.Client{Transport: transport.MustNew(p, options...)}
	t.Cleanup(c.CloseIdleConnections)
	return c
}

func post(ctx context.Context, url, body string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		panic(err)
	}
	return req
}

func message(url, body string) outbox.Message {
	return outbox.Message{Request: post(context.Background(), url, body)}
}

func ordered(url, order, body string) outbox.Message {
	return outbox.Message{Request: post(context.Background(), url, body), Order: order}
}

func unkeyedServer(t *testing.T, script ...transporttest.Fault) *transporttest.Server {
	return transporttest.Config{IgnoreKeys: true, Plan: transporttest.Plan{Script: script}}.NewServer(t)
}

func always(fault transporttest.Fault) transporttest.Plan {
	return transporttest.Plan{Mix: map[transporttest.Fault]float64{fault: 1}}
}

// applied returns the bodies that the server has applied, in order.
func applied(server *transporttest.Server) (bodies []string) {
	for _, a := range server.Arrivals() {
		if a.Applied {
			bodies = append(bodies, a.Body)
		}
	}
	return bodies
}

func wantApplied(t *testing.T, server *transporttest.Server, want ...string) {
	t.Helper()
	if got := applied(server); !slices.Equal(got, want) {
		t.Errorf("the server applied %q, want %q", got, want)
	}
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(3 * time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
