package wire_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func layer(do func(next http.RoundTripper, req *http.Request) (*http.Response, error)) transport.Layer {
	return func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(req *http.Request) (*http.Response, error) { return do(next, req) })
	}
}

// inEachPlace runs test with a user's layers in each place that they can go.
func inEachPlace(t *testing.T, test func(t *testing.T, build builder)) {
	places := map[string]builder{
		"call layer": func(base http.RoundTripper, p policy.Policy, layers ...transport.Layer) *http.Client {
			return clientOver(base, p, transport.WithCallLayers(layers...))
		},
		"attempt layer": func(base http.RoundTripper, p policy.Policy, layers ...transport.Layer) *http.Client {
			return clientOver(base, p, transport.WithAttemptLayers(layers...))
		},
		"Chain": func(base http.RoundTripper, p policy.Policy, layers ...transport.Layer) *http.Client {
			ours := []transport.Layer{transport.Key(p), transport.Retry(p)}
			return &http.Client{Transport: transport.Chain(base, append(ours, layers...)...)}
		},
	}
	for name, build := range places {
		t.Run(name, func(t *testing.T) { test(t, build) })
	}
}

type builder func(http.RoundTripper, policy.Policy, ...transport.Layer) *http.Client

// again returns a copy of req with a fresh body.
func again(req *http.Request) *http.Request {
	copied := req.Clone(req.Context())
	copied.Body = io.NopCloser(strings.NewReader(payload))
	return copied
}

func overridden(req *http.Request) *http.Request {
	copied := again(req)
	copied.Header.Set("X-Http-Method-Override", req.Method)
	copied.Method = http.MethodPost
	return copied
}

func patch(ctx context.Context, url string) *http.Request {
	return request(ctx, http.MethodPatch, url, strings.NewReader(payload))
}

func discard(resp *http.Response, err error) {
	if err == nil {
		resp.Body.Close()
	}
}

var (
	overrideMethod = layer(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		return next.RoundTrip(overridden(req))
	})
	dropContext = layer(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		return next.RoundTrip(req.WithContext(context.Background()))
	})
	sendTwice = layer(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		discard(next.RoundTrip(req))
		return next.RoundTrip(again(req))
	})
)

func TestOperationStopsARepeatThroughALayerThatDisguisesTheWrite(t *testing.T) {
	for name, disguise := range map[string]transport.Layer{"another method": overrideMethod, "another context": dropContext} {
		t.Run(name, func(t *testing.T) {
			inEachPlace(t, func(t *testing.T, build builder) {
				api := forgetful(t, transporttest.ApplyThenStatus(502))
				client := build(closing(t, api.Base()), unkeyed(), disguise)
				ctx, op := policy.Begin(t.Context(), "")
				call(client, patch(ctx, api.URL))
				end := call(client, patch(ctx, api.URL))
				wantTruth(t, op.Report(end.err).Outcome, api.Applied())

				ctx, _ = policy.Resume(t.Context(), "sent-before")
				before := len(api.Arrivals())
				call(client, patch(ctx, api.URL))
				wantCount(t, "arrivals of a resumed write", len(api.Arrivals())-before, 0)
			})
		})
	}
}

func TestWriteThatIsRewrittenBeforeItHasAKeyKeepsItsOperation(t *testing.T) {
	rewrite := layer(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.URL.Path = "/v2"
		return next.RoundTrip(req)
	})
	api := transporttest.NewServer(t)
	client := &http.Client{Transport: transport.Chain(closing(t, api.Base()), rewrite, transport.Key(keyed()), transport.Retry(keyed()))}
	for range 2 {
		ctx, _ := policy.Resume(t.Context(), "order-9")
		call(client, request(ctx, http.MethodPost, api.URL, nil)).want(t, policy.Succeeded, 1)
	}
	wantCount(t, "applied", api.Applied(), 1)
}

func TestRepeatAboveAMethodOverrideIsRefused(t *testing.T) {
	inEachPlace(t, func(t *testing.T, build builder) {
		api := forgetful(t, transporttest.ApplyThenStatus(502))
		end := call(build(closing(t, api.Base()), unkeyed(), sendTwice, overrideMethod), patch(t.Context(), api.URL))
		wantTruth(t, end.Outcome, api.Applied())
	})
}

func TestFallbackToAnotherMethodKeepsItsDoubt(t *testing.T) {
	fallBack := layer(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		discard(next.RoundTrip(req))
		return next.RoundTrip(overridden(req))
	})
	for _, second := range []transporttest.Fault{transporttest.ApplyThenStatus(502), transporttest.Succeed} {
		t.Run(second.String(), func(t *testing.T) {
			inEachPlace(t, func(t *testing.T, build builder) {
				api := forgetful(t, transporttest.Refuse(405), second)
				end := call(build(closing(t, api.Base()), unkeyed(), fallBack), patch(t.Context(), api.URL))
				wantTruth(t, end.Outcome, api.Applied())
			})
		})
	}
}

