package transport_test

import (
	"cmp"
	"net/http"
	"testing"

	"github.com/saferetry/saferetry/policy"
)

func TestAPollDoesNotCarryTheWritesMethodInAHeader(t *testing.T) {
	for _, header := range []string{"X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override"} {
		namedBubble(t, header, func(t *testing.T) {
			writes := 0
			server := baseFunc(func(req *http.Request) (*http.Response, error) {
				if cmp.Or(req.Header.Get(header), req.Method) == http.MethodGet {
					return reply(http.StatusOK), nil
				}
				writes++
				return reply(http.StatusAccepted, "Location", req.URL.Path), nil
			})
			req := request(t.Context(), http.MethodPost, apiURL, "order 9")
			req.Header.Set(header, http.MethodPatch)

			callThrough(over(server, following(policy.Unkeyed())), req)

			if writes != 1 {
				t.Errorf("%d writes, want 1", writes)
			}
		})
	}
}
