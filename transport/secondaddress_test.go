package transport_test

import (
	"net/http"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestAWriteToASecondHostOrTenantDoesNotTakeTheFirstOnesSuccess(t *testing.T) {
	var p policy.Policy
	chains := map[string]func(http.RoundTripper) http.RoundTripper{
		"New":     func(base http.RoundTripper) http.RoundTripper { return over(base, p) },
		"stacked": func(base http.RoundTripper) http.RoundTripper { return over(over(base, p), p) },
		"Chain": func(base http.RoundTripper) http.RoundTripper {
			return transport.Chain(base, transport.Key(p), transport.Retry(p))
		},
	}
	for name, chain := range chains {
		for _, second := range []struct {
			url, tenant string
			want        policy.Outcome
		}{
			{"https://a.test/events", "acme", policy.Succeeded},
			{"https://b.test/events", "acme", policy.Unknown},
			{"https://a.test/events", "globex", policy.Unknown},
		} {
			sent := 0
			rt := chain(baseFunc(func(*http.Request) (*http.Response, error) {
				sent++
				return reply(http.StatusOK), nil
			}))
			ctx, op := policy.Begin(t.Context(), "")
			callThrough(rt, request(transport.ForTenant(ctx, "acme"), "POST", "https://a.test/events", "x"))
			callThrough(rt, request(transport.ForTenant(ctx, second.tenant), "POST", second.url, "x"))
			if got := op.Report(nil).Outcome; got != second.want || sent != 1 {
				t.Errorf("%s, %s for %s: %v after %d sends, want %v after 1", name, second.url, second.tenant, got, sent, second.want)
			}
		}
	}
}
