package sagasql_test

import (
	"cmp"
	"context"
	"database/sql"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/policy/saga/sqlsaga"
	"github.com/saferetry/saferetry/test/testdb"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// runLimit is long enough for a run on a loaded machine. Recovery waits that long.
const runLimit = 3 * time.Second

type (
	fault  = transporttest.Fault
	runner = sqlsaga.Runner[order]
	report = saga.Report[order]
	answer = saga.Resolution[order]
)

var (
	ok       = transporttest.Succeed
	lost     = transporttest.ApplyThenDrop
	hung     = transporttest.ApplyThenHang
	busy     = transporttest.Refuse(http.StatusTooManyRequests)
	rejected = transporttest.Refuse(http.StatusUnprocessableEntity)
)

type order struct {
	ID string `json:"id"`
}

// terms are all that a process needs to define the checkout.
type terms struct {
	API, Desk string // take writes, and answer inquiries
	Carrier   string // takes shipments, if the API does not
	Keyed     bool
	Inquires  bool
	Timeout   time.Duration
}

// shop is one downstream for every step, so that its ledger gives their order.
type shop struct {
	terms
	api *transporttest.Server
	// deskSays, if set, is the desk's answer in place of the truth.
	deskSays atomic.Pointer[string]
}

func newShop(t testing.TB, terms terms, script ...fault) *shop {
	s := &shop{terms: terms}
	s.api = transporttest.Config{IgnoreKeys: !terms.Keyed, Plan: transporttest.Plan{Script: script}}.NewServer(t)
	desk := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch says := s.deskSays.Load(); {
		case says == nil:
			_, _ = io.WriteString(w, s.truth(r.URL.Path[1:]).String())
		case *says == "down":
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			_, _ = io.WriteString(w, *says)
		}
	}))
	t.Cleanup(desk.Close)
	s.API, s.Desk = s.api.URL, desk.URL
	return s
}

func (s *shop) truth(key string) saga.Finding {
	for _, a := range s.api.Arrivals() {
		if a.Key == key && a.Applied {
			return saga.Applied
		}
	}
	return saga.NotFound
}

// applied lists the writes that took effect for an order, duplicates included.
func (s *shop) applied(id string) string {
	var paths []string
	for _, a := range s.api.Arrivals() {
		if a.Applied && a.Body == id {
			paths = append(paths, a.Path[1:])
		}
	}
	return strings.Join(paths, " ")
}

func (s *shop) want(t testing.TB, rep report, status saga.Status, applied string) {
	t.Helper()
	if got := s.applied(rep.ID); rep.Status != status || got != applied {
		t.Fatalf("got %q with %q applied, want %s with %q\n%v", rep.Status, got, status, applied, rep)
	}
}

func (s *shop) awaitApplied(t *testing.T, n int) {
	t.Helper()
	for giveUp := time.Now().Add(time.Minute); s.api.Applied() < n; time.Sleep(2 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatalf("the ledger is still %v", s.api.Arrivals())
		}
	}
}

// config pays, reserves and ships.
func (terms terms) config() saga.Config[order] {
	p := policy.Policy{
		Keyed:   terms.Keyed,
		Retry:   policy.Retries{MaxAttempts: 3, Backoff: policy.Fixed(time.Millisecond)},
		Timeout: policy.Timeouts{Attempt: runLimit},
		Breaker: policy.Breaker{Disabled: true},
	}
	client := &http.Client{Transport: transport.MustNew(p)}
	call := func(ctx context.Context, method, url, body string) ([]byte, error) {
		req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
		if err != nil {
			return nil, err
		}
		resp, err := client.Do(req)
		if err != nil {
			return nil, err
		}
		defer resp.Body.Close()
		if err := transport.ReportOf(resp, nil).Err(); err != nil {
			return nil, err
		}
		return io.ReadAll(resp.Body)
	}
	post := func(url string) func(context.Context, *order) error {
		return func(ctx context.Context, o *order) error {
			_, err := call(ctx, http.MethodPost, url, o.ID)
			return err
		}
	}
	var inquire func(context.Context, *order) (saga.Finding, error)
	var settle time.Duration
	if terms.Inquires {
		settle = 50 * time.Millisecond
		inquire = func(ctx context.Context, _ *order) (finding saga.Finding, err error) {
			text, err := call(ctx, http.MethodGet, terms.Desk+"/"+policy.KeyOf(ctx), "")
			if err == nil {
				err = finding.UnmarshalText(text)
			}
			return finding, err
		}
	}
	return saga.Config[order]{Name: "checkout", Timeout: terms.Timeout, Steps: []saga.Step[order]{
		{Name: "pay", Do: post(terms.API + "/pay"), Undo: post(terms.API + "/refund"), Inquire: inquire, InquireUndo: inquire, Settle: settle, Policy: p},
		{Name: "reserve", Do: post(terms.API + "/reserve"), Undo: post(terms.API + "/release"), Inquire: inquire, InquireUndo: inquire, Settle: settle, Policy: p},
		{Name: "ship", Do: post(cmp.Or(terms.Carrier, terms.API) + "/ship"), Inquire: inquire, Settle: settle, Policy: p},
	}}
}

func open(t testing.TB, d testdb.Database) *sql.DB {
	db := d.Open(t)
	db.SetMaxOpenConns(2) // many tests share the server at once
	return db
}

func runnerOn(t testing.TB, db *sql.DB, d testdb.Database, c saga.Config[order], options ...sqlsaga.Option) *runner {
	t.Helper()
	s, err := saga.New(c)
	if err != nil {
		t.Fatal(err)
	}
	r, err := sqlsaga.New(t.Context(), db, sqlsaga.Dialect(d.Dialect), s, options...)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// newRunner has a pool of its own, as another process would.
func newRunner(t testing.TB, d testdb.Database, c saga.Config[order]) *runner {
	t.Helper()
	return runnerOn(t, open(t, d), d, c)
}

func run(t testing.TB, r *runner, id string) report {
	t.Helper()
	rep, err := r.Run(t.Context(), id, order{ID: id})
	if rep.Status == "" {
		t.Fatal(err)
	}
	return rep
}

func get(t testing.TB, r *runner, id string) report {
	t.Helper()
	rep, err := r.Get(t.Context(), id)
	if err != nil {
		t.Fatal(err)
	}
	return rep
}

func execute(t testing.TB, db *sql.DB, statement string) {
	t.Helper()
	if _, err := db.ExecContext(t.Context(), statement); err != nil {
		t.Fatal(err)
	}
}

type databaseTest = func(*testing.T, testdb.Database)

// together runs each test on both databases, all at once. They mostly wait for a
// run's time to pass, so -parallel would hold them back for nothing.
func together(t *testing.T, tests map[string]databaseTest) {
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name+"/sqlite", func(t *testing.T) { test(t, testdb.SQLite(t)) }) })
		all.Go(func() { t.Run(name+"/postgresql", func(t *testing.T) { test(t, testdb.PostgreSQL(t)) }) })
	}
	all.Wait()
}
