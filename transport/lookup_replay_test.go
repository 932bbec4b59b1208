package transport_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// The API wants a key on every POST, even a search. The first search comes before the
// charge has arrived, and a search with the same key gets that answer again.
func TestAReplayedSearchIsNoAnswerToALookup(t *testing.T) {
	for _, asker := range []string{"WithLookup", "Do", "saga"} {
		for _, newKeys := range []bool{false, true} {
			namedBubble(t, fmt.Sprint(asker, ",", newKeys), func(t *testing.T) {
				var charges atomic.Int32
				box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "shop" })
				if err != nil {
					t.Fatal(err)
				}
				api := served(box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
					if req.URL.Path == "/charges" {
						charges.Add(1)
					}
					_, _ = fmt.Fprint(w, charges.Load())
				})))
				p := quickToSettle(true)
				p.Retry.MaxAttempts = 1
				base := baseFunc(func(req *http.Request) (*http.Response, error) {
					if req.URL.Path != "/charges" {
						return api.RoundTrip(req)
					}
					late := request(context.Background(), "POST", req.URL.String(), "x")
					late.Header = req.Header.Clone()
					time.AfterFunc(p.Timeout.Settle/2, func() { _, _ = api.RoundTrip(late) })
					return reply(http.StatusGatewayTimeout), nil
				})

				searches := 0
				got := chargeAndAsk(t, asker, base, p, func(ctx context.Context, rt http.RoundTripper) policy.Finding {
					if newKeys {
						searches++
					}
					search := request(transport.AsRead(ctx), "POST", "http://a.test/search", "order 9")
					search.Header.Set("Idempotency-Key", fmt.Sprint("find-", policy.KeyOf(ctx), searches))
					resp, err := rt.RoundTrip(search)
					if err != nil {
						return policy.Undecided
					}
					defer resp.Body.Close()
					if found, _ := io.ReadAll(resp.Body); string(found) == "0" {
						return policy.NotFound
					}
					return policy.Applied
				})
				want := map[bool]string{false: "only a cached answer", true: "<nil>"}[newKeys]
				if charges.Load() != 1 || !strings.Contains(got, want) {
					t.Errorf("%d charges, and got %s, want one and %q", charges.Load(), got, want)
				}
			})
		}
	}
}
