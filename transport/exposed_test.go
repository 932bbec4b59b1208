package transport_test

import (
	"net/http"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestAKeyedAttemptDoesNotCoverAnUnkeyedOnesDoubt(t *testing.T) {
	keyed := policy.Route{Name: "v2", PathPrefix: "/v2", Policy: policy.Keyed()}
	for name, base := range map[string]*scripted{
		"redirect": answering(to(307, "/v1/pay"), reply(502), reply(201)),
		"update":   answering(reply(502), reply(201)),
	} {
		rt := over(base, policy.Unkeyed())
		update := func() {
			if err := rt.Update(policy.Unkeyed(), keyed); err != nil {
				t.Fatal(err)
			}
		}
		if name == "redirect" {
			update()
		}
		ctx, op := policy.Begin(t.Context(), "key-1")
		callThrough(rt, request(ctx, "POST", "http://api.test/v2/pay", "x"))
		update()
		again := callThrough(rt, request(ctx, "POST", "http://api.test/v2/pay", "x"))
		again.wantRefused(t, "without its key being recorded")
		wantOutcome(t, op, again.err, policy.Unknown)
	}
}

func TestUnderSuccessOnlyNoDoubtfulErrorIsRetried(t *testing.T) {
	p := briefly(policy.Mollie())
	p.Answers.Doubtful = policy.Statuses(424)
	doubt400 := transport.WithClassifier(func(resp *http.Response, verdict policy.Outcome) policy.Outcome {
		if resp.StatusCode == http.StatusBadRequest {
			return policy.Unknown
		}
		return verdict
	})
	for _, status := range []int{502, 408, 424, 400} {
		callThrough(over(answering(reply(status), reply(201)), p, doubt400), request(t.Context(), "POST", apiURL, "x")).want(t, policy.Unknown, 1)
	}

	inProgress := request(t.Context(), "POST", apiURL, "x")
	inProgress.Header.Set("Idempotency-Key", "key-1")
	callThrough(over(answering(reply(409), reply(201)), p), inProgress).want(t, policy.Succeeded, 2)
}
