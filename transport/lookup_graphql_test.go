package transport_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestAFieldThatFailedToResolveIsNotAbsent(t *testing.T) {
	for code, wantWrites := range map[string]int{"INTERNAL_SERVER_ERROR": 1, "THROTTLED": 1, "NOT_FOUND": 2} {
		namedBubble(t, code, func(t *testing.T) {
			writes := 0
			api := baseFunc(func(req *http.Request) (*http.Response, error) {
				answer := fmt.Sprintf(`{"data":{"charge":null},"errors":[{"path":["charge"],"extensions":{"code":%q}}]}`, code)
				if body, _ := io.ReadAll(req.Body); string(body) == "mutation" {
					if writes++; writes == 1 {
						return nil, io.ErrUnexpectedEOF
					}
					answer = `{"data":{"charge":{"id":2}}}`
				}
				resp := reply(200, "Content-Type", "application/json")
				resp.Body = io.NopCloser(strings.NewReader(answer))
				return resp, nil
			})
			p := quickToSettle(false)
			p.Answers.Errors = "graphql"
			var rt http.RoundTripper
			rt = over(api, p, transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
				resp, err := rt.RoundTrip(request(transport.AsRead(ctx), "POST", apiURL, "query"))
				return policy.NotFound, resp, err
			}))
			if got := callThrough(rt, request(t.Context(), "POST", apiURL, "mutation")); writes != wantWrites {
				t.Errorf("%v after %d writes, want %d", got.Outcome, writes, wantWrites)
			}
		})
	}
}
