package transport_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// unlessNotFound is a hasty lookup, which takes any answer but a 404 for the charge.
func unlessNotFound(rt *http.RoundTripper) transport.Option {
	return transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
		resp, err := (&http.Client{Transport: *rt}).Do(request(ctx, http.MethodGet, apiURL+"/9", ""))
		if err == nil && resp.StatusCode == http.StatusNotFound {
			return policy.NotFound, resp, nil
		}
		return policy.Applied, resp, err
	})
}

func jsonAnswer(body string) jobAnswer {
	return jobAnswer{200, body, []string{"Content-Type", "application/json"}}
}

func TestAFailedReadIsNoRecordOfAWrite(t *testing.T) {
	for name, c := range map[string]struct {
		read   jobAnswer
		format policy.ErrorFormat
		want   policy.Outcome
	}{
		"an outage":               {jobAnswer{status: 503}, "", policy.Unknown},
		"a rate limit":            {jobAnswer{status: 429}, "", policy.Unknown},
		"an expired token":        {jobAnswer{status: 401}, "", policy.Unknown},
		"no right to read":        {jobAnswer{status: 403}, "", policy.Unknown},
		"a proxy's error page":    {jobAnswer{400, "", []string{"Proxy-Status", "edge; error=dns_error"}}, "", policy.Unknown},
		"a fault under a 200":     {jsonAnswer(`{"ok":false,"error":"internal_error"}`), "slack", policy.Unknown},
		"a denial under a 200":    {jsonAnswer(`{"ok":false,"error":"missing_scope"}`), "slack", policy.Unknown},
		"the charge":              {jobAnswer{status: 200}, "", policy.Succeeded},
		"the charge from a cache": {jobAnswer{200, "", []string{"Age", "3"}}, "", policy.Succeeded},
		"the charge, less a field": {
			jsonAnswer(`{"data":{"charge":{"id":9,"fee":null}},"errors":[{"path":["charge","fee"],"extensions":{"code":"INTERNAL_SERVER_ERROR"}}]}`),
			"graphql", policy.Succeeded,
		},
	} {
		namedBubble(t, name, func(t *testing.T) {
			p := settlingIn(time.Second)
			p.Answers.Errors = c.format
			var rt http.RoundTripper
			rt = over(&jobServer{answers: []jobAnswer{{status: 504}, c.read}}, p, unlessNotFound(&rt))

			e := callThrough(rt, request(t.Context(), http.MethodPost, apiURL, "order 9"))

			e.want(t, c.want, 1)
		})
	}
}

func TestALookupThatTookAnOutageForTheChargeIsAskedAgain(t *testing.T) {
	namedBubble(t, "", func(t *testing.T) {
		charges, recovers := 0, time.Now().Add(time.Second)
		p := settlingIn(time.Second)
		p.Retry.Backoff = policy.Fixed(300 * time.Millisecond)
		var rt http.RoundTripper
		rt = over(baseFunc(func(req *http.Request) (*http.Response, error) {
			switch {
			case time.Now().Before(recovers):
				return reply(http.StatusServiceUnavailable), nil
			case req.Method == http.MethodPost:
				charges++
			case charges == 0:
				return reply(http.StatusNotFound), nil
			}
			return reply(http.StatusOK), nil
		}), p, unlessNotFound(&rt))

		callThrough(rt, request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, policy.Succeeded, 2)

		if charges != 1 {
			t.Errorf("%d charges, want 1", charges)
		}
	})
}

func TestALookupMayFindTheWriteElsewhereAfterItsReadHasFailed(t *testing.T) {
	namedBubble(t, "", func(t *testing.T) {
		var rt http.RoundTripper
		rt = over(&jobServer{answers: []jobAnswer{{status: 503}}}, policy.Unkeyed(),
			transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
				callThrough(rt, request(ctx, http.MethodGet, apiURL+"/9", ""))
				return policy.Applied, &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("from a webhook"))}, nil
			}))
		callThrough(rt, request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, policy.Succeeded, 1)
	})
}

func TestAClassifierForWritesDoesNotHideTheRecordFromALookup(t *testing.T) {
	namedBubble(t, "", func(t *testing.T) {
		only201 := transport.WithClassifier(func(resp *http.Response, verdict policy.Outcome) policy.Outcome {
			if resp.StatusCode == http.StatusOK {
				return policy.Unknown
			}
			return verdict
		})
		var rt http.RoundTripper
		rt = over(&jobServer{answers: []jobAnswer{{status: 504}, {status: 200}}}, policy.Unkeyed(), only201, unlessNotFound(&rt))
		callThrough(rt, request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, policy.Succeeded, 1)
	})
}
