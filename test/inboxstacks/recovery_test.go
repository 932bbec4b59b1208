package inboxstacks_test

import (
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
