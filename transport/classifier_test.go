package transport_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// saying is a base that gives a 200 with each body in turn, and repeats the last.
func saying(bodies ...string) http.RoundTripper {
	return baseFunc(func(*http.Request) (*http.Response, error) {
		resp := reply(200, "Content-Type", "application/json")
		if resp.Body = io.NopCloser(strings.NewReader(bodies[0])); len(bodies) > 1 {
			bodies = bodies[1:]
		}
		return resp, nil
	})
}

func TestClassifiersRunInOrderForTheirOwnDownstream(t *testing.T) {
	var ran string
	general := func(name string, outcome policy.Outcome) transport.Option {
		return transport.WithClassifier(func(_ *http.Response, before policy.Outcome) policy.Outcome {
			ran += name + ":" + before.String() + " "
			return outcome
		})
	}
	own := transport.WithClassifierFor("pay", func(_ *http.Response, v transport.Verdict) transport.Verdict {
		ran += "own:" + v.Outcome.String()
		return v
	})
	rt := over(answering(reply(200)), policy.Unkeyed(), own, general("a", policy.Unknown), general("b", policy.Permanent),
		transport.WithRoutes(policy.Route{Name: "pay", Host: "pay.test"}))
	for host, want := range map[string]string{"pay.test": "a:succeeded b:unknown own:permanent", "mail.test": "a:succeeded b:unknown "} {
		ran = ""
		if callThrough(rt, request(t.Context(), "POST", "http://"+host, "x")).want(t, policy.Permanent, 1); ran != want {
			t.Errorf("%s: ran %q, want %q", host, ran, want)
		}
	}
	if _, err := transport.New(policy.Unkeyed(), own); err == nil || !strings.Contains(err.Error(), `WithClassifierFor("pay"): no route`) {
		t.Errorf("got %v", err)
	}
}

func TestAClassifiersQuotaHoldsBackItsOwnRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spent := transport.WithClassifierFor("", func(resp *http.Response, v transport.Verdict) transport.Verdict {
			if resp.Request.Method == http.MethodPost {
				v.Quota, v.RetryAfter = "exports", 7*time.Second
			}
			return v
		})
		rt, began := over(answering(reply(200)), policy.Policy{Rate: policy.Rate{FollowServer: true}}, spent), time.Now()
		for i, method := range []string{"POST", "GET", "POST"} {
			callThrough(rt, request(t.Context(), method, apiURL, "")).want(t, policy.Succeeded, 1)
			if waited := time.Since(began); (waited >= 7*time.Second) != (i == 2) {
				t.Errorf("call %d ended after %v", i+1, waited)
			}
		}
	})
}

func TestGraphQLErrorsDecide(t *testing.T) {
	const (
		done      = `{"data": {"pay": 1}}`
		throttled = `{"errors": [{"extensions": {"code": "THROTTLED", "retryAfter": 7}}]}`
		partial   = `{"data": {"pay": null}, "errors": [{"path": ["pay"]}]}`
		internal  = `{"errors": [{"extensions": {"code": "INTERNAL_SERVER_ERROR"}}]}`
	)
	long := `{"data": "` + strings.Repeat("x", 100<<10) + `"}`
	for name, c := range map[string]struct {
		method   string
		bodies   []string
		want     policy.Outcome
		attempts int
		waits    time.Duration
	}{
		"throttled":                 {"POST", []string{throttled, done}, policy.Succeeded, 2, 7 * time.Second},
		"a mutation fails in part":  {"POST", []string{partial}, policy.Unknown, 1, 0},
		"a query fails in part":     {"GET", []string{partial}, policy.Succeeded, 1, 0},
		"a mutation meets a fault":  {"POST", []string{internal, done}, policy.Unknown, 1, 0},
		"a query meets a fault":     {"GET", []string{internal, done}, policy.Succeeded, 2, 0},
		"a mutation's answer, long": {"POST", []string{long}, policy.Unknown, 1, 0},
		"a query's answer, long":    {"GET", []string{long}, policy.Succeeded, 1, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			got := callThrough(over(saying(c.bodies...), policy.Policy{Answers: policy.Answers{Errors: policy.GraphQLErrors}}), request(t.Context(), c.method, apiURL, ""))
			if got.Outcome != c.want || got.Attempts != c.attempts || time.Since(began) < c.waits || got.body != c.bodies[c.attempts-1] {
				t.Errorf("%s: %v after %d attempts and %v, with %d bytes", name, got.Outcome, got.Attempts, time.Since(began), len(got.body))
			}
		})
	}
}

func TestAnErrorIsFoundHoweverItsBodyTravels(t *testing.T) {
	const refused = `{"resultCode": "Refused"}`
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, _ = io.WriteString(w, refused)
	_ = w.Close()
	for name, c := range map[string]struct {
		body, encoding string
		takes          time.Duration
		want           policy.Outcome
	}{
		"slowly":          {refused, "", 5 * time.Second, policy.Permanent},
		"too slowly":      {refused, "", time.Minute, policy.Unknown},
		"zipped":          {zipped.String(), "gzip", 0, policy.Permanent},
		"in another code": {"\x1b\x18", "br", 0, policy.Unknown},
	} {
		synctest.Test(t, func(t *testing.T) {
			base := baseFunc(func(*http.Request) (*http.Response, error) {
				resp := reply(200, "Content-Encoding", c.encoding)
				r, w := io.Pipe()
				time.AfterFunc(c.takes, func() { _, _ = io.WriteString(w, c.body); _ = w.Close() })
				resp.Body = r
				return resp, nil
			})
			p := policy.Adyen()
			p.Retry.MaxAttempts = 1
			// The chain below knows nothing of Adyen.
			if got := callThrough(over(over(base, policy.Policy{Retry: p.Retry}), p), request(t.Context(), "POST", apiURL, "x")); got.Outcome != c.want || got.body != c.body && got.readErr == nil {
				t.Errorf("%s: %v, and the caller read %q", name, got.Outcome, got.body)
			}
		})
	}
}

func TestFaultsUnderA200OpenTheBreaker(t *testing.T) {
	for code, opens := range map[string]bool{"internal_error": true, "channel_not_found": false} {
		p := policy.Slack()
		p.Breaker = policy.Breaker{Failures: 1, FailingFor: 1, OpenFor: time.Hour}
		rt := over(saying(`{"ok": false, "error": "`+code+`"}`), p)
		var last ended
		for range 4 {
			last = callThrough(rt, request(t.Context(), "POST", apiURL, "x"))
		}
		if errors.Is(last.err, circuit.ErrOpen) != opens {
			t.Errorf("%s: the last call got %v", code, last.Err())
		}
	}
}

func TestASlowAnswersBodyIsStillRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := over(baseFunc(func(*http.Request) (*http.Response, error) {
			time.Sleep(12 * time.Second)
			body, w := io.Pipe()
			time.AfterFunc(time.Millisecond, func() {
				_, _ = io.WriteString(w, `{"ok": true}`)
				_ = w.Close()
			})
			resp := reply(200, "Content-Type", "application/json")
			resp.Body = body
			return resp, nil
		}), policy.Slack())
		callThrough(rt, request(t.Context(), "POST", apiURL, "x")).want(t, policy.Succeeded, 1)
	})
}
