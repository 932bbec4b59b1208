package transport_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// refShop keeps a ledger by reference, which is in the Reference header or else the body.
type refShop struct {
	ledger map[string]int
	down   bool // reads fail
}

func (s *refShop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Method == http.MethodPost:
		if s.ledger[refOf(r)]++; s.ledger["shop1-order-9"] == 1 {
			w.WriteHeader(http.StatusGatewayTimeout)
		}
	case s.down:
		w.WriteHeader(http.StatusServiceUnavailable)
	case s.ledger[r.URL.Query().Get("ref")] == 0:
		w.WriteHeader(http.StatusNotFound)
	}
}

func refOf(r *http.Request) string {
	if ref := r.Header.Get("Reference"); ref != "" {
		return ref
	}
	b, _ := io.ReadAll(r.Body)
	return string(b)
}

func onPost(change func(*http.Request) *http.Request) transport.Layer {
	return func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.Method == http.MethodPost {
				req = change(req)
			}
			return next.RoundTrip(req)
		})
	}
}

func stampBody(getBody bool) transport.Layer {
	return onPost(func(req *http.Request) *http.Request {
		b, _ := io.ReadAll(req.Body)
		req.Body.Close()
		req, body := req.Clone(req.Context()), "shop1-"+string(b)
		req.Body, req.ContentLength, req.GetBody = io.NopCloser(strings.NewReader(body)), int64(len(body)), nil
		if getBody {
			req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(body)), nil }
		}
		return req
	})
}

func stampHeader(clone bool) transport.Layer {
	return onPost(func(req *http.Request) *http.Request {
		if clone {
			req = req.Clone(req.Context())
		}
		req.Header.Set("Reference", "shop1-order-9")
		return req
	})
}

// chargeShop charges once, or with a second delivery after one whose lookup failed.
func chargeShop(t *testing.T, restore, header bool, build func(base http.RoundTripper, lookup transport.Option) http.RoundTripper) {
	s := &refShop{ledger: map[string]int{}, down: restore}
	var rt http.RoundTripper
	var asked []string
	rt = build(served(s), transport.WithLookup("", func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
		ref := refOf(write)
		asked = append(asked, ref)
		if ref == "" { // the body could not be read
			return policy.Undecided, nil, nil
		}
		return byStatus(callThrough(rt, request(ctx, "GET", "http://a.test/charges?ref="+ref, "")).Status), reply(200), nil
	}))
	var job ticketedJob
	charge := func(ctx context.Context) ended {
		req := request(ctx, "POST", "http://a.test/charges", "order-9")
		if header {
			req.Header.Set("Reference", "order-9")
		}
		return callThrough(rt, req)
	}
	var got ended
	if restore {
		charge(job.deliver(t))
		s.down = false
		got = charge(job.deliver(t))
	} else {
		got = charge(t.Context())
	}
	if s.ledger["shop1-order-9"] != 1 || got.Outcome == policy.Transient || got.Outcome == policy.Permanent {
		t.Errorf("%v, ledger %v, asked %q", got.Outcome, s.ledger, asked)
	}
}

func TestALookupGetsTheBodyThatWasSent(t *testing.T) {
	for name, layer := range map[string]transport.Option{
		"attempt": transport.WithAttemptLayers(stampBody(true)), "attempt,noGetBody": transport.WithAttemptLayers(stampBody(false)),
		"call": transport.WithCallLayers(stampBody(true)), "call,noGetBody": transport.WithCallLayers(stampBody(false)),
	} {
		for how, restore := range map[string]bool{"oneCall": false, "Restore": true} {
			namedBubble(t, name+","+how, func(t *testing.T) {
				chargeShop(t, restore, false, func(base http.RoundTripper, lookup transport.Option) http.RoundTripper {
					return over(base, quickToSettle(false), layer, lookup)
				})
			})
		}
	}
}

