// Package storetest is the conformance suite that every store of the inbox must pass.
// The author of a store calls [Run] from a test.
//
// Most of its tests run in a [testing/synctest] bubble, so that a day's retention
// passes at once. A store must therefore read the time from [time.Now].
package storetest

import (
	"context"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/idempotencykey/inbox"
)

// Backend is a store as one test sees it. Tests may share records, because each
// has a scope of its own.
type Backend struct {
	// Here and There hold the same records, as two processes would.
	Here, There inbox.Store

	// Apply makes a business write, in the context's transaction if it has one.
	Apply func(context.Context) error

	// Effects counts this test's writes that have lasted.
	Effects func() int
}

// The inbox's defaults.
const (
	lease     = 30 * time.Second
	retention = 24 * time.Hour
)

// Run runs the suite, in subtests of t. It calls open in each of them, inside its
// bubble, so open must make its own connections and close them in t.Cleanup.
func Run(t *testing.T, open func(*testing.T) Backend) {
	run := func(leases bool, groups ...map[string]func(*world)) {
		for _, group := range groups {
			for _, name := range slices.Sorted(maps.Keys(group)) {
				t.Run(name, func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						w := newWorld(t, open)
						if leases && w.transactional {
							t.Skip("a transactional store has no leases")
						}
						group[name](w)
					})
				})
			}
		}
	}
	run(false, requestTests, messageTests, clientTests, quietTests, closeTests, keptTests)
	run(true, leaseTests, logTests, unknownTests)
	t.Run("the audit passes it", func(t *testing.T) { newWorld(t, open).audit() })
}

func newWorld(t *testing.T, open func(*testing.T) Backend) *world {
	backend := open(t)
	return &world{T: t, Backend: backend, transactional: backend.Here.Records().Transactional(), scope: t.Name()}
}

// world is one test's store and ledger.
type world struct {
	*testing.T
	Backend
	transactional bool
	scope         string
	runs          atomic.Int64
}

// quiet keeps the failures that tests provoke out of their output.
var quiet = inbox.WithLogger(slog.New(slog.DiscardHandler))

func (w *world) wrap(store inbox.Store, handler http.HandlerFunc, options ...inbox.Option) http.Handler {
	w.Helper()
	box, err := inbox.New(store, func(r *http.Request) string { return w.scope + r.Header.Get("User") }, append([]inbox.Option{quiet}, options...)...)
	if err != nil {
		w.Fatal(err)
	}
	return box.Wrap(handler)
}

// apply makes the business write, and returns the number of the run.
func (w *world) apply(ctx context.Context) string {
	if err := w.Apply(ctx); err != nil {
		w.Errorf("the business write: %v", err)
	}
	return strconv.FormatInt(w.runs.Add(1), 10)
}

// answer returns a handler that makes the write and answers "run N".
func (w *world) answer(status int) http.HandlerFunc {
	return func(rw http.ResponseWriter, r *http.Request) {
		run := w.apply(r.Context())
		rw.Header().Set("Location", "/runs/"+run)
		rw.WriteHeader(status)
		_, _ = rw.Write([]byte("run " + run))
	}
}

// start sends a request whose handler waits for finish, which returns its response.
func (w *world) start(store inbox.Store, handler http.HandlerFunc, r *http.Request) (finish func() *httptest.ResponseRecorder) {
	started, proceed, done := make(chan struct{}), make(chan struct{}), make(chan *httptest.ResponseRecorder)
	h := w.wrap(store, func(rw http.ResponseWriter, r *http.Request) {
		close(started)
		<-proceed
		handler(rw, r)
	})
	go func() { done <- send(h, r) }()
	<-started
	return func() *httptest.ResponseRecorder {
		close(proceed)
		return <-done
	}
}

func post(key string) *http.Request { return request(http.MethodPost, "/points", key, "ten") }

func request(method, target, key, body string) *http.Request {
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	if key != "" {
		r.Header.Set(idempotencykey.Header, key)
	}
	return r
}

func send(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	h.ServeHTTP(response, r)
	return response
}

const (
	fresh    = ""
	replayed = "true"
)

// want checks a response's status, its replay marker and a part of its body.
func (w *world) want(got *httptest.ResponseRecorder, status int, marker, part string) {
	w.Helper()
	gotMarker := got.Header().Get("Idempotent-Replayed")
	if got.Code != status || gotMarker != marker || !strings.Contains(got.Body.String(), part) {
		w.Errorf("got %d, replayed %q, body %.200q; want %d, replayed %q, with %q", got.Code, gotMarker, got.Body, status, marker, part)
	}
}

// wantLedger checks the runs, and the effects that are left of them if the store
// could roll some back.
func (w *world) wantLedger(runs, committed int) {
	w.Helper()
	if !w.transactional {
		committed = runs
	}
	if gotRuns, got := int(w.runs.Load()), w.Effects(); gotRuns != runs || got != committed {
		w.Errorf("%d runs left %d effects, want %d and %d", gotRuns, got, runs, committed)
	}
}

func (w *world) wantPanic(f func()) {
	w.Helper()
	defer func() {
		if got := recover(); got != "boom" {
			w.Errorf("recovered %v, want the work's own panic", got)
		}
	}()
	f()
}
