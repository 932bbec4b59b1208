package transport_test

import (
	"testing"
	"testing/synctest"

	"github.com/saferetry/saferetry/policy"
)

func TestAChainBelowBelievesNoSignThatTheChainAboveDistrusts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hidden := over(over(answering(reply(502), reply(404)), policy.Unkeyed()), policy.GitHub())
		if got := callThrough(hidden, request(t.Context(), "DELETE", apiURL, "")); got.Outcome != policy.Unknown {
			t.Errorf("an ambiguous 404 made the DELETE %v", got.Outcome)
		}

		p := policy.Keyed()
		p.Answers.IgnoreReplays = true
		relaying := over(over(answering(reply(402, "Idempotent-Replayed", "true")), policy.Keyed()), p)
		ctx, _ := policy.Resume(t.Context(), "pay-9")
		if got := callThrough(relaying, request(ctx, "POST", apiURL, "x")); got.Outcome != policy.Unknown {
			t.Errorf("a relayed marker made the POST %v", got.Outcome)
		}
	})
}
