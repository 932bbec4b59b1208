package transport_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// onlyPostsBehindEdge is a route that trusts the proxy, and that no read matches.
func onlyPostsBehindEdge(p policy.Policy) transport.Option {
	p.Proxy.Name = "edge"
	return transport.WithRoutes(policy.Route{Name: "payments", Host: "a.test", Method: http.MethodPost, Policy: p})
}

func errorPage(status int) *http.Response {
	return reply(status, "Proxy-Status", "edge; error=destination_unavailable")
}

func TestAProxysErrorPageIsNoAnswerToALookupOutsideTheWritesRoute(t *testing.T) {
	for _, asker := range askers {
		for status, applied := range map[int]int{http.StatusNotFound: 1, http.StatusOK: 0} {
			namedBubble(t, fmt.Sprint(asker, ",", status), func(t *testing.T) {
				p, sends := quickToSettle(false), 0
				if strings.HasSuffix(asker, "Resume") {
					sends = 1
				}
				base := baseFunc(func(req *http.Request) (*http.Response, error) {
					if req.Method == http.MethodGet {
						return errorPage(status), nil
					} else if sends++; sends == 1 {
						return reply(http.StatusBadGateway), nil
					}
					return reply(http.StatusCreated), nil
				})
				got := chargeAndAsk(t, asker, over(base, p, onlyPostsBehindEdge(p)), p, hastyLookupAt("a.test"))
				if sends != 1 || got == "<nil>" {
					t.Errorf("%d charges, and got %s", applied+sends-1, got)
				}
			})
		}
	}
}

func TestAProxysErrorPageIsNoAnswerToAPollOutsideTheWritesRoute(t *testing.T) {
	namedBubble(t, "the page has status 200", func(t *testing.T) {
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.Method == http.MethodGet {
				return errorPage(http.StatusOK), nil
			}
			return reply(http.StatusAccepted, "Location", "/jobs/1"), nil
		})
		rt := over(base, policy.Unkeyed(), onlyPostsBehindEdge(following(policy.Unkeyed())))
		callThrough(rt, request(t.Context(), http.MethodPost, "http://a.test/charges", "x")).want(t, policy.Unknown, 1)
	})
}

func TestAGatewayThatIsNotTrustedMayAnswerALookup(t *testing.T) {
	for _, status := range []string{
		"edge",
		"edge; error=proxy_internal_response",
		"edge; error=destination_unavailable; received-status=200",
	} {
		namedBubble(t, status, func(t *testing.T) {
			base := baseFunc(func(req *http.Request) (*http.Response, error) {
				if req.Method == http.MethodGet {
					return reply(http.StatusOK, "Proxy-Status", status), nil
				}
				return reply(http.StatusBadGateway), nil
			})
			var rt http.RoundTripper
			rt = over(base, quickToSettle(false), transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
				return hastyLookupAt("a.test")(ctx, rt), reply(http.StatusOK), nil
			}))
			callThrough(rt, request(t.Context(), http.MethodPost, "http://a.test/charges", "x")).want(t, policy.Succeeded, 1)
		})
	}
}

func TestARedirectToAProxysErrorPageIsNoAnswer(t *testing.T) {
	for name, write := range map[string]int{"to a lookup": http.StatusBadGateway, "to a poll": http.StatusAccepted} {
		namedBubble(t, name, func(t *testing.T) {
			base := baseFunc(func(req *http.Request) (*http.Response, error) {
				switch {
				case req.Method == http.MethodPost:
					return reply(write, "Location", "/jobs/1"), nil
				case req.URL.Path == "/maintenance.txt":
					return reply(http.StatusOK), nil
				}
				away := errorPage(http.StatusSeeOther)
				away.Header.Set("Location", "/maintenance.txt")
				return away, nil
			})
			p := following(quickToSettle(false))
			p.Proxy.Name = "edge"
			var rt http.RoundTripper
			rt = over(base, p, transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
				if exchangeWith(&http.Client{Transport: rt}, request(ctx, http.MethodGet, apiURL, "")).Outcome == policy.Succeeded {
					return policy.Applied, reply(http.StatusOK), nil
				}
				return policy.Undecided, nil, nil
			}))
			callThrough(rt, request(t.Context(), http.MethodPost, apiURL, "x")).want(t, policy.Unknown, 1)
		})
	}
}

func TestATrustedProxyMayRedirectAPollToItsResult(t *testing.T) {
	namedBubble(t, "the proxy has met no error", func(t *testing.T) {
		p := following(policy.Keyed())
		p.Proxy.Name = "edge"
		moved := jobAnswer{303, "", []string{"Location", "/charges/1", "Proxy-Status", "edge; error=proxy_internal_response"}}
		rt := over(&jobServer{answers: []jobAnswer{atLocation, moved, {200, "receipt", nil}}}, p)
		callThrough(rt, request(t.Context(), http.MethodPost, apiURL, "x")).want(t, policy.Succeeded, 1)
	})
}
