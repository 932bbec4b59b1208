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

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestTheSecondOfTwoWorkersWaitsForTheFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inBubble(t, policy.Keyed(), transporttest.Slow(500*time.Millisecond))
		work := func() ended {
			ctx, _ := policy.Begin(t.Context(), "order-9")
			return r.post(ctx)
		}
		first := make(chan ended)
		go func() { first <- work() }()
		synctest.Wait()
		if second := work(); second.Outcome != policy.Succeeded || !second.Replayed || second.SettledBy != policy.SettledByRecord {
			t.Errorf("the second worker got %+v", second.Report)
		}
		if got := <-first; got.Outcome != policy.Succeeded || got.Replayed || r.api.Applied() != 1 {
			t.Errorf("the first got %+v, with %d applied", got.Report, r.api.Applied())
		}
	})
}

func TestDoDoesNotSayThatItsFunctionsLastingKeyIsNew(t *testing.T) {
	for key, want := range map[string]policy.Outcome{
		idempotencykey.Derive("order-9", "pay"): policy.Unknown,
		"order-9":                               policy.Unknown,
		"0b9f3c1e-6a41-4d0e-9a55-3f1c2b7d8e90":  policy.Permanent,
		"":                                      policy.Permanent,
	} {
		namedBubble(t, key, func(t *testing.T) {
			rt := over(baseFunc(func(*http.Request) (*http.Response, error) { return reply(http.StatusConflict), nil }), policy.Keyed())
			_, err := policy.Do(t.Context(), policy.Keyed(), func(ctx context.Context) (int, error) {
				req := request(ctx, http.MethodPost, apiURL, "charge")
				if key != "" {
					req.Header.Set("Idempotency-Key", key)
				}
				return 0, callThrough(rt, req).Err()
			})
			if got := policy.OutcomeOf(err); got != want {
				t.Errorf("got %v, want %v", got, want)
			}
		})
	}
}

func TestARejectionThatSpeaksOfTheKeyIsNoProof(t *testing.T) {
	for name, c := range map[string]struct {
		p        policy.Policy
		status   int
		body     string
		outcome  policy.Outcome
		attempts int
	}{
		"our inbox, reused":  {policy.Keyed(), 422, `{"type":"urn:saferetry:inbox:key-reused"}`, policy.Unknown, 1},
		"the same, unkeyed":  {policy.Unkeyed(), 422, `{"type":"urn:saferetry:inbox:key-reused"}`, policy.Unknown, 1},
		"in progress":        {policy.Keyed(), 409, `{"title":"A request with this key is in progress"}`, policy.Unknown, 4},
		"the same, no retry": {policy.Unkeyed(), 409, `{"title":"A request with this key is in progress"}`, policy.Unknown, 1},
		"the draft, reused":  {policy.IETF(), 422, `{"title":"Idempotency-Key is already used"}`, policy.Unknown, 1},
		"the draft, 409":     {policy.IETF(), 409, ``, policy.Unknown, 4},
		"Stripe, reused":     {policy.Stripe(), 400, `{"error":{"type":"idempotency_error"}}`, policy.Unknown, 1},
		"Mollie, reused":     {policy.Mollie(), 400, `{"detail":"The idempotency key was sent with other parameters"}`, policy.Unknown, 1},
		"Mollie, 409":        {policy.Mollie(), 409, ``, policy.Unknown, 4},
		"Adyen, in progress": {policy.Adyen(), 422, `{"status":422,"errorCode":"704"}`, policy.Unknown, 4},
		"PayPal, reused":     {policy.PayPal(), 422, `{"details":[{"issue":"DUPLICATE_REQUEST_ID"}]}`, policy.Unknown, 1},
		"Square, reused":     {policy.Keyed(), 400, `{"errors":[{"code":"IDEMPOTENCY_KEY_REUSED"}]}`, policy.Unknown, 1},

		"out of stock":    {policy.Keyed(), 409, `{"error":"out of stock"}`, policy.Permanent, 1},
		"a taken name":    {policy.Keyed(), 409, `duplicate key value violates unique constraint`, policy.Permanent, 1},
		"a bad amount":    {policy.Stripe(), 400, `{"error":{"type":"invalid_request_error"}}`, policy.Permanent, 1},
		"a malformed key": {policy.Keyed(), 400, `{"title":"The idempotency key is malformed"}`, policy.Permanent, 1},
		"a declined card": {policy.Keyed(), 402, `{"idempotency_key":"order-9"}`, policy.Permanent, 1},
	} {
		t.Run(name, func(t *testing.T) {
			rt := over(baseFunc(func(*http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: c.status, Body: io.NopCloser(strings.NewReader(c.body))}, nil
			}), briefly(c.p))
			ctx, _ := policy.Begin(t.Context(), "order-9")
			got := callThrough(rt, request(ctx, "POST", apiURL, "x"))
			if got.want(t, c.outcome, c.attempts); got.body != c.body {
				t.Errorf("the caller read %q", got.body)
			}
		})
	}
}

func TestARedeliveryWithANewTimestampIsUnknown(t *testing.T) {
	r := onSockets(t, policy.Keyed())
	deliver := func(body string) ended {
		req := request(t.Context(), "POST", r.api.URL, body)
		req.Header.Set("Idempotency-Key", "order-9")
		return exchangeWith(r.client, req)
	}
	deliver("at=1").want(t, policy.Succeeded, 1)
	again := deliver("at=2")
	again.want(t, policy.Unknown, 1)
	again.wantReason(t, policy.ReasonKeyReused)
	if failed, ok := errors.AsType[*policy.Error](again.err); !ok || failed.Response.StatusCode != http.StatusUnprocessableEntity {
		t.Errorf("a bare call's error is %v", again.err)
	}
}
