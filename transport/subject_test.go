package transport_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

type fixedToken struct{}

func (fixedToken) Valid() bool                     { return true }
func (fixedToken) SetAuthHeader(req *http.Request) { req.Header.Set("Authorization", "Bearer t") }

func withFixedToken(downstream string) transport.Option {
	return transport.WithToken(downstream, func(context.Context) (fixedToken, error) { return fixedToken{}, nil })
}

func TestAReadBuiltFromTheWritesURLGoesTheWayOfTheWrite(t *testing.T) {
	for name, c := range map[string]struct {
		keepHost, dropsContext bool
		ownHost                string
		outcome                policy.Outcome
	}{
		"to an endpoint":             {outcome: policy.Succeeded},
		"under KeepHost":             {keepHost: true, outcome: policy.Succeeded},
		"with a Host of its own":     {ownHost: "shop.test", outcome: policy.Succeeded},
		"without its context":        {dropsContext: true, outcome: policy.Unknown},
		"without it, under KeepHost": {keepHost: true, dropsContext: true, outcome: policy.Unknown},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var posted *http.Request
				base := baseFunc(func(req *http.Request) (*http.Response, error) {
					if req.Method == http.MethodPost {
						posted = req
						return reply(http.StatusBadGateway), nil
					} else if req.URL.Host != posted.URL.Host || req.Host != posted.Host || req.Header.Get("Authorization") == "" {
						return reply(http.StatusNotFound), nil
					}
					return reply(http.StatusOK), nil
				})
				var rt *transport.Transport
				lookup := transport.WithLookup("pay", func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
					if c.dropsContext {
						ctx = context.Background()
					}
					return findingOf(callThrough(rt, request(ctx, http.MethodGet, write.URL.JoinPath("9").String(), ""))), nil, nil
				})
				eu, us := eu1, preferred(us1)
				eu.KeepHost, us.KeepHost = c.keepHost, c.keepHost
				rt = over(base, policy.Unkeyed(), payAt(eu, us), lookup, withFixedToken("pay"),
					transport.WithRoutes(policy.Route{Name: "pay", Host: "pay.test", Policy: settlingIn(time.Second)}))
				req := request(t.Context(), http.MethodPost, payURL, "amount=5")
				req.Host = c.ownHost
				callThrough(rt, req).want(t, c.outcome, 1)
			})
		})
	}
}

func TestQuestionsAboutARedirectedWriteCarryNoToken(t *testing.T) {
	for name, status := range map[string]int{"a poll": http.StatusAccepted, "a lookup": http.StatusBadGateway} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				base := baseFunc(func(req *http.Request) (*http.Response, error) {
					switch {
					case req.URL.Host == "api.test":
						return reply(http.StatusTemporaryRedirect, "Location", "http://uploads.test/charges"), nil
					case req.Header.Get("Authorization") != "":
						t.Errorf("%s %s has the token", req.Method, req.URL)
					case req.Method == http.MethodPost:
						return reply(status, "Location", "/jobs/1"), nil
					}
					return reply(http.StatusOK), nil
				})
				var rt *transport.Transport
				rt = over(base, following(policy.Unkeyed()), withFixedToken(""), lookingUpBy(func(ctx context.Context, write *http.Request) policy.Finding {
					return findingOf(callThrough(rt, request(ctx, http.MethodGet, write.URL.String(), "")))
				}))
				callThrough(rt, request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, policy.Succeeded, 2)
			})
		})
	}
}

func TestAJobIsPolledAtTheEndpointThatHasIt(t *testing.T) {
	for name, c := range map[string]struct {
		location string
		keepHost bool
		polledAt string
	}{
		"it names itself":                {"http://eu1.pay.test/jobs/7", false, eu1.Host},
		"it names a path":                {"/jobs/7", false, eu1.Host},
		"it names the Host that it got":  {"http://pay.test/jobs/7", true, eu1.Host},
		"it names the host of all of us": {"http://pay.test/jobs/7", false, eu2.Host},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				one, sibling := eu1, eu2
				one.KeepHost = c.keepHost
				var rt *transport.Transport
				base := baseFunc(func(req *http.Request) (*http.Response, error) {
					if req.Method == http.MethodPost {
						one.Standby, sibling.Standby = true, false
						return reply(http.StatusAccepted, "Operation-Location", c.location), rt.SetEndpoints("pay.test", one, sibling)
					} else if req.URL.Host != c.polledAt {
						t.Errorf("polled at %s, want %s", req.URL.Host, c.polledAt)
					}
					return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(`{"status":"Failed"}`))}, nil
				})
				rt = over(base, following(policy.Keyed()), payAt(one, sibling))
				chargeThrough(t.Context(), rt).want(t, policy.Permanent, 1)
			})
		})
	}
}
