package transport_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// The API reports its errors by a code in a 200, which only the classifier knows.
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
		for _, as := range []policy.Outcome{policy.Transient, policy.Permanent} {
			namedBubble(t, name, func(t *testing.T) {
				p := following(policy.Keyed())
				p.Retry.MaxAttempts = 1
				byCode := transport.WithClassifier(func(resp *http.Response, verdict policy.Outcome) policy.Outcome {
					if body, _ := io.ReadAll(resp.Body); strings.Contains(string(body), `"code":1001`) {
						return as
					}
					return verdict
				})
				rt := over(&jobServer{answers: c.answers}, p, byCode)
				callThrough(rt, request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, c.want, 1)
			})
		}
	}
}
