package sdk_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

var token = failure(200, `{"access_token":"t1","token_type":"bearer","expires_in":3600}`)

// unsent says that a request which got no token was not sent.
type unsent struct{ oauth2.TokenSource }

func (s unsent) Token() (*oauth2.Token, error) {
	token, err := s.TokenSource.Token()
	return token, policy.Mark(err, policy.Transient)
}

func authorizedClient(rt http.RoundTripper, tokens *mock) *http.Client {
	credentials := clientcredentials.Config{ClientID: "id", ClientSecret: "mock", TokenURL: tokens.URL, AuthStyle: oauth2.AuthStyleInHeader}

	forTokens := context.WithValue(transport.AsRead(context.Background()), oauth2.HTTPClient, &http.Client{Transport: rt})
	client := &http.Client{Transport: &oauth2.Transport{Source: unsent{credentials.TokenSource(forTokens)}, Base: rt}}
	return client
}

func post(ctx context.Context, client *http.Client, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader("amount=1"))
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func TestOAuth2FailedTokenFetchIsNotApplied(t *testing.T) {
	for name, c := range map[string]struct {
		answer  reply
		fetches int
	}{
		"rejected":    {failure(401, `{"error":"invalid_client"}`), 1},
		"down":        {failure(503, ""), 4},
		"lost answer": {token.thenLost(), 4},
		"no token":    {failure(200, `{}`), 1},
	} {
		t.Run(name, func(t *testing.T) {
			tokens, api := newMock(t, c.answer), newMock(t, applied("{}"))
			client := authorizedClient(chain(t, policy.Keyed()), tokens)
			ctx, op := policy.Begin(t.Context(), "order-9")
			wantOutcome(t, op.Report(post(ctx, client, api.URL)), policy.Transient)
			tokens.want(t, c.fetches, 0)
			api.want(t, 0, 0)
		})
	}
}

func TestOAuth2TokenAndWriteAreRetriedApart(t *testing.T) {
	tokens, api := newMock(t, token.thenLost(), token), newMock(t, applied("{}").thenLost())
	ctx, op := policy.Begin(t.Context(), "order-9")
	wantOutcome(t, op.Report(post(ctx, authorizedClient(chain(t, policy.Keyed()), tokens), api.URL)), policy.Succeeded)
	tokens.want(t, 2, 0)
	api.want(t, 2, 1)
	for i, a := range api.ledger() {
		if a.header.Get("Authorization") != "Bearer t1" || a.header.Get("Idempotency-Key") != "order-9" || tokens.ledger()[i].header.Get("Idempotency-Key") != "" {
			t.Errorf("the write had %v, and the token request %v", a.header, tokens.ledger()[i].header)
		}
	}
}

func TestOAuth2FailedTokenFetchDoesNotLiftEarlierDoubt(t *testing.T) {
	expired := failure(200, `{"access_token":"t1","expires_in":1}`) // inside oauth2's margin
	tokens, api := newMock(t, expired, failure(401, "")), newMock(t, applied("{}"))
	client := authorizedClient(chain(t, policy.Unkeyed(), transporttest.Succeed, transporttest.ApplyThenDrop), tokens)
	ctx, op := policy.Begin(t.Context(), "order-9")
	_ = post(ctx, client, api.URL)
	wantOutcome(t, op.Report(post(ctx, client, api.URL)), policy.Unknown)
	tokens.want(t, 2, 0)
	api.want(t, 1, 1)

	ctx, op = policy.Resume(t.Context(), "order-9")
	wantOutcome(t, op.Report(post(ctx, client, api.URL)), policy.Unknown)
}

// The token request has a report of its own, which is in the write's error.
func TestOAuth2TokensReportIsNotTakenForTheWrites(t *testing.T) {
	tokens, api := newMock(t, token.thenLost()), newMock(t, applied("{}"))
	ctx, _ := policy.Resume(t.Context(), "order-9")
	err := post(ctx, authorizedClient(chain(t, policy.Keyed()), tokens), api.URL)
	wantOutcome(t, transport.ReportOf(nil, err), policy.Unknown)
}
