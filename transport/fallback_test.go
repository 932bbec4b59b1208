package transport_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func withEmptyList(p policy.Policy) policy.Policy {
	p.Fallback = policy.Fallback{Body: "[]", ContentType: "application/json"}
	return p
}

func TestAReadGetsTheFallbackWhenAllElseHasFailed(t *testing.T) {
	for fault, reason := range map[transporttest.Fault]policy.Reason{
		transporttest.Refuse(503):                           policy.ReasonAttempts,
		transporttest.FailToConnect:                         policy.ReasonAttempts,
		transporttest.Hang:                                  policy.ReasonDeadline,
		transporttest.Refuse(429).WithRetryAfter(time.Hour): policy.ReasonRetryAfter,
	} {
		synctest.Test(t, func(t *testing.T) {
			rt := over(newRegions(t).always("pay.test", fault), withEmptyList(policy.Keyed()))
			heard := logOf(rt, transport.EventFallback)
			got := readThrough(t.Context(), rt)
			if got.err != nil || got.body != "[]" || got.Status != 200 || !got.Fallback || got.Outcome != policy.Transient || got.Reason != reason {
				t.Errorf("%v: %+v", fault, got)
			}
			if e := heard.events; len(e) != 1 || e[0].Status != 200 || e[0].Reason != reason {
				t.Errorf("%v: the events are %+v", fault, e)
			}
		})
	}
}

func TestAnAnswerOrACallerWhoLeftGetsNoFallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newRegions(t).script("pay.test", transporttest.Succeed, transporttest.Refuse(404), transporttest.Hang)
		rt := over(api, withEmptyList(policy.Keyed()))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for _, status := range []int{200, 404, 0} {
			if got := readThrough(ctx, rt); got.Fallback || got.Status != status {
				t.Errorf("%+v, want the status %d", got, status)
			}
		}
	})
}

func TestAFallbackNeverSpeaksForAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		status, lookups := 0, 0
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.Method == http.MethodGet {
				return reply(503), nil
			}
			return reply(status, "Location", "/charges/1"), nil
		})
		var rt *transport.Transport
		p := withEmptyList(policy.Unkeyed())
		p.Breaker.Disabled = true
		rt = over(base, p,
			transport.WithFallback("", func(_ context.Context, read *http.Request, _ policy.Report) (*http.Response, error) {
				t.Errorf("the fallback was asked for %s %s, after a %d", read.Method, read.URL, status)
				return reply(200), nil
			}),
			transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
				if lookups++; readThrough(ctx, rt).Status == http.StatusOK {
					return policy.Applied, nil, nil
				}
				return policy.Undecided, nil, nil
			}))

		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete} {
			for answer, outcome := range map[int]policy.Outcome{429: policy.Transient, 502: policy.Unknown} {
				status = answer
				if got := callThrough(rt, request(t.Context(), method, payURL, "")); got.Fallback || got.Status != status || got.Outcome != outcome {
					t.Errorf("%s: %+v, want %v", method, got, outcome)
				}
			}
		}
		if status = 303; chargeThrough(t.Context(), rt).Status != 503 || lookups == 0 {
			t.Errorf("the page after a write was replaced, or there was no lookup (%d)", lookups)
		}
		inDoubt, _ := policy.Resume(t.Context(), "order-1")
		if got := readThrough(inDoubt, rt); got.Status != 503 {
			t.Errorf("a read under an operation in doubt: %+v", got)
		}
	})
}

func TestAFallbackFunctionGoesFirstAndMayDecline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rt *transport.Transport
		var answer *http.Response
		var failure error
		p := oneAttempt(policy.Keyed())
		rt = over(answering(reply(503)), p, transport.WithFallback("", func(ctx context.Context, read *http.Request, rep policy.Report) (*http.Response, error) {
			if query, _ := io.ReadAll(read.Body); string(query) != "query" || rep.Status != 503 || rep.Reason != policy.ReasonAttempts {
				t.Errorf("the fallback got %q and %+v", query, rep)
			}
			if readThrough(ctx, rt).Fallback {
				t.Error("the fallback's own read got a fallback")
			}
			return answer, failure
		}))
		heard := logOf(rt, transport.EventFallback)
		want := func(body string, fallback bool) {
			t.Helper()
			if got := callThrough(rt, request(transport.AsRead(t.Context()), http.MethodPost, payURL, "query")); got.body != body || got.Fallback != fallback {
				t.Errorf("%+v, want %q", got, body)
			}
		}
		update := func(p policy.Policy) {
			if err := rt.Update(p); err != nil {
				t.Fatal(err)
			}
		}

		want("answer", false)
		update(withEmptyList(p))
		want("[]", true)
		answer = &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("cached"))}
		want("cached", true)

		body := &trackedBody{Reader: strings.NewReader("half")}
		answer, failure = &http.Response{StatusCode: http.StatusOK, Body: body}, errors.New("the cache is down")
		want("[]", true)
		if last := heard.events[len(heard.events)-1]; body.closes.Load() != 1 || !errors.Is(last.Err, failure) {
			t.Errorf("after the fallback's error: %d closes, and %+v", body.closes.Load(), last)
		}

		p = withEmptyList(p)
		p.Fallback.Disabled, failure = true, nil
		update(p)
		want("answer", false)
	})
}

func TestABadFallbackIsNamed(t *testing.T) {
	none := func(context.Context, *http.Request, policy.Report) (*http.Response, error) { return nil, nil }
	for want, c := range map[string]struct {
		fallback policy.Fallback
		option   transport.Option
	}{
		"fallback.status is 302":        {policy.Fallback{Status: 302}, transport.WithRoutes()},
		"fallback.status is 204":        {policy.Fallback{Status: 204, Body: "[]"}, transport.WithRoutes()},
		"fallback.contentType is":       {policy.Fallback{Status: 200, ContentType: "text/plain\r\nX: y"}, transport.WithRoutes()},
		"the fallback is nil":           {option: transport.WithFallback("", nil)},
		`WithFallback("pay"): no route`: {option: transport.WithFallback("pay", none)},
	} {
		if _, err := transport.New(policy.Policy{Fallback: c.fallback}, c.option); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
