package transport_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func allLayers(p policy.Policy) []transport.Layer {
	return []transport.Layer{
		transport.TotalTimeout(p), transport.Key(p), transport.Retry(p), transport.Hedge(p),
		transport.Breaker(p), transport.Bulkhead(p), transport.RateLimit(p), transport.AttemptTimeout(p),
	}
}

func byHand(base http.RoundTripper, layers ...transport.Layer) http.RoundTripper {
	for _, layer := range slices.Backward(layers) {
		base = layer(base)
	}
	return base
}

func cloning(next http.RoundTripper) http.RoundTripper {
	return baseFunc(func(req *http.Request) (*http.Response, error) { return next.RoundTrip(req.Clone(req.Context())) })
}

func TestLayersWorkInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 40 {
		for _, compose := range []func(http.RoundTripper, ...transport.Layer) http.RoundTripper{transport.Chain, byHand} {
			for _, p := range []policy.Policy{policy.Keyed(), policy.Unkeyed()} {
				r := onSockets(t, p, transporttest.Refuse(429), transporttest.ApplyThenDrop)
				layers := append(allLayers(briefly(p)), cloning)
				random.Shuffle(len(layers), func(i, j int) { layers[i], layers[j] = layers[j], layers[i] })
				got := callThrough(compose(r.api.Base(), layers...), requestFrom(t.Context(), "POST", r.api.URL, asStream("x")))
				if p.Keyed {
					got.want(t, policy.Succeeded, 3)
				} else {
					got.want(t, policy.Unknown, 2)
				}
				r.wantLedger(got.Attempts, 1)
				r.wantOneKey(got.Key)
				r.api.Close()
			}
		}
	}
}

func TestEachLayerAloneTellsTheTruth(t *testing.T) {
	for i, layer := range allLayers(briefly(policy.Unkeyed())) {
		r := onSockets(t, policy.Unkeyed(), transporttest.Succeed, transporttest.ApplyThenDrop)
		rt := layer(r.api.Base())
		callThrough(rt, request(t.Context(), "GET", r.api.URL, "")).want(t, policy.Succeeded, 1)
		req := request(t.Context(), "POST", r.api.URL, "")
		req.Header.Set(idempotencykey.Header, fmt.Sprint("layer-", i))
		callThrough(rt, req).want(t, policy.Unknown, 1)
		r.wantLedger(2, 1)
	}
}

func TestTwoRetryLayersShareTheirAttempts(t *testing.T) {
	p, base := briefly(policy.Keyed()), answering(reply(502))
	callThrough(over(over(base, p), p), request(t.Context(), "POST", apiURL, "x")).want(t, policy.Unknown, 4)
	if base.sent() != 4 {
		t.Errorf("%d sent", base.sent())
	}
}

func TestAChainBelowAnotherKeepsTheOuterOnesDoubts(t *testing.T) {
	inner := over(answering(reply(424)), policy.Unkeyed())
	callThrough(over(inner, once(policy.Stripe())), request(t.Context(), "POST", apiURL, "x")).want(t, policy.Unknown, 1)

	doubting := transport.WithClassifier(func(*http.Response, policy.Outcome) policy.Outcome { return policy.Unknown })
	callThrough(over(inner, policy.Unkeyed(), doubting), request(t.Context(), "POST", apiURL, "x")).want(t, policy.Unknown, 1)

	threeDeep := over(over(inner, policy.Unkeyed()), once(policy.Stripe()))
	callThrough(threeDeep, request(t.Context(), "POST", apiURL, "x")).want(t, policy.Unknown, 1)

	inProgress := request(t.Context(), "POST", apiURL, "x")
	inProgress.Header.Set("Idempotency-Key", "key-1")
	callThrough(over(over(answering(reply(409)), policy.Unkeyed()), once(policy.Keyed())), inProgress).want(t, policy.Unknown, 1)
}

func TestEachStackedChainsClassifierReadsTheAnswerOnce(t *testing.T) {
	var heard []string
	classifier := func(name string, outcome policy.Outcome) transport.Option {
		return transport.WithClassifier(func(resp *http.Response, verdict policy.Outcome) policy.Outcome {
			body, _ := io.ReadAll(resp.Body)
			heard = append(heard, fmt.Sprint(name, " ", verdict, " ", string(body)))
			return outcome
		})
	}
	unchanged := transport.WithAttemptLayers(func(next http.RoundTripper) http.RoundTripper { return baseFunc(next.RoundTrip) })
	inner := over(answering(reply(200)), policy.Unkeyed(), classifier("inner", policy.Unknown), unchanged)
	outer := over(inner, policy.Unkeyed(), classifier("outer", policy.Permanent), unchanged)
	callThrough(outer, request(t.Context(), "POST", apiURL, "x")).want(t, policy.Permanent, 1)
	if want := []string{"inner succeeded answer", "outer unknown answer"}; !slices.Equal(heard, want) {
		t.Errorf("heard %q", heard)
	}
}

