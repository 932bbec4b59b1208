package transport_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestALookupCannotSendAWriteThatWasRedirected(t *testing.T) {
	for _, p := range []policy.Policy{policy.Unkeyed(), policy.Keyed()} {
		namedBubble(t, "", func(t *testing.T) {
			p.Retry.MaxAttempts, p.Timeout.Settle = 2, time.Second
			base := answering(to(307, "/v2/charges"), reply(http.StatusBadGateway))
			var rt http.RoundTripper
			var asked int
			var refusal error
			rt = over(base, p, transport.WithLookup("", func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
				asked++
				search := write.Clone(ctx) // for its credentials, and AsRead is forgotten
				search.URL.Path += "/search"
				refusal = callThrough(rt, search).err
				return policy.Undecided, nil, refusal
			}))

			e := callThrough(rt, request(t.Context(), http.MethodPost, apiURL, "order 9"))

			if e.Outcome != policy.Unknown || asked != 2 || !errors.Is(refusal, transport.ErrOperation) {
				t.Errorf("%v after %d questions, whose write got %v; want unknown after two that are refused", e.Outcome, asked, refusal)
			}
			for _, req := range base.requests {
				if strings.HasSuffix(req.URL.Path, "/search") {
					t.Error("the lookup's write was sent")
				}
			}
		})
	}
}
