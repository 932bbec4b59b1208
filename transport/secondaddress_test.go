package transport_test

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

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

func TestAFanOutUnderOneOperationIsNoSuccess(t *testing.T) {
	for second, want := range map[string]policy.Outcome{"https://a.test/events": policy.Succeeded, "https://b.test/events": policy.Unknown} {
		for _, atOnce := range []bool{true, false} {
			synctest.Test(t, func(t *testing.T) {
				rt := over(baseFunc(func(*http.Request) (*http.Response, error) {
					time.Sleep(time.Second)
					return reply(http.StatusOK), nil
				}), policy.Unkeyed())
				ctx, op := policy.Begin(t.Context(), "")
				var first sync.WaitGroup
				first.Go(func() { callThrough(rt, request(ctx, "POST", "https://a.test/events", "x")) })
				synctest.Wait()

				later, cancel := context.WithCancel(ctx)
				defer cancel()
				if !atOnce {
					first.Wait()
					cancel() // so the call ends before it asks to leave
				}
				err := callThrough(rt, request(later, "POST", second, "x")).err
				first.Wait()
				if got := op.Report(err).Outcome; got != want {
					t.Errorf("%s, at once %t: %v after %v, want %v", second, atOnce, got, err, want)
				}
			})
		}
	}
}
