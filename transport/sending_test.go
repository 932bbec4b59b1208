package transport_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestLostAnswerIsRetriedWithTheSameKey(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		plan := transporttest.Plan{Script: []transporttest.Fault{transporttest.ApplyThenDrop}}
		r := newRig(t, transporttest.Config{Plan: plan, HTTP2: http2}, briefly(policy.Keyed()))
		got := r.post(t.Context())
		got.want(t, policy.Succeeded, 2)
		if got.Status != http.StatusCreated || got.body != `{"id":1}` || got.Err() != nil || got.Decision() != policy.Continue {
			t.Errorf("got %+v", got)
		}
		r.wantLedger(2, 1)
		r.wantOneKey(got.Key)
	}
}

func TestNetHTTPDoesNotResendAWriteOnAReusedConnection(t *testing.T) {
	for _, body := range []string{"", "amount=5"} {
		for _, header := range []string{"", "Idempotency-Key", "X-Idempotency-Key"} {
			t.Run(body+header, func(t *testing.T) {
				for range 20 {
					r := onSockets(t, policy.Unkeyed(), transporttest.Succeed, transporttest.ApplyThenDrop)
					exchangeWith(r.client, request(t.Context(), "GET", r.api.URL, ""))
					req := request(t.Context(), "POST", r.api.URL, body)
					if header != "" {
						req.Header.Set(header, "key-1")
					}
					got := exchangeWith(r.client, req)
					got.want(t, policy.Unknown, 1)
					got.wantReason(t, policy.ReasonUnsafe)
					r.api.Close()
					r.wantLedger(2, 1)
				}
			})
		}
	}
}

func TestALostAnswerStaysUnknownWhenTheServerGoesAway(t *testing.T) {
	var r *rig
	closeOnRetry := transport.WithObserver(func(_ context.Context, e transport.Event) {
		if e.Kind == transport.EventRetry {
			r.api.Close()
		}
	})
	plan := transporttest.Plan{Script: []transporttest.Fault{transporttest.ApplyThenDrop}}
	r = newRig(t, transporttest.Config{Plan: plan}, briefly(policy.Keyed()), closeOnRetry)
	got := r.post(t.Context())
	got.want(t, policy.Unknown, 4)
	if got.Decision() != policy.Halt || !strings.Contains(got.err.Error(), "look the operation up before undoing it") {
		t.Errorf("decision %v, error %v", got.Decision(), got.err)
	}
	r.wantLedger(1, 1)
}

func TestARefusedDialIsRetriedAndNotApplied(t *testing.T) {
	r := onSockets(t, policy.Unkeyed())
	r.api.Close()
	got := r.post(t.Context())
	got.want(t, policy.Transient, 4)
	if !errors.Is(got.err, syscall.ECONNREFUSED) || got.Decision() != policy.Compensate {
		t.Errorf("decision %v, error %v", got.Decision(), got.err)
	}
}

func TestWhatCannotBeSentIsPermanent(t *testing.T) {
	r := onSockets(t, policy.Keyed())
	for name, spoil := range map[string]func(*http.Request){
		"header": func(req *http.Request) { req.Header.Set("X-Note", "a\r\nInjected: yes") },
		"method": func(req *http.Request) { req.Method = "PO ST" },
		"scheme": func(req *http.Request) { req.URL.Scheme = "gopher" },
		"host":   func(req *http.Request) { req.URL.Host = "" },
		"tls":    func(req *http.Request) { req.URL.Scheme = "https" },
	} {
		t.Run(name, func(t *testing.T) {
			req := request(t.Context(), "POST", r.api.URL, "x")
			spoil(req)
			exchangeWith(r.client, req).want(t, policy.Permanent, 1)
		})
	}
	r.wantLedger(0, 0)
}

func TestASlowFirstAttemptIsWaitedForUnderItsKey(t *testing.T) {
	for slow, want := range map[time.Duration]policy.Outcome{12500 * time.Millisecond: policy.Succeeded, time.Minute: policy.Unknown} {
		synctest.Test(t, func(t *testing.T) {
			p := policy.Keyed()
			p.Retry.Backoff = policy.Fixed(time.Second)
			r := inBubble(t, p, transporttest.Slow(slow))
			got := r.post(t.Context())
			got.want(t, want, 4)
			time.Sleep(slow)
			r.wantLedger(4, 1)
			r.wantOneKey(got.Key)
		})
	}
}

