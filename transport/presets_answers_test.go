package transport_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestPresetsReadALastingAnswerAsTheVendorMeansIt(t *testing.T) {
	goCardless := policy.Policy{Keyed: true, Answers: policy.Answers{Errors: policy.GoCardlessErrors}}
	for name, c := range map[string]struct {
		policy   policy.Policy
		method   string
		answer   *http.Response
		body     string
		want     policy.Outcome
		attempts int
	}{
		"Adyen, refused":             {policy.Adyen(), "POST", reply(200), `{"resultCode": "Refused"}`, policy.Permanent, 1},
		"Adyen, pending":             {policy.Adyen(), "POST", reply(200), `{"resultCode": "Pending"}`, policy.Succeeded, 1},
		"Adyen, invalid":             {policy.Adyen(), "POST", reply(422), `{"errorCode": "130"}`, policy.Permanent, 1},
		"Adyen, 422 with no code":    {policy.Adyen(), "POST", reply(422), ``, policy.Unknown, 1},
		"Adyen, in progress":         {policy.Adyen(), "POST", reply(422), `{"errorCode": "704"}`, policy.Unknown, 4},
		"Adyen, transient":           {policy.Adyen(), "POST", reply(503, "transient-error", "true"), ``, policy.Transient, 4},
		"Checkout.com, 429":          {policy.CheckoutCom(), "POST", reply(429), ``, policy.Transient, 4},
		"Stripe, 409 to a read":      {policy.Stripe(), "GET", reply(409), ``, policy.Transient, 4},
		"Stripe, 409 that will last": {policy.Stripe(), "GET", reply(409, "Stripe-Should-Retry", "false"), ``, policy.Permanent, 1},
		"OpenAI, 409":                {policy.OpenAI(), "POST", reply(409), ``, policy.Transient, 4},
		"OpenAI, no credit":          {policy.OpenAI(), "POST", reply(429), `{"error": {"code": "insufficient_quota"}}`, policy.Permanent, 1},
		"GitHub, limit in the body":  {policy.GitHub(), "POST", reply(403), `{"message": "a secondary rate limit"}`, policy.Transient, 1},
		"GoCardless, created before": {goCardless, "POST", reply(409), `{"error": {"errors": [{"reason": "idempotent_creation_conflict"}]}}`, policy.Succeeded, 1},
		"OASIS, key forgotten":       {policy.OASIS(), "POST", reply(412, "Repeatability-Result", "rejected"), ``, policy.Unknown, 1},
		"413 for now":                {policy.Unkeyed(), "POST", reply(413, "Retry-After", "1"), ``, policy.Transient, 4},
		"413 for good":               {policy.Unkeyed(), "POST", reply(413), ``, policy.Permanent, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			base := baseFunc(func(*http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: c.answer.StatusCode, Header: c.answer.Header, Body: io.NopCloser(strings.NewReader(c.body))}, nil
			})
			req := request(t.Context(), c.method, apiURL, "")
			req.Header.Set(c.policy.WithDefaults().Key.Header, "order-9") // it may have been sent before
			if got := callThrough(over(base, c.policy), req); got.Outcome != c.want || got.Attempts != c.attempts {
				t.Errorf("%s: %v after %d attempts, want %v after %d", name, got.Outcome, got.Attempts, c.want, c.attempts)
			}
		})
	}
}

func TestAdyensStoredRefusalSettlesALostAnswer(t *testing.T) {
	vendorPlay(t, policy.Adyen(), vendorAdyen, []vendorCase{
		{name: "refused", moves: []vendorMove{{status: 200, body: `{"resultCode": "Refused"}`, lost: true}}, outcome: policy.Permanent, sent: 2, applied: 1},
	})
}

func TestIETFQuotesTheCallersKey(t *testing.T) {
	for given, want := range map[string]string{`abc`: `"abc"`, `"abc";v=1`: `"abc";v=1`} {
		base, req := answering(reply(200)), request(t.Context(), "POST", apiURL, "x")
		req.Header.Set("Idempotency-Key", given)
		got := callThrough(over(base, policy.IETF()), req)
		if sent := base.requests[0].Header.Get("Idempotency-Key"); sent != want || got.Key != "abc" || req.Header.Get("Idempotency-Key") != given {
			t.Errorf("%s was sent as %s, and reported as %s", given, sent, got.Key)
		}
	}
}

func TestOASISKeepsTheFirstTimeAcrossProcesses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var times []string
		p := policy.OASIS()
		p.Retry.MaxAttempts = 1
		rt := over(baseFunc(func(req *http.Request) (*http.Response, error) {
			times = append(times, req.Header.Get("Repeatability-First-Sent"))
			return nil, errors.New("no answer")
		}), p)
		send := func(ctx context.Context) ended { return callThrough(rt, request(ctx, "POST", apiURL, "x")) }

		ctx, op := policy.Begin(t.Context(), "")
		send(ctx)
		for range 2 { // within the retention, and then past it
			time.Sleep(3 * time.Minute)
			ctx, _, _ = policy.Restore(t.Context(), op.Ticket())
			send(ctx)
		}
		ctx, _ = policy.Resume(t.Context(), op.Key())
		if got := send(ctx); got.Outcome != policy.Unknown || !errors.Is(got.err, transport.ErrOperation) || !strings.Contains(got.err.Error(), "policy.Restore") {
			t.Errorf("without a ticket: %v", got.err)
		}
		if len(times) != 2 || times[0] != "Sat, 01 Jan 2000 00:00:00 GMT" || times[1] != times[0] {
			t.Errorf("sent %q", times)
		}
	})
}