func TestALookupIsNotMisledByARewriteInAStackedChain(t *testing.T) {
	p := quickToSettle(false)
	for name, build := range map[string]func(http.RoundTripper, transport.Option) http.RoundTripper{
		"innerAttemptLayer": func(base http.RoundTripper, lookup transport.Option) http.RoundTripper {
			return over(over(base, p, transport.WithAttemptLayers(stampHeader(true))), p, lookup)
		},
		"innerCallLayer": func(base http.RoundTripper, lookup transport.Option) http.RoundTripper {
			return over(over(base, p, transport.WithCallLayers(stampHeader(true))), p, lookup)
		},
		"between": func(base http.RoundTripper, lookup transport.Option) http.RoundTripper {
			return over(stampHeader(true)(over(base, p)), p, lookup)
		},
	} {
		for how, restore := range map[string]bool{"oneCall": false, "Restore": true} {
			namedBubble(t, name+","+how, func(t *testing.T) { chargeShop(t, restore, true, build) })
		}
	}
}

func TestALookupIsNotMisledByALayerThatDoesNotClone(t *testing.T) {
	for name, layer := range map[string]transport.Option{"attempt": transport.WithAttemptLayers(stampHeader(false)), "call": transport.WithCallLayers(stampHeader(false))} {
		namedBubble(t, name, func(t *testing.T) {
			chargeShop(t, true, true, func(base http.RoundTripper, lookup transport.Option) http.RoundTripper {
				return over(base, quickToSettle(false), layer, lookup)
			})
		})
	}
}

func eachLayerKind(t *testing.T, l transport.Layer, restores ...bool) {
	for name, layer := range map[string]transport.Option{"attempt": transport.WithAttemptLayers(l), "call": transport.WithCallLayers(l)} {
		for _, restore := range restores {
			namedBubble(t, name+map[bool]string{true: ",Restore"}[restore], func(t *testing.T) {
				chargeShop(t, restore, false, func(base http.RoundTripper, lookup transport.Option) http.RoundTripper {
					return over(base, quickToSettle(false), layer, lookup)
				})
			})
		}
	}
}

// The layer replaces Body and ContentLength, and forgets GetBody.
func TestALookupIsNotMisledByAStaleGetBody(t *testing.T) {
	eachLayerKind(t, onPost(func(req *http.Request) *http.Request {
		b, _ := io.ReadAll(req.Body)
		req.Body.Close()
		req, body := req.Clone(req.Context()), "shop1-"+string(b)
		req.Body, req.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
		return req
	}), false, true)
}

// The caller streams, and the layer wraps the stream. It clears GetBody, as the manual says.
func TestALookupIsNotMisledByARewrittenStream(t *testing.T) {
	namedBubble(t, "", func(t *testing.T) {
		s := &refShop{ledger: map[string]int{}}
		var rt http.RoundTripper
		var asked []string
		rt = over(served(s), quickToSettle(false), transport.WithAttemptLayers(onPost(func(req *http.Request) *http.Request {
			req = req.Clone(req.Context())
			req.Body, req.GetBody = io.NopCloser(io.MultiReader(strings.NewReader("shop1-"), req.Body)), nil
			return req
		})), transport.WithLookup("", func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
			ref := refOf(write)
			if asked = append(asked, ref); ref == "" {
				return policy.Undecided, nil, nil
			}
			return byStatus(callThrough(rt, request(ctx, "GET", "http://a.test/charges?ref="+ref, "")).Status), reply(200), nil
		}))
		got := callThrough(rt, requestFrom(t.Context(), "POST", "http://a.test/charges", io.MultiReader(strings.NewReader("order-9"))))
		if s.ledger["shop1-order-9"] != 1 || got.Outcome == policy.Transient {
			t.Errorf("%v, ledger %v, asked %q", got.Outcome, s.ledger, asked)
		}
	})
}

// The caller sends no body, and a layer gives the write a streamed one.
func TestALookupCopesWithABodyThatALayerAdds(t *testing.T) {
	namedBubble(t, "", func(t *testing.T) {
		s := &refShop{ledger: map[string]int{}}
		rt := over(served(s), quickToSettle(false), transport.WithAttemptLayers(onPost(func(req *http.Request) *http.Request {
			req = req.Clone(req.Context())
			req.Body, req.GetBody = io.NopCloser(io.MultiReader(strings.NewReader("shop1-order-9"))), nil
			return req
		})), transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
			return policy.Undecided, nil, nil
		}))
		defer func() {
			if p := recover(); p != nil {
				t.Errorf("panic: %v, ledger %v", p, s.ledger)
			}
		}()
		callThrough(rt, request(t.Context(), "POST", "http://a.test/charges", ""))
	})
}
