package transport_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestAnEndpointFollowsThePortOfEachCall(t *testing.T) {
	var got string
	rt := over(baseFunc(func(req *http.Request) (*http.Response, error) {
		got = req.URL.Scheme + "://" + req.URL.Host
		return reply(http.StatusOK), nil
	}), policy.Keyed(),
		transport.WithEndpoints("pay.test", policy.Endpoint{Host: "any.test"}),
		transport.WithEndpoints("pay.test:443", policy.Endpoint{Host: "secure.test"}))
	for range 2 {
		for _, pair := range []string{
			"http://pay.test http://any.test",
			"https://pay.test https://secure.test",
			"http://pay.test:81 http://any.test:81",
			"http://pay.test:82 http://any.test:82",
		} {
			called, want := strings.Fields(pair)[0], strings.Fields(pair)[1]
			callThrough(rt, request(t.Context(), "POST", called, "amount=5")).want(t, policy.Succeeded, 1)
			if got != want {
				t.Errorf("%s went to %s, want %s", called, got, want)
			}
		}
	}
}

func TestAnEndpointsKeyStoreFollowsTheHostHeaderOfEachCall(t *testing.T) {
	p, sends := policy.Keyed(), 0
	p.Retry.MaxAttempts = 1
	rt := over(baseFunc(func(*http.Request) (*http.Response, error) {
		sends++
		return reply(http.StatusBadGateway), nil
	}), p, transport.WithEndpoints("pay.test", policy.Endpoint{Host: "eu1.test", KeyStore: "eu"}))
	ctx, _ := policy.Begin(t.Context(), "")
	for _, site := range []string{"a.test", "b.test", "a.test"} {
		req := request(ctx, "POST", "http://pay.test/charges", "amount=5")
		req.Host = site
		callThrough(rt, req)
	}
	if sends != 2 {
		t.Errorf("a write in doubt at a.test was sent %d times, want twice, and never to b.test", sends)
	}
}
