package transport_test

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestAnInnerWriteThatWasRedirectedIsNotRepeatedByALoop(t *testing.T) {
	for _, status := range []int{http.StatusTemporaryRedirect, http.StatusPermanentRedirect} {
		var charges atomic.Int32
		mux := http.NewServeMux()
		mux.Handle("/charges", http.RedirectHandler("/charges/", status))
		mux.HandleFunc("/charges/", func(http.ResponseWriter, *http.Request) { charges.Add(1) })
		server := httptest.NewServer(mux)
		t.Cleanup(server.Close)
		client := &http.Client{Transport: transport.MustNew(policy.Keyed())}

		outer, _ := policy.Begin(t.Context(), "")
		for range 2 {
			ctx, _ := policy.Begin(outer, "")
			exchangeWith(client, request(ctx, "POST", server.URL+"/charges", "x"))
		}
		if charges.Load() != 1 {
			t.Errorf("after a %d: %d charges, want 1", status, charges.Load())
		}
	}
}