func TestASilentBasesErrorLeavesAWriteUnknown(t *testing.T) {
	for cause, want := range map[error]policy.Outcome{
		syscall.ECONNREFUSED: policy.Unknown,
		policy.Mark(errors.New("no token"), policy.Transient):           policy.Transient,
		&policy.Error{Report: policy.Report{Outcome: policy.Transient}}: policy.Unknown, // of some other call
	} {
		base := baseFunc(func(*http.Request) (*http.Response, error) { return nil, cause })
		got := callThrough(over(base, briefly(policy.Unkeyed())), request(t.Context(), "POST", apiURL, "x"))
		if got.Outcome != want || !errors.Is(got.err, cause) {
			t.Errorf("%v: got %v (%v), want %v", cause, got.Outcome, got.err, want)
		}
	}
}

func TestALocalRefusalSendsNothingAndClosesTheBody(t *testing.T) {
	slow := policy.Keyed()
	slow.Rate.PerSecond = 0.001
	for want, p := range map[error]policy.Policy{circuit.ErrOpen: policy.Keyed(), transport.ErrRateLimited: slow} {
		base := answering(reply(200))
		rt := over(base, p)
		callThrough(rt, request(t.Context(), "GET", apiURL, ""))
		if errors.Is(want, circuit.ErrOpen) {
			_ = rt.ForceBreaker("", "api.test", true)
		}
		body := &trackedBody{Reader: strings.NewReader("x")}
		got := callThrough(rt, requestFrom(t.Context(), "POST", apiURL, body))
		got.want(t, policy.Transient, 0)
		if !errors.Is(got.err, want) || got.Status != 0 || base.sent() != 1 || body.closes.Load() != 1 {
			t.Errorf("error %v, status %d, %d sent, %d closes", got.err, got.Status, base.sent(), body.closes.Load())
		}
	}
}

func TestTheRequestIsNeverChanged(t *testing.T) {
	signing := func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			req.Header.Add("Accept", "more") // a careless layer
			return next.RoundTrip(req)
		})
	}
	req := request(t.Context(), "POST", apiURL, "x")
	req.Header["Accept"] = append(make([]string, 0, 4), "json")
	before, body := req.Header.Clone(), req.Body
	callThrough(over(answering(reply(502), reply(200)), briefly(policy.Keyed()), transport.WithAttemptLayers(signing)), req)
	if !reflect.DeepEqual(req.Header, before) || req.Header["Accept"][:2][1] != "" || req.Body != body || req.GetBody == nil {
		t.Errorf("the request is now %+v", req)
	}
}

func TestNoErrorOfOursHoldsASecret(t *testing.T) {
	const url = "http://user:hunter2@api.test/charges?token=hunter2"
	for _, base := range []http.RoundTripper{
		answering(reply(502)),
		baseFunc(func(req *http.Request) (*http.Response, error) { return nil, fmt.Errorf("POST %s failed", req.URL) }),
		baseFunc(func(req *http.Request) (*http.Response, error) { return nil, errors.New(req.URL.RequestURI()) }),
	} {
		var heard []error
		rt := over(base, briefly(policy.Keyed()), transport.WithObserver(func(_ context.Context, e transport.Event) { heard = append(heard, e.Err) }))
		ctx, op := policy.Begin(t.Context(), "")
		for _, body := range []string{"card=hunter2", "other=hunter2"} {
			got := callThrough(rt, request(ctx, "POST", url, body))
			heard = append(heard, got.Err(), op.Report(got.err).Err())
		}
		if text := fmt.Sprint(heard); strings.Contains(text, "hunter2") || !strings.Contains(text, "POST api.test/charges") {
			t.Errorf("errors: %s", text)
		}
	}
}

func TestALostReportIsUnknownUnlessItWasAPlain2xx(t *testing.T) {
	redirected := reply(200)
	redirected.Request = &http.Request{Response: reply(302)}
	for _, c := range []struct {
		resp *http.Response
		err  error
		want policy.Outcome
	}{
		{reply(200), nil, policy.Succeeded},
		{redirected, nil, policy.Unknown},
		{reply(429), nil, policy.Unknown},
		{nil, errors.New("flattened"), policy.Unknown},
		{nil, nil, policy.Unknown},
	} {
		if got := transport.ReportOf(c.resp, c.err).Outcome; got != c.want {
			t.Errorf("%+v, %v: got %v, want %v", c.resp, c.err, got, c.want)
		}
	}
}
