package transport_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestOnlyTheWritesTenantCanProveItAbsent(t *testing.T) {
	for asksFor, wantSent := range map[string]int{"acme": 2, "globex": 1, "": 1} {
		synctest.Test(t, func(t *testing.T) {
			sent := 0
			p := policy.Unkeyed()
			p.Timeout.Settle, p.Retry.MaxAttempts = time.Second, 2
			rt := over(baseFunc(func(req *http.Request) (*http.Response, error) {
				if req.Method == http.MethodGet {
					return answering(reply(404)).RoundTrip(req)
				}
				if sent++; sent == 1 {
					return answering(reply(504)).RoundTrip(req)
				}
				return answering(reply(201)).RoundTrip(req)
			}), p)
			send := func(ctx context.Context, tenant, method string) error {
				resp, err := rt.RoundTrip(request(transport.ForTenant(ctx, tenant), method, apiURL, ""))
				if err == nil {
					resp.Body.Close()
				}
				if method == http.MethodGet {
					return err
				}
				return transport.ReportOf(resp, err).Err()
			}

			_, err := policy.Do(t.Context(), p, func(ctx context.Context) (int, error) {
				return 0, send(ctx, "acme", http.MethodPost)
			}, policy.Lookup(func(ctx context.Context) (policy.Finding, int, error) {
				return policy.NotFound, 0, send(ctx, asksFor, http.MethodGet)
			}))
			explained := policy.OutcomeOf(err) == policy.Unknown && strings.Contains(fmt.Sprint(err), "ForTenant")
			if sent != wantSent || explained != (wantSent == 1) {
				t.Errorf("after a lookup for %q the write was sent %d times, want %d: %v", asksFor, sent, wantSent, err)
			}
		})
	}
}
