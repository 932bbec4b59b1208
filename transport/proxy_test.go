package transport_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/saferetry/saferetry/policy"
)

func TestATrustedProxyProvesThatAnAttemptWasNotForwarded(t *testing.T) {
	const reset = "upstream connect error or disconnect/reset before headers. "
	edge, envoy, cloudflare := policy.Proxy{Name: "edge"}, policy.Proxy{Envoy: true}, policy.Proxy{Cloudflare: true}
	status := func(value string) []string { return []string{"Proxy-Status", value} }
	overloaded, ray := []string{"X-Envoy-Overloaded", "true"}, []string{"Cf-Ray", "1"}
	for _, c := range []struct {
		trust  policy.Proxy
		status int
		header []string
		body   string
		proves bool
	}{
		{edge, 502, status("edge; error=connection_refused"), "", true},
		{edge, 504, status(`"edge";error="dns_timeout";details="a, b", cdn`), "", true},
		{edge, 502, status("edge; error=connection_terminated"), "", false},
		{edge, 504, status("edge; error=connection_read_timeout"), "", false},
		{edge, 502, status("edge; error=connection_refused; received-status=502"), "", false},
		{edge, 502, status("inner; error=connection_refused, edge"), "", false},
		{edge, 502, status("inner, edge; error=connection_refused"), "", false},
		{edge, 502, status(`edge; details="error=connection_refused"`), "", false},
		{edge, 502, status("edge; error=connection_refused;;"), "", false},
		{edge, 502, append(status("edge; error=connection_refused"), "Idempotent-Replayed", "true"), "", false},

		{envoy, 503, overloaded, "", true},
		{envoy, 503, nil, "no healthy upstream", true},
		{envoy, 503, overloaded, reset + "reset reason: overflow", true},
		{envoy, 503, nil, reset + "reset reason: remote connection failure, transport failure reason: delayed connect error: 111", true},
		{envoy, 503, nil, reset + "reset reason: connection timeout", true},
		{envoy, 503, nil, reset + "reset reason: connection termination", false},
		{envoy, 503, overloaded, reset + "retried and the latest reset reason: overflow", false},
		{envoy, 503, overloaded, reset[:20], false},
		{envoy, 503, []string{"X-Envoy-Upstream-Service-Time", "3"}, "no healthy upstream", false},
		{envoy, 503, []string{"X-Envoy-Attempt-Count", "2"}, "no healthy upstream", false},
		{envoy, 503, nil, `{"error":"no healthy upstream"}`, false},
		{envoy, 504, overloaded, "upstream request timeout", false},

		{cloudflare, 521, ray, "", true},
		{cloudflare, 526, []string{"Server", "cloudflare"}, "", true},
		{cloudflare, 521, nil, "", false},
		{cloudflare, 520, ray, "", false},
		{cloudflare, 522, ray, "", false},
		{cloudflare, 524, ray, "", false},
	} {
		base := baseFunc(func(*http.Request) (*http.Response, error) {
			resp := reply(c.status, c.header...)
			resp.Body = io.NopCloser(strings.NewReader(c.body))
			return resp, nil
		})
		for _, trust := range []policy.Proxy{c.trust, {}, {Name: "other", Envoy: !c.trust.Envoy, Cloudflare: !c.trust.Cloudflare}} {
			outcome, attempts := policy.Unknown, 1
			if c.proves && trust == c.trust {
				outcome, attempts = policy.Transient, 4
			}
			synctest.Test(t, func(t *testing.T) {
				e := callThrough(over(base, policy.Policy{Proxy: trust}), request(t.Context(), http.MethodPost, apiURL, "order 9"))
				if e.Outcome != outcome || e.Attempts != attempts || e.body != c.body {
					t.Errorf("trusting %+v, %+v gave %+v, want %v after %d", trust, c, e, outcome, attempts)
				}
			})
		}
	}
}

func TestAProxySpeaksOnlyForOneAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := answering(reply(502), reply(502, "Proxy-Status", "edge; error=connection_refused"))
		p := policy.Policy{Keyed: true, Proxy: policy.Proxy{Name: "edge"}}
		callThrough(over(base, p), request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, policy.Unknown, 4)
	})
}

func TestAProxysNameIsOnlyAName(t *testing.T) {
	for _, name := range []string{"edge; error=dns_error", `"edge"`, "edge, cdn", "edge "} {
		if err := (policy.Policy{Proxy: policy.Proxy{Name: name}}).Validate(); err == nil || !strings.Contains(err.Error(), "proxy.name") {
			t.Errorf("%q: got %v, want an error about proxy.name", name, err)
		}
	}
}

func TestTheErrorPageOfAnUnnamedProxyIsNoSuccess(t *testing.T) {
	page := func(status int) *http.Response {
		return reply(status, "Proxy-Status", "edge; error=destination_unavailable")
	}
	callThrough(over(answering(page(200)), policy.Unkeyed()), request(t.Context(), "POST", apiURL, "x")).want(t, policy.Unknown, 1)
	p := briefly(policy.Unkeyed())
	p.Retry.MaxAttempts = 2
	callThrough(over(answering(reply(502), page(404)), p), request(t.Context(), "DELETE", apiURL, "")).want(t, policy.Unknown, 2)
}
