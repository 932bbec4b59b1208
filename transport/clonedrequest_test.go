package transport_test

import (
	"net/http"
	"testing"

	"github.com/saferetry/saferetry/policy"
)

// The caller fetches a form, and posts to wherever the redirects have led.
func TestAWriteClonedFromARedirectedGETIsAWrite(t *testing.T) {
	for _, declared := range []bool{false, true} {
		api := answering(reply(302, "Location", "/form"), reply(200), reply(502))
		client := &http.Client{Transport: over(api, briefly(policy.Unkeyed()))}
		form, err := client.Do(request(t.Context(), "GET", apiURL, ""))
		if err != nil {
			t.Fatal(err)
		}
		_ = form.Body.Close()

		ctx, op := policy.Begin(t.Context(), "")
		if !declared {
			ctx = t.Context()
		}
		write := form.Request.Clone(ctx)
		write.Method = "POST"
		got := exchangeWith(client, write)
		got.want(t, policy.Unknown, 1)
		if declared {
			wantOutcome(t, op, got.err, policy.Unknown)
		}
	}
}
