package transport_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestASearchThatIsRefusedUnderA200ShowsNothingAbsent(t *testing.T) {
	for name, c := range map[string]struct {
		format policy.ErrorFormat
		answer string
		absent bool
	}{
		"a field is denied":          {"graphql", `{"data":{"order":null},"errors":[{"path":["order"],"extensions":{"code":"ACCESS_DENIED"}}]}`, false},
		"all the data is denied":     {"graphql", `{"data":null,"errors":[{"path":["orders"],"type":"FORBIDDEN"}]}`, false},
		"the token has expired":      {"graphql", `{"errors":[{"extensions":{"code":"UNAUTHENTICATED"}}]}`, false},
		"the query costs too much":   {"graphql", `{"errors":[{"extensions":{"code":"MAX_COST_EXCEEDED"}}]}`, false},
		"the query has a mistake":    {"graphql", `{"errors":[{"locations":[{"line":1}]}]}`, false},
		"one of a batch is denied":   {"graphql", `[{"data":{}},{"errors":[{"extensions":{"code":"FORBIDDEN"}}]}]`, false},
		"the code is the server's":   {"graphql", `{"errors":[{"extensions":{"code":"invalid-jwt","path":"$"}}]}`, false},
		"the database is down":       {"graphql", `{"errors":[{"extensions":{"code":"postgres-error","path":"$"}}]}`, false},
		"the error has no code":      {"graphql", `{"data":null,"errors":[{"message":"Something went wrong."}],"extensions":{"cost":1}}`, false},
		"the path is empty":          {"graphql", `{"data":null,"errors":[{"path":[],"extensions":{"code":"SUBREQUEST_HTTP_ERROR"}}]}`, false},
		"the errors are a text":      {"graphql", `{"errors":"Internal error"}`, false},
		"one of a batch has no data": {"graphql", `[{"data":{}},{"errors":[{"message":"Timeout."}]}]`, false},
		"a scope is missing":         {"slack", `{"ok":false,"error":"missing_scope"}`, false},
		"the token is revoked":       {"slack", `{"ok":false,"error":"token_revoked"}`, false},
		"the method does not exist":  {"jsonrpc", `{"error":{"code":-32601}}`, false},

		"the field is null":       {"graphql", `{"data":{"order":null}}`, true},
		"the id is bad input":     {"graphql", `{"data":null,"errors":[{"path":["order"],"extensions":{"code":"BAD_USER_INPUT"}}]}`, true},
		"the resolver finds none": {"graphql", `{"errors":[{"message":"No such order.","path":["order"],"locations":[{"line":1}]}]}`, true},
		"the code says absent":    {"graphql", `{"errors":[{"extensions":{"code":"NOT_FOUND"}}]}`, true},
		"the server has no paths": {"graphql", `{"data":{"order":null},"errors":[{"message":"No such order."}]}`, true},
		"it is not GraphQL":       {"graphql", `{"found":false,"errors":[{"message":"No such order."}]}`, true},
		"the message is absent":   {"slack", `{"ok":false,"error":"message_not_found"}`, true},
		"the id is a bad param":   {"jsonrpc", `{"error":{"code":-32602}}`, true},
	} {
		namedBubble(t, name, func(t *testing.T) {
			writes := 0
			api := baseFunc(func(req *http.Request) (*http.Response, error) {
				answer := c.answer
				if body, _ := io.ReadAll(req.Body); string(body) == "write" {
					if writes++; writes == 1 {
						return nil, io.ErrUnexpectedEOF
					}
					answer = `{}`
				}
				resp := reply(200, "Content-Type", "application/json")
				resp.Body = io.NopCloser(strings.NewReader(answer))
				return resp, nil
			})
			p := quickToSettle(false)
			p.Answers.Errors = c.format
			var rt http.RoundTripper
			rt = over(api, p, transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
				resp, err := rt.RoundTrip(request(transport.AsRead(ctx), "POST", apiURL, "search"))
				return policy.NotFound, resp, err
			}))

			got := callThrough(rt, request(t.Context(), "POST", apiURL, "write"))

			if c.absent {
				got.want(t, policy.Succeeded, 2)
			} else {
				got.want(t, policy.Unknown, 1)
			}
		})
	}
}
