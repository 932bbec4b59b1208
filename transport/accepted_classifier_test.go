package transport_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// takingCodeFor is the classifier of an API that reports its errors by a code in a 200.
func takingCodeFor(outcome policy.Outcome) transport.Option {
	return transport.WithClassifier(func(resp *http.Response, verdict policy.Outcome) policy.Outcome {
		switch body, err := io.ReadAll(resp.Body); {
		case err != nil:
			return policy.Unknown
		case strings.Contains(string(body), `"code":1001`):
			return outcome
		}
		return verdict
	})
}

func TestAPollThatAClassifierFindsFailedIsNoSuccess(t *testing.T) {
	busy, toResult := jobAnswer{200, `{"code":1001}`, nil}, jobAnswer{303, "", []string{"Location", "/charges/1"}}
	for name, c := range map[string]struct {
		answers []jobAnswer
		want    policy.Outcome
	}{
		"every poll fails":             {[]jobAnswer{atLocation, busy}, policy.Unknown},
		"the job then fails":           {[]jobAnswer{atLocation, busy, jobIs("failed")}, policy.Permanent},
		"the job then succeeds":        {[]jobAnswer{atLocation, busy, {200, "receipt", nil}}, policy.Succeeded},
		"the result cannot be fetched": {[]jobAnswer{atLocation, toResult, busy}, policy.Unknown},
		"an envelope says success":     {[]jobAnswer{atMonitor, {200, `{"status":"success","code":1001}`, nil}}, policy.Unknown},
		"the job says it succeeded":    {[]jobAnswer{atMonitor, {200, `{"status":"succeeded","code":1001}`, nil}}, policy.Succeeded},
	} {
		for _, as := range []policy.Outcome{policy.Transient, policy.Permanent, policy.Unknown} {
			namedBubble(t, name, func(t *testing.T) {
				p := following(policy.Keyed())
				p.Retry.MaxAttempts = 1
				rt := over(&jobServer{answers: c.answers}, p, takingCodeFor(as))
				callThrough(rt, request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, c.want, 1)
			})
		}
	}
}

func TestAPollThatAClassifierDoubtsMayStillDecide(t *testing.T) {
	for name, c := range map[string]struct {
		body string
		want policy.Outcome
	}{
		"the job has failed":              {`{"id":1,"status":"failed","code":1001}`, policy.Permanent},
		"it is too long to be classified": {strings.Repeat("x", 70<<10), policy.Succeeded},
	} {
		namedBubble(t, name, func(t *testing.T) {
			rt := over(&jobServer{answers: []jobAnswer{atLocation, {200, c.body, nil}}}, following(policy.Keyed()), takingCodeFor(policy.Unknown))
			callThrough(rt, request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, c.want, 1)
		})
	}
}

func TestAnErrorThatAClassifierFindsIsNoAnswerToALookup(t *testing.T) {
	for name, c := range map[string]struct {
		search   string
		as, want policy.Outcome
		sends    int
	}{
		"a transient error":          {`{"code":1001}`, policy.Transient, policy.Unknown, 1},
		"a doubtful error":           {`{"code":1001}`, policy.Unknown, policy.Unknown, 1},
		"an empty list that is long": {`{"data":[]}` + strings.Repeat(" ", 70<<10), policy.Unknown, policy.Succeeded, 2},
	} {
		namedBubble(t, name, func(t *testing.T) {
			sends := 0
			base := baseFunc(func(req *http.Request) (*http.Response, error) {
				resp := reply(http.StatusOK)
				if req.Method == http.MethodGet {
					resp.Body = io.NopCloser(strings.NewReader(c.search))
				} else if sends++; sends == 1 {
					return nil, io.ErrUnexpectedEOF
				}
				return resp, nil
			})
			var rt http.RoundTripper
			rt = over(base, settlingIn(time.Second), takingCodeFor(c.as),
				transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
					return searchFor(ctx, rt), nil, nil
				}))
			callThrough(rt, request(t.Context(), http.MethodPost, "http://a.test/charges", "order 9")).want(t, c.want, c.sends)
		})
	}
}