// JSON-RPC, GraphQL and AWS use one path for everything, tokens included.
func TestTokenFetchOnTheSamePathIsNotTakenForTheWrite(t *testing.T) {
	contexts := map[string]func(context.Context) context.Context{
		"undeclared": func(ctx context.Context) context.Context { return ctx },
		"AsRead":     transport.AsRead,
		"Begin":      func(ctx context.Context) context.Context { ctx, _ = policy.Begin(ctx, ""); return ctx },
	}
	for name, declare := range contexts {
		t.Run(name, func(t *testing.T) {
			inEachPlace(t, func(t *testing.T, build builder) {
				api, tokens := forgetful(t), forgetful(t)
				signIn := layer(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
					discard(next.RoundTrip(request(declare(req.Context()), http.MethodPost, tokens.URL+"/rpc", strings.NewReader("sign in"))))
					return next.RoundTrip(req)
				})
				end := call(build(closing(t, api.Base()), unkeyed(), signIn), post(t.Context(), api.URL+"/rpc"))
				wantTruth(t, end.Outcome, api.Applied())
				wantCount(t, "applied", api.Applied(), 1)
			})
		})
	}
}

// A hedging layer's second request can be scheduled after the first has won.
func TestRepeatThatStartsAfterTheCallHasReturnedIsRefused(t *testing.T) {
	for _, first := range []transporttest.Fault{transporttest.Succeed, transporttest.Refuse(400)} {
		t.Run(first.String(), func(t *testing.T) {
			inEachPlace(t, func(t *testing.T, build builder) {
				var straggler func()
				hedge := layer(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
					straggler = func() { discard(next.RoundTrip(again(req))) }
					return next.RoundTrip(req)
				})
				api := forgetful(t, first)
				resp, err := build(closing(t, api.Base()), unkeyed(), hedge).Do(post(t.Context(), api.URL))
				straggler()
				discard(resp, err)
				wantTruth(t, transport.ReportOf(resp, err).Outcome, api.Applied())
			})
		})
	}
}

func TestLayerMayReturnTheAnswerFromBeforeItsRefusedRepeat(t *testing.T) {
	keepFirst := layer(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err == nil && resp.StatusCode == http.StatusCreated {
			discard(next.RoundTrip(again(req)))
		}
		return resp, err
	})
	inEachPlace(t, func(t *testing.T, build builder) {
		api := forgetful(t, transporttest.Refuse(429))
		end := call(build(closing(t, api.Base()), unkeyed(), keepFirst), post(t.Context(), api.URL))
		end.want(t, policy.Succeeded, 2)
		if end.Status != http.StatusCreated || end.body != `{"id":1}` {
			t.Errorf("the caller got %d %q, want the receipt", end.Status, end.body)
		}
	})
}

func TestLayerMayAnswerInPlaceOfAnOpenBreaker(t *testing.T) {
	fallBack := layer(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err != nil && transport.ReportOf(resp, err).Reason == policy.ReasonBreaker {
			return &http.Response{StatusCode: http.StatusServiceUnavailable, Body: io.NopCloser(strings.NewReader("later"))}, nil
		}
		return resp, err
	})
	p := unkeyed()
	p.Breaker = policy.Breaker{Failures: 1, FailingFor: 1, OpenFor: policy.Forever / 4}
	p.Retry.MaxAttempts = 5
	chain := transport.Chain(closing(t, &http.Transport{}), transport.Retry(p), fallBack, transport.Breaker(p))
	end := call(&http.Client{Transport: chain}, post(t.Context(), "http://"+deadAddress(t)))
	if end.Outcome != policy.Transient || end.err != nil || end.body != "later" {
		t.Errorf("got %v, body %q and error %v, want transient and the layer's answer", end.Outcome, end.body, end.err)
	}
}

func TestOperationHearsOfARedirectWhoseReportWasLost(t *testing.T) {
	var applied atomic.Int32
	api := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/old" {
			http.Redirect(w, r, "/new", http.StatusTemporaryRedirect)
			return
		}
		applied.Add(1)
	})
	chain := clientOver(api.Client().Transport, keyed()).Transport
	above := roundTripFunc(func(req *http.Request) (*http.Response, error) {
		resp, err := chain.RoundTrip(req)
		if err == nil {
			resp.Request = req
		}
		return resp, err
	})
	ctx, op := policy.Begin(t.Context(), "order-9")
	req := post(ctx, api.URL+"/old")
	req.Header.Set("Idempotency-Key", op.Key())
	end := call(&http.Client{Transport: above}, req)
	wantTruth(t, op.Report(end.err).Outcome, int(applied.Load()))
}

// Two hosts need not share keys, so what counts is where the doubt arose, not
// where the write has been.
func TestWriteInDoubtIsNotRedirectedToAHostThatOnlyRefusedIt(t *testing.T) {
	other := transporttest.NewServer(t, transporttest.Refuse(400))
	var arrivals, applied atomic.Int32
	api := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if arrivals.Add(1) == 2 {
			applied.Add(1)
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		http.Redirect(w, r, other.URL, http.StatusTemporaryRedirect)
	})
	client := clientOver(closing(t, &http.Transport{}), keyed())
	ctx, op := policy.Begin(t.Context(), "")
	call(client, post(ctx, api.URL))
	end := call(client, post(ctx, api.URL))
	wantTruth(t, op.Report(end.err).Outcome, int(applied.Load())+other.Applied())
}
