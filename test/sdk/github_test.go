package sdk_test

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-github/v93/github"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

var issue = applied(`{"number":7}`)

func gitHubClient(t *testing.T, rt http.RoundTripper, api *mock) *github.Client {
	const token = "mock"
	options := []github.ClientOptionsFunc{
		github.WithTransport(rt),
		github.WithAuthToken(token),
		github.WithDisableRateLimitCheck(),
	}
	gh, err := github.NewClient(append(options, github.WithURLs(&api.URL, &api.URL))...)
	if err != nil {
		t.Fatal(err)
	}
	return gh
}

func openIssue(ctx context.Context, gh *github.Client) policy.Report {
	ctx, op := policy.Begin(ctx, "")
	_, _, err := gh.Issues.Create(ctx, "owner", "repo", github.CreateIssueRequest{Title: "It broke"})
	rep := op.Report(err)
	return rep
}

func quotaSpent(r reply) reply {
	return r.with("X-RateLimit-Remaining", "0").with("X-RateLimit-Reset", strconv.FormatInt(time.Now().Add(time.Hour).Unix(), 10))
}

func TestGitHubOpensAnIssueAtMostOnce(t *testing.T) {
	for name, c := range map[string]struct {
		first             reply
		want              policy.Outcome
		arrivals, applied int
	}{
		"lost answer":                       {issue.thenLost(), policy.Unknown, 1, 1},
		"502":                               {failure(502, "").afterApplying(), policy.Unknown, 1, 1},
		"secondary limit":                   {failure(403, `{"message":"secondary rate limit"}`).with("Retry-After", "0"), policy.Succeeded, 2, 1},
		"forbidden":                         {failure(403, `{"message":"not accessible"}`), policy.Permanent, 1, 0},
		"202, which the SDK makes an error": {failure(202, "{}").afterApplying(), policy.Succeeded, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			api := newMock(t, c.first, issue)
			wantOutcome(t, openIssue(t.Context(), gitHubClient(t, chain(t, policy.GitHub()), api)), c.want)
			api.want(t, c.arrivals, c.applied)
			for _, a := range api.ledger() {
				if a.header.Get("Authorization") != "Bearer mock" || a.header.Get("Idempotency-Key") != "" {
					t.Errorf("sent %v", a.header)
				}
			}
		})
	}
}

func TestGitHubSpentQuotaIsNotAppliedAndHoldsBackTheNextCall(t *testing.T) {
	api := newMock(t, quotaSpent(failure(403, `{"message":"API rate limit exceeded"}`)))
	gh := gitHubClient(t, chain(t, policy.GitHub()), api)

	rep := openIssue(t.Context(), gh)
	wantOutcome(t, rep, policy.Transient)
	if _, ok := errors.AsType[*github.RateLimitError](rep.Cause); !ok || rep.RetryAfter < 50*time.Minute {
		t.Errorf("got %v", rep.Err())
	}
	rep = openIssue(t.Context(), gh)
	wantOutcome(t, rep, policy.Transient)
	if !errors.Is(rep.Cause, transport.ErrRateLimited) {
		t.Errorf("got %v", rep.Err())
	}
	api.want(t, 1, 0)
}

func TestGitHubSearchHasAQuotaOfItsOwn(t *testing.T) {
	api := newMock(t, quotaSpent(failure(200, `{"items":[]}`)), issue)
	search := policy.Route{Name: "github-search", PathPrefix: "/search", Policy: policy.GitHub()}
	gh := gitHubClient(t, transport.MustNew(policy.GitHub(), transport.WithRoutes(search), transport.WithBase(api.Client().Transport)), api)
	if _, _, err := gh.Search.Issues(t.Context(), "broke", nil); err != nil {
		t.Fatal(err)
	}
	wantOutcome(t, openIssue(t.Context(), gh), policy.Succeeded)
	api.want(t, 2, 1)
}

func TestGitHubReadIsRetried(t *testing.T) {
	api := newMock(t, failure(502, ""), failure(200, `{"number":7}`))
	got, _, err := gitHubClient(t, chain(t, policy.GitHub()), api).Issues.Get(t.Context(), "owner", "repo", 7)
	if err != nil || got.GetNumber() != 7 {
		t.Errorf("got %v, %v", got, err)
	}
	api.want(t, 2, 0)
}
