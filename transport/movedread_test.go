package transport_test

import (
	"context"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// moving sends the requests to the hosts in turn, and stays with the last.
func moving(hosts ...string) transport.Layer {
	return movingTo(func(*http.Request) string {
		host := hosts[0]
		hosts = hosts[min(1, len(hosts)-1):]
		return host
	})
}

func TestALayerThatMovesALookupOffItsEndpointIsNoticedToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			return reply(map[string]int{"POST": http.StatusGatewayTimeout, "GET": http.StatusNotFound}[req.Method]), nil
		})
		var rt *transport.Transport
		rt = over(base, settlingIn(time.Second), payAt(eu1, us1), transport.WithAttemptLayers(moving(eu1.Host, "b.test")),
			lookingUpBy(func(ctx context.Context, write *http.Request) policy.Finding {
				return findingOf(callThrough(rt, request(ctx, http.MethodGet, write.URL.String(), "")))
			}))
		chargeThrough(t.Context(), rt).want(t, policy.Unknown, 1)
	})
}

func TestAWrapperBetweenChainsThatKeepsToOneHostSpoilsNoPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := over(baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.Method == http.MethodPost {
				return reply(http.StatusAccepted, "Location", "/jobs/1"), nil
			}
			return reply(http.StatusOK), nil
		}), policy.Keyed())
		outer := over(moving("b.test")(inner), following(policy.Keyed()))
		callThrough(outer, request(t.Context(), "POST", "https://a.test/payouts", "x")).want(t, policy.Succeeded, 1)
	})
}

func TestARedirectThatPartsAWriteFromItsLookupSpoilsOnlyNotFound(t *testing.T) {
	for name, c := range map[string]struct {
		redirected []string // the methods that a.test sends on to b.test
		replicated bool
		want       policy.Outcome
	}{
		"the write":             {[]string{"POST"}, false, policy.Unknown},
		"the lookup":            {[]string{"GET"}, false, policy.Unknown},
		"both":                  {[]string{"POST", "GET"}, false, policy.Succeeded},
		"the lookup, to a copy": {[]string{"GET"}, true, policy.Succeeded},
	} {
		synctest.Test(t, func(t *testing.T) {
			var chargedAt []string
			client := &http.Client{Transport: over(baseFunc(func(req *http.Request) (*http.Response, error) {
				switch {
				case req.URL.Host == "a.test" && slices.Contains(c.redirected, req.Method):
					return reply(http.StatusTemporaryRedirect, "Location", "https://b.test/charges"), nil
				case req.Method == http.MethodPost:
					chargedAt = append(chargedAt, req.URL.Host)
					return reply(http.StatusGatewayTimeout), nil
				case c.replicated || slices.Contains(chargedAt, req.URL.Host):
					return reply(http.StatusOK), nil
				}
				return reply(http.StatusNotFound), nil
			}), policy.Unkeyed())}
			do := func(ctx context.Context, method, body string) policy.Report {
				resp, err := client.Do(request(ctx, method, "https://a.test/charges", body))
				if err == nil {
					resp.Body.Close()
				}
				return transport.ReportOf(resp, err)
			}
			_, err := policy.Do(t.Context(), settlingIn(time.Second), func(ctx context.Context) (int, error) { return 0, do(ctx, "POST", "x").Err() },
				policy.Lookup(func(ctx context.Context) (policy.Finding, int, error) {
					return map[int]policy.Finding{http.StatusOK: policy.Applied, http.StatusNotFound: policy.NotFound}[do(ctx, "GET", "").Status], 0, nil
				}))
			if policy.OutcomeOf(err) != c.want || len(chargedAt) != 1 {
				t.Errorf("%s: charged at %q, and got %v, want %v", name, chargedAt, err, c.want)
			}
		})
	}
}
