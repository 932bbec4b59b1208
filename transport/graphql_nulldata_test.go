package transport_test

import (
	"net/http"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestAGraphQLRefusalBesideNullDataMayFollowTheWrite(t *testing.T) {
	// Apollo Gateway answers so when one service has run the mutation, and the next refuses to resolve its result.
	const (
		limited   = `{"errors":[{"extensions":{"code":"RATE_LIMITED","serviceName":"customers"}}],"data":null}`
		forbidden = `{"errors":[{"message":"403: Forbidden","extensions":{"code":"FORBIDDEN"}}],"data":null}`
	)
	for name, c := range map[string]struct {
		answer      jobAnswer
		keyed, read bool
		want        policy.Outcome
		sends       int
	}{
		"a rate limit":               {answer: jobAnswer{200, limited, nil}, want: policy.Unknown, sends: 1},
		"a rate limit under a 400":   {answer: jobAnswer{400, limited, nil}, want: policy.Unknown, sends: 1},
		"a rate limit, with a key":   {answer: jobAnswer{200, limited, nil}, keyed: true, want: policy.Unknown, sends: 4},
		"a replayed rate limit":      {answer: jobAnswer{200, limited, []string{"Idempotent-Replayed", "true"}}, keyed: true, want: policy.Unknown, sends: 1},
		"a denial":                   {answer: jobAnswer{200, forbidden, nil}, want: policy.Unknown, sends: 1},
		"a denial, with a key":       {answer: jobAnswer{200, forbidden, nil}, keyed: true, want: policy.Unknown, sends: 1},
		"a read is still retried":    {answer: jobAnswer{200, limited, nil}, read: true, want: policy.Transient, sends: 4},
		"a read is still rejected":   {answer: jobAnswer{200, forbidden, nil}, read: true, want: policy.Permanent, sends: 1},
		"execution never began":      {answer: jobAnswer{200, `{"errors":[{"extensions":{"code":"THROTTLED"}}]}`, nil}, want: policy.Transient, sends: 4},
		"the code is in a type":      {answer: jobAnswer{200, `{"data":null,"errors":[{"type":"RATE_LIMITED"}]}`, nil}, want: policy.Transient, sends: 4},
		"the query is not on record": {answer: jobAnswer{200, `{"data":null,"errors":[{"extensions":{"code":"PERSISTED_QUERY_NOT_FOUND"}}]}`, nil}, want: policy.Permanent, sends: 1},
		"the status rejects it":      {answer: jobAnswer{422, `{"data":null,"errors":[{"extensions":{"code":"GRAPHQL_VALIDATION_FAILED"}}]}`, nil}, want: policy.Permanent, sends: 1},
	} {
		namedBubble(t, name, func(t *testing.T) {
			p, ctx := policy.Policy{Keyed: c.keyed}, t.Context()
			p.Answers.Errors = "graphql"
			if c.read {
				ctx = transport.AsRead(ctx)
			}
			s := &jobServer{answers: []jobAnswer{c.answer}}

			got := callThrough(over(s, p), request(ctx, http.MethodPost, apiURL, "charge"))

			if got.Outcome != c.want || len(s.writes) != c.sends {
				t.Errorf("%v after %d sends, want %v after %d", got.Outcome, len(s.writes), c.want, c.sends)
			}
		})
	}
}
