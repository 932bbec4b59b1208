package transport_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestAResumedWriteIsSentOnlyForATenantThatItsLookupAsked(t *testing.T) {
	type read struct{ host, tenant string }
	for name, c := range map[string]struct {
		reads   []read
		earlier int // the charges that an earlier process made
		want    policy.Outcome
	}{
		"the write's tenant":             {[]read{{"pay.test", "acme"}}, 0, policy.Succeeded},
		"that tenant after a shared one": {[]read{{"pay.test", ""}, {"pay.test", "acme"}}, 0, policy.Succeeded},
		"no read through the chain":      {nil, 0, policy.Succeeded},
		"no tenant":                      {[]read{{"pay.test", ""}}, 1, policy.Unknown},
		"another tenant":                 {[]read{{"pay.test", "globex"}}, 1, policy.Unknown},
		"that tenant at another host":    {[]read{{"login.test", "acme"}, {"pay.test", ""}}, 1, policy.Unknown},
	} {
		for _, start := range []string{"Resume", "a ticket from before the send"} {
			t.Run(name+"/"+start, func(t *testing.T) {
				inOwnBubble(t, func(t *testing.T) {
					p := policy.Unkeyed()
					p.Timeout.Settle = time.Second
					charges := c.earlier
					rt := over(baseFunc(func(req *http.Request) (*http.Response, error) {
						if req.Method == http.MethodGet {
							return reply(http.StatusNotFound), nil
						}
						charges++
						return reply(http.StatusCreated), nil
					}), p)

					ctx, op := policy.Resume(t.Context(), "order-9")
					if start != "Resume" {
						_, first := policy.Begin(t.Context(), "")
						ctx, op, _ = policy.Restore(t.Context(), first.Ticket())
					}
					_, err := policy.Do(ctx, p, func(ctx context.Context) (int, error) {
						return 0, callThrough(rt, request(transport.ForTenant(ctx, "acme"), http.MethodPost, "http://pay.test/charges", "9")).Err()
					}, policy.Lookup(func(ctx context.Context) (policy.Finding, int, error) {
						for _, r := range c.reads {
							callThrough(rt, request(transport.ForTenant(ctx, r.tenant), http.MethodGet, "http://"+r.host+"/charges/9", ""))
						}
						return policy.NotFound, 0, nil
					}))
					if got := op.Report(err).Outcome; got != c.want || charges != 1 {
						t.Errorf("%v with %d charges (%v), want %v with one", got, charges, err, c.want)
					}
				})
			})
		}
	}
}
