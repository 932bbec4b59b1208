package transport_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestAnOutageIsNotMultipliedHoweverALookupReportsIt(t *testing.T) {
	const calls = 1000
	for name, c := range map[string]struct {
		finding      policy.Finding
		withResponse bool
		paths        []string
	}{
		"it returns the response":       {policy.Undecided, true, []string{"charges"}},
		"it closes the response itself": {policy.Undecided, false, []string{"charges"}},
		"it overlooks the status":       {policy.NotFound, true, []string{"charges"}},
		"it cannot find every write":    {policy.Undecided, true, []string{"charges", "refunds"}},
	} {
		namedBubble(t, name, func(t *testing.T) {
			p := policy.Policy{Breaker: policy.Breaker{Disabled: true}, Timeout: policy.Timeouts{Settle: time.Second}}
			base, client := answering(reply(503)), &http.Client{}
			lookup := func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
				if write.URL.Path != "/charges" {
					return policy.Undecided, nil, nil
				}
				resp, err := client.Do(request(ctx, http.MethodGet, apiURL, ""))
				if err != nil || c.withResponse {
					return c.finding, resp, err
				}
				return c.finding, nil, resp.Body.Close()
			}
			client.Transport = over(base, p, transport.WithLookup("", lookup))

			for n := range calls {
				url := fmt.Sprint("http://api.test/", c.paths[n%len(c.paths)])
				exchangeWith(client, request(t.Context(), http.MethodPost, url, "order 9")).want(t, policy.Unknown, 1)
			}

			if reads := base.sent() - calls; reads == 0 || reads > 200 {
				t.Errorf("%d reads, want no more than the budget and the questions' credit, 200", reads)
			}
		})
	}
}

func TestALookupThatReadsByOtherMeansCostsNothingWhileItIsUndecided(t *testing.T) {
	namedBubble(t, "pending", func(t *testing.T) {
		asked := 0
		lookup := func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
			if asked++; asked%3 != 0 {
				return policy.Undecided, nil, nil
			}
			return policy.Applied, reply(200), nil
		}
		rt := over(answering(reply(502)), policy.Policy{Breaker: policy.Breaker{Disabled: true}}, transport.WithLookup("", lookup))
		for range 300 {
			callThrough(rt, request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, policy.Succeeded, 1)
		}
		wantTokensLeft(t, rt, 100)
	})
}
