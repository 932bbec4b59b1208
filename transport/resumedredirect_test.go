package transport_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestAResumedWriteIsRedirectedOnlyToAHostThatItsLookupAsked(t *testing.T) {
	const called = "http://pay.test/charges"
	for name, c := range map[string]struct {
		to, store          string
		readsMove, noReads bool
		earlier            int // the charges that an earlier process made
		want               policy.Outcome
	}{
		"another host":              {to: "http://eu.test/charges", earlier: 1, want: policy.Unknown},
		"the reads go there too":    {to: "http://eu.test/charges", readsMove: true, want: policy.Succeeded},
		"one key store":             {to: "http://eu.test/charges", store: "pay", want: policy.Succeeded},
		"no read through the chain": {to: "http://eu.test/charges", noReads: true, want: policy.Succeeded},
		"another path":              {to: "/v2/charges", want: policy.Succeeded},
		"a move to HTTPS":           {to: "https://pay.test/charges", want: policy.Succeeded},
	} {
		for _, way := range []string{"WithLookup", "Do", "an attempt layer", "a ticket from before the send"} {
			namedBubble(t, name+"/"+way, func(t *testing.T) {
				p := policy.Unkeyed()
				p.Timeout.Settle, p.Key.Store = time.Second, c.store
				charges, client := c.earlier, &http.Client{}
				base := baseFunc(func(req *http.Request) (*http.Response, error) {
					switch {
					case req.URL.String() == called && (req.Method == http.MethodPost || c.readsMove):
						return to(http.StatusTemporaryRedirect, c.to), nil
					case req.Method == http.MethodGet:
						return reply(http.StatusNotFound), nil
					}
					charges++
					return reply(http.StatusCreated), nil
				})
				search := func(ctx context.Context) policy.Finding {
					if !c.noReads {
						exchangeWith(client, request(ctx, http.MethodGet, called, ""))
					}
					return policy.NotFound
				}
				charge := func(ctx context.Context) (int, error) {
					return 0, exchangeWith(client, request(ctx, http.MethodPost, called, "9")).Err()
				}
				options := []transport.Option{transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
					return search(ctx), nil, nil
				})}
				ctx, op := policy.Resume(t.Context(), "order-9")
				switch way {
				case "Do":
					options = nil
				case "an attempt layer":
					options = append(options, transport.WithAttemptLayers(func(next http.RoundTripper) http.RoundTripper { return baseFunc(next.RoundTrip) }))
				case "a ticket from before the send":
					_, first := policy.Begin(t.Context(), "")
					ctx, op, _ = policy.Restore(t.Context(), first.Ticket())
				}
				client.Transport = over(base, p, options...)

				var err error
				if way == "Do" {
					_, err = policy.Do(ctx, p, charge, policy.Lookup(func(ctx context.Context) (policy.Finding, int, error) { return search(ctx), 0, nil }))
				} else {
					_, err = charge(ctx)
				}
				if got := op.Report(err).Outcome; got != c.want || charges != 1 {
					t.Errorf("%v with %d charges (%v), want %v with one", got, charges, err, c.want)
				}
			})
		}
	}
}
