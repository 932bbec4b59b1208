package transport_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestAStatusIsProofOnlyWhereItCannotMeanAnythingElse(t *testing.T) {
	trusting := policy.Keyed()
	trusting.Answers.SeeOtherSucceeds = true
	const portal = "http://login.test/"
	for name, c := range map[string]struct {
		p       policy.Policy
		method  string
		replies []*http.Response
		want    policy.Outcome
	}{
		"a stored chunk":                  {policy.Keyed(), "PUT", []*http.Response{reply(308, "Location", "/up", "Range", "bytes=0-9")}, policy.Unknown},
		"303 within the site":             {policy.Keyed(), "POST", []*http.Response{to(303, "https://API.test/receipt")}, policy.Succeeded},
		"303 to another host":             {policy.Keyed(), "POST", []*http.Response{to(303, portal)}, policy.Unknown},
		"303 to another port":             {policy.Keyed(), "POST", []*http.Response{to(303, "//api.test:8080/")}, policy.Unknown},
		"303 after doubt":                 {policy.Keyed(), "POST", []*http.Response{reply(502), to(303, "/receipt")}, policy.Unknown},
		"303 after doubt, as a replay":    {policy.Keyed(), "POST", []*http.Response{reply(502), reply(303, "Location", "/r", "Idempotent-Replayed", "true")}, policy.Succeeded},
		"303 that the policy vouches for": {trusting, "POST", []*http.Response{reply(502), to(303, portal)}, policy.Succeeded},
		"GitHub's 404 after doubt":        {policy.GitHub(), "DELETE", []*http.Response{reply(502), reply(404)}, policy.Unknown},
		"GitHub's 410 after doubt":        {policy.GitHub(), "DELETE", []*http.Response{reply(502), reply(410)}, policy.Succeeded},
	} {
		rep := transport.ReportOf(over(answering(c.replies...), briefly(c.p)).RoundTrip(request(t.Context(), c.method, apiURL, "x")))
		if rep.Outcome != c.want {
			t.Errorf("%s: %v, want %v", name, rep.Outcome, c.want)
		}
	}
}

func TestALayersOwnQueryIsNeverTakenForTheWritesSuccess(t *testing.T) {
	queries := map[string]func(*http.Request) *http.Request{
		"a new request": func(req *http.Request) *http.Request { return request(req.Context(), "POST", apiURL, "query") },
		"a stream": func(req *http.Request) *http.Request {
			return requestFrom(req.Context(), "POST", apiURL, asStream("query"))
		},
		"a clone": func(req *http.Request) *http.Request {
			query := req.Clone(req.Context())
			query.Body, query.GetBody, query.ContentLength = io.NopCloser(strings.NewReader("query")), nil, 5
			return query
		},
	}
	for name, query := range queries {
		for _, p := range []policy.Policy{policy.GitHub(), policy.Keyed()} {
			for _, goesOn := range []bool{true, false} {
				mutated := false
				base := baseFunc(func(req *http.Request) (*http.Response, error) {
					body, _ := io.ReadAll(req.Body)
					mutated = mutated || string(body) == "mutation"
					return reply(200), req.Body.Close()
				})
				asking := func(next http.RoundTripper) http.RoundTripper {
					return baseFunc(func(req *http.Request) (*http.Response, error) {
						if callThrough(next, query(req)); goesOn {
							return next.RoundTrip(req)
						}
						return nil, errors.New("not allowed")
					})
				}
				got := callThrough(over(base, briefly(p), transport.WithAttemptLayers(asking)), request(t.Context(), "POST", apiURL, "mutation"))
				if got.Outcome != policy.Unknown && mutated != (got.Outcome == policy.Succeeded) {
					t.Errorf("%s, keyed %t: %v, though mutated is %t", name, p.Keyed, got.Outcome, mutated)
				}
			}
		}
	}
}

func TestALayerMayRebuildTheWrite(t *testing.T) {
	wrapping := func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			return next.RoundTrip(request(req.Context(), "POST", apiURL, "signed(mutation)"))
		})
	}
	rt := over(answering(reply(200)), policy.GitHub(), transport.WithAttemptLayers(wrapping))
	callThrough(rt, request(t.Context(), "POST", apiURL, "mutation")).want(t, policy.Succeeded, 1)
}
