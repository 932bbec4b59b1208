package transport_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// The API reports its errors under a 200, and keeps a key only when it answers "ok".
func TestAnErrorThatAClassifierFindsSpendsAKeyKeptOnlyOnSuccess(t *testing.T) {
	onlyOK := transport.WithClassifier(func(resp *http.Response, verdict policy.Outcome) policy.Outcome {
		if body, err := io.ReadAll(resp.Body); err != nil || string(body) != "ok" {
			return policy.Unknown
		}
		return verdict
	})
	p := briefly(policy.Keyed())
	p.Key.SuccessOnly = true

	for name, c := range map[string]struct {
		first    string // the first answer, of the two bytes that it should have
		keepsKey bool
		want     policy.Outcome
		attempts int
	}{
		"an error after the commit": {first: "no", want: policy.Unknown, attempts: 1},
		"a success that is cut":     {first: "o", keepsKey: true, want: policy.Succeeded, attempts: 2},
	} {
		t.Run(name, func(t *testing.T) {
			var requests, applied atomic.Int32
			api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				answer, isFirst := "ok", requests.Add(1) == 1
				if isFirst {
					answer = c.first
				}
				if isFirst || !c.keepsKey {
					applied.Add(1)
				}
				w.Header().Set("Content-Length", "2")
				fmt.Fprint(w, answer)
			}))
			defer api.Close()
			callThrough(over(api.Client().Transport, p, onlyOK), request(t.Context(), "POST", api.URL, "x")).want(t, c.want, c.attempts)
			if applied.Load() != 1 {
				t.Errorf("applied %d times", applied.Load())
			}
		})
	}
}
