package inboxstacks_test

import (
	"compress/gzip"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
)

type silentEntry struct{ middleware.LogEntry }

func (silentEntry) Panic(any, []byte) {}

// A proxy that is set up for WebSockets may put "Connection: Upgrade" on every request.
func TestPanicIsNoSuccessInARequestThatAsksForAnUpgrade(t *testing.T) {
	for name, c := range map[string]struct {
		option              sqlstore.Option
		behind, panics      bool
		status, runs, count int
	}{
		"recovery in front":                 {nil, false, true, 500, 2, 0},
		"recovery behind":                   {nil, true, true, 500, 2, 0},
		"recovery in front, no transaction": {sqlstore.WithoutTransaction(), false, true, 500, 1, 1},
		"recovery behind, no transaction":   {sqlstore.WithoutTransaction(), true, true, 500, 1, 1},
		"a success in silence":              {nil, false, false, 200, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s, router := newShop(t, c.option), chi.NewRouter()
			if c.behind {
				router.Use(s.box.Wrap, middleware.Recoverer)
			} else {
				router.Use(middleware.Recoverer, s.box.Wrap)
			}
			router.Post("/charges", func(_ http.ResponseWriter, r *http.Request) {
				if s.charge(r.Context()); c.panics {
					panic("boom")
				}
			})
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				router.ServeHTTP(w, middleware.WithLogEntry(r, silentEntry{}))
			}))
			defer server.Close()
			for range 2 {
				r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL+"/charges", nil)
				must(t, err)
				r.Header.Set("Idempotency-Key", "k")
				r.Header.Set("Connection", "Upgrade")
				resp, err := server.Client().Do(r)
				must(t, err)
				if resp.Body.Close(); resp.StatusCode != c.status {
					t.Errorf("the client heard %d, want %d", resp.StatusCode, c.status)
				}
			}
			s.wantLedger(c.runs, c.count)
		})
	}
}

func TestPanicIsNoSuccessBehindACompressorThatClosesItsStream(t *testing.T) {
	compress := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(w)
			defer zipped.Close()
			next.ServeHTTP(zipping{w, zipped}, r)
		})
	}
	s := newShop(t, nil)
	h := middleware.Recoverer(compress(s.box.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		s.charge(r.Context())
		panic("boom")
	}))))
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/charges", nil)
	r.Header.Set("Idempotency-Key", "k")
	if h.ServeHTTP(w, middleware.WithLogEntry(r, silentEntry{})); w.Code != http.StatusInternalServerError {
		t.Errorf("the client heard %d, want 500", w.Code)
	}
	s.wantLedger(1, 0)
}

type zipping struct {
	http.ResponseWriter
	to *gzip.Writer
}

func (z zipping) Write(p []byte) (int, error) { return z.to.Write(p) }