func TestALayersOwnReadIsNotTakenForTheCall(t *testing.T) {
	for _, url := range []string{"http://tokens.test/charges", "http://api.test/token"} {
		tokens := over(answering(reply(200)), policy.Unkeyed())
		authorised := func(next http.RoundTripper) http.RoundTripper {
			return baseFunc(func(req *http.Request) (*http.Response, error) {
				callThrough(tokens, request(req.Context(), "GET", url, "")).want(t, policy.Succeeded, 1)
				return next.RoundTrip(req)
			})
		}
		for _, option := range []transport.Option{transport.WithCallLayers(authorised), transport.WithAttemptLayers(authorised)} {
			callThrough(over(down(), briefly(policy.Unkeyed()), option), request(t.Context(), "GET", apiURL, "")).want(t, policy.Transient, 4)
		}
	}
}

func TestAUsersLayerCannotRepeatAWriteUnsafely(t *testing.T) {
	twice := func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			if resp, err := next.RoundTrip(req); err == nil {
				_ = resp.Body.Close()
			}
			return next.RoundTrip(req)
		})
	}
	for _, option := range []transport.Option{transport.WithCallLayers(twice), transport.WithAttemptLayers(twice)} {
		plan := transporttest.Plan{Script: []transporttest.Fault{transporttest.ApplyThenStatus(502)}}
		r := newRig(t, transporttest.Config{Plan: plan, IgnoreKeys: true}, policy.Unkeyed(), option)
		got := exchangeWith(r.client, request(t.Context(), "POST", r.api.URL, ""))
		got.want(t, policy.Unknown, 1)
		got.wantRefused(t, "may have been applied")
		r.wantLedger(1, 1)
	}
}

func TestUsersLayersSeeEachCallAndEachAttempt(t *testing.T) {
	var seen []string
	note := func(name string) transport.Layer {
		return func(next http.RoundTripper) http.RoundTripper {
			return baseFunc(func(req *http.Request) (*http.Response, error) {
				seen = append(seen, fmt.Sprint(name, transport.AttemptNumber(req.Context()), req.Header.Get(idempotencykey.Header)))
				return next.RoundTrip(req)
			})
		}
	}
	rt := over(answering(reply(502), reply(200)), briefly(policy.Keyed()),
		transport.WithCallLayers(note("a"), note("b")), transport.WithAttemptLayers(note("c")))
	ctx, _ := policy.Begin(t.Context(), "k")
	callThrough(rt, request(ctx, "POST", apiURL, "x")).want(t, policy.Succeeded, 2)
	if want := []string{"a1k", "b1k", "c1k", "c2k"}; !slices.Equal(seen, want) {
		t.Errorf("seen %v, want %v", seen, want)
	}
}

func TestASigningLayerCanReadTheBody(t *testing.T) {
	signing := func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			body, _ := req.GetBody()
			signed, _ := io.ReadAll(body)
			req = req.Clone(req.Context())
			req.Header.Set("Signature", string(signed))
			return next.RoundTrip(req)
		})
	}
	plan := transporttest.Plan{Script: []transporttest.Fault{transporttest.ApplyThenDrop}}
	r := newRig(t, transporttest.Config{Plan: plan}, briefly(policy.Keyed()), transport.WithAttemptLayers(signing))
	r.post(t.Context()).want(t, policy.Succeeded, 2)
	for _, a := range r.api.Arrivals() {
		if a.Header.Get("Signature") != a.Body {
			t.Errorf("signature %q on body %q", a.Header.Get("Signature"), a.Body)
		}
	}
}

func TestALayersOwnErrorDoesNotHideWhatWasSent(t *testing.T) {
	rejecting := func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			resp, _ := next.RoundTrip(req)
			_ = resp.Body.Close()
			return nil, policy.Mark(errors.New("bad signature on the answer"), policy.Transient)
		})
	}
	base := answering(reply(201))
	callThrough(over(base, briefly(policy.Unkeyed()), transport.WithAttemptLayers(rejecting)), request(t.Context(), "POST", apiURL, "x")).want(t, policy.Succeeded, 1)
}

func TestABadSetUpNamesItsCause(t *testing.T) {
	bad := policy.Keyed()
	bad.Retry.MaxAttempts = -1
	for want, options := range map[string][]transport.Option{
		`policy "payments": retry.maxAttempts is -1, want 1 to 100`: {transport.WithRoutes(policy.Route{Name: "payments", Policy: bad})},
		"would repeat writes": {transport.WithBase(&retryablehttp.RoundTripper{})},
		"an option is nil":    {nil},
		"a layer is nil":      {transport.WithAttemptLayers(nil)},
		"the limiter is nil":  {transport.WithLimiter("", nil)},
	} {
		if _, err := transport.New(policy.Keyed(), options...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error is %v, want %q", err, want)
		}
	}

	base := answering(reply(200))
	got := callThrough(transport.Chain(base, transport.Retry(bad)), request(t.Context(), "POST", apiURL, "x"))
	got.want(t, policy.Permanent, 0)
	if base.sent() != 0 || !strings.Contains(got.err.Error(), "retry.maxAttempts is -1") {
		t.Errorf("%d sent: %v", base.sent(), got.err)
	}

	defer func() {
		if text := fmt.Sprint(recover()); !strings.Contains(text, "retry.maxAttempts is -1") {
			t.Errorf("MustNew panicked with %s", text)
		}
	}()
	transport.MustNew(bad)
}
