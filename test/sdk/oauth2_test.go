package sdk_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func token(value string) reply {
	return failure(200, `{"access_token":"`+value+`","token_type":"bearer","expires_in":3600}`)
}

func authorizedClient(t *testing.T, tokens *mock) *http.Client {
	tokenURL := tokens.URL

	credentials := clientcredentials.Config{ClientID: "id", ClientSecret: "secret", TokenURL: tokenURL}
	rt, err := transport.New(policy.Keyed(), transport.WithToken("", credentials.Token))

	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(rt.CloseIdleConnections)
	return &http.Client{Transport: rt}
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
	for name, answer := range map[string]reply{
		"rejected":    failure(401, `{"error":"invalid_client"}`),
		"down":        failure(503, "you sent hunter2"),
		"lost answer": token("t1").thenLost(),
		"no token":    failure(200, `{}`),
	} {
		t.Run(name, func(t *testing.T) {
			tokens, api := newMock(t, answer), newMock(t, applied("{}"))
			client := authorizedClient(t, tokens)
			err := post(t.Context(), client, api.URL)
			wantOutcome(t, transport.ReportOf(nil, err), policy.Transient)
			if _, typed := errors.AsType[*oauth2.RetrieveError](err); typed != (answer.status != 200) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("got %v", err)
			}

			ctx, op := policy.Resume(t.Context(), "order-9")
			wantOutcome(t, op.Report(post(ctx, client, api.URL)), policy.Unknown)
			api.want(t, 0, 0)
		})
	}
}

func TestOAuth2TokenIsRefreshedUnderTheSameKey(t *testing.T) {
	tokens := newMock(t, token("t1"), token("t2"))
	api := newMock(t, applied("{}").thenLost(), failure(401, "").fromTheEdge(), applied("{}"))
	if err := post(t.Context(), authorizedClient(t, tokens), api.URL); err != nil {
		t.Error(err)
	}
	tokens.want(t, 2, 0)
	api.want(t, 3, 1)
	for i, a := range api.ledger() {
		key := api.ledger()[0].header.Get("Idempotency-Key")
		if a.header.Get("Authorization") != "Bearer "+[]string{"t1", "t1", "t2"}[i] || a.header.Get("Idempotency-Key") != key || key == "" {
			t.Errorf("attempt %d had %v", i+1, a.header)
		}
	}
}

// With oauth2's own Transport above the chain, the error of the write holds the
// report of the token request.
func TestOAuth2TokensReportIsNotTakenForTheWrites(t *testing.T) {
	tokens, api, rt := newMock(t, token("t1").thenLost()), newMock(t, applied("{}")), chain(t, policy.Keyed())
	credentials := clientcredentials.Config{TokenURL: tokens.URL, AuthStyle: oauth2.AuthStyleInHeader}
	forTokens := context.WithValue(transport.AsRead(context.Background()), oauth2.HTTPClient, &http.Client{Transport: rt})
	client := &http.Client{Transport: &oauth2.Transport{Source: credentials.TokenSource(forTokens), Base: rt}}

	ctx, _ := policy.Resume(t.Context(), "order-9")
	wantOutcome(t, transport.ReportOf(nil, post(ctx, client, api.URL)), policy.Unknown)
}
