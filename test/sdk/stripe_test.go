package sdk_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stripe/stripe-go/v85"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

var (
	intent      = applied(`{"id":"pi_1","object":"payment_intent"}`)
	declined    = failure(402, `{"error":{"type":"card_error","code":"card_declined"}}`)
	stripeError = failure(500, `{"error":{"type":"api_error"}}`)
	rateLimited = failure(429, `{"error":{"type":"invalid_request_error","code":"rate_limit"}}`).fromTheEdge()
)

func init() { stripe.DefaultLeveledLogger = &stripe.LeveledLogger{Level: stripe.LevelNull} }

func stripeClient(rt http.RoundTripper, api *mock) *stripe.Client {
	secretKey, mockURL := "sk_test_mock", &api.URL
	sc := stripe.NewClient(secretKey, stripe.WithBackends(stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		HTTPClient:        &http.Client{Transport: rt},
		MaxNetworkRetries: stripe.Int64(0),
		URL:               mockURL, // nil for Stripe itself
	})))
	return sc
}

// retryingStripeClient keeps the SDK's own retries, without their waits.
func retryingStripeClient(rt http.RoundTripper, api *mock) *stripe.Client {
	backends := stripe.NewBackendsWithConfig(&stripe.BackendConfig{HTTPClient: &http.Client{Transport: rt}, URL: &api.URL, MaxNetworkRetries: stripe.Int64(1)})
	backends.API.(*stripe.BackendImplementation).SetNetworkRetriesSleep(false)
	return stripe.NewClient("sk_test_mock", stripe.WithBackends(backends))
}

func pay(ctx context.Context, sc *stripe.Client) (*stripe.PaymentIntent, policy.Report) {
	ctx, op := policy.Resume(ctx, idempotencykey.Derive("order-9", "pay"))
	params := &stripe.PaymentIntentCreateParams{Amount: stripe.Int64(1200), Currency: stripe.String("eur")}
	params.SetIdempotencyKey(op.Key())
	payment, err := sc.V1PaymentIntents.Create(ctx, params)
	rep := op.Report(err)
	return payment, rep
}

// payFirstTime makes a payment that no earlier process can have sent.
func payFirstTime(ctx context.Context, sc *stripe.Client) policy.Report {
	ctx, op := policy.Begin(ctx, "")
	params := &stripe.PaymentIntentCreateParams{Amount: stripe.Int64(1200), Currency: stripe.String("eur")}
	_, err := sc.V1PaymentIntents.Create(ctx, params)
	return op.Report(err)
}

func TestStripeDeclineUnderResumeIsPermanentOnceReplayed(t *testing.T) {
	api := newMock(t, declined)
	_, rep := pay(t.Context(), stripeClient(chain(t, policy.Stripe()), api))
	wantOutcome(t, rep, policy.Permanent)
	api.want(t, 2, 0)
}

func TestStripeLostAnswerIsReplayed(t *testing.T) {
	api := newMock(t, intent.thenLost())
	payment, rep := pay(t.Context(), stripeClient(chain(t, policy.Stripe()), api))
	wantOutcome(t, rep, policy.Succeeded)
	api.want(t, 2, 1)
	for _, a := range api.ledger() {
		if key := a.header.Values("Idempotency-Key"); len(key) != 1 || key[0] != idempotencykey.Derive("order-9", "pay") || a.body != "amount=1200&currency=eur" {
			t.Errorf("got %q with keys %q", a.body, key)
		}
	}
	if payment.ID != "pi_1" {
		t.Errorf("got %+v", payment)
	}
}

func TestStripeErrorsKeepTheirTypeAndGainAnOutcome(t *testing.T) {
	for name, c := range map[string]struct {
		first             reply
		want              policy.Outcome
		arrivals, applied int
	}{
		"decline":          {declined, policy.Permanent, 1, 0},
		"lost decline":     {declined.thenLost(), policy.Permanent, 2, 0},
		"500":              {stripeError.afterApplying().with("Stripe-Should-Retry", "false"), policy.Unknown, 1, 1},
		"500, no advice":   {stripeError.afterApplying(), policy.Unknown, 2, 1},
		"429 at every try": {rateLimited, policy.Transient, 4, 0},
	} {
		t.Run(name, func(t *testing.T) {
			api := newMock(t, c.first)
			rep := payFirstTime(t.Context(), stripeClient(chain(t, policy.Stripe()), api))
			wantOutcome(t, rep, c.want)
			api.want(t, c.arrivals, c.applied)
			if cause, ok := errors.AsType[*stripe.Error](rep.Err()); !ok || cause.HTTPStatusCode != c.first.status {
				t.Errorf("got %v", rep.Err())
			}
		})
	}
}

func TestStripeOwnRetryDoesNotLiftTheDoubt(t *testing.T) {
	once := policy.Stripe()
	once.Retry.MaxAttempts = 1
	brittle := once
	brittle.Breaker = policy.Breaker{Failures: 1, FailingFor: time.Nanosecond, OpenFor: time.Hour}

	for name, c := range map[string]struct {
		rt       *transport.Transport
		arrivals int
		met      func(policy.Report) bool
	}{
		"refused dial": {chain(t, once, transporttest.Succeed, transporttest.FailToConnect), 1, func(r policy.Report) bool { return r.Attempts == 2 }},
		"429":          {chain(t, once), 2, func(r policy.Report) bool { return r.Status == 429 }},
		"open breaker": {chain(t, brittle), 1, func(r policy.Report) bool { return errors.Is(r.Cause, circuit.ErrOpen) }},
	} {
		t.Run(name, func(t *testing.T) {
			api := newMock(t, intent.thenLost(), rateLimited)
			rep := payFirstTime(t.Context(), retryingStripeClient(c.rt, api))
			wantOutcome(t, rep, policy.Unknown)
			api.want(t, c.arrivals, 1)
			if !c.met(rep) {
				t.Errorf("the SDK's retry met something else: %v", rep.Err())
			}
		})
	}
}

func TestStripeOwnRetrySettlesTheOperation(t *testing.T) {
	once := policy.Stripe()
	once.Retry.MaxAttempts = 1
	api := newMock(t, intent.thenLost())
	_, rep := pay(t.Context(), retryingStripeClient(chain(t, once), api))
	wantOutcome(t, rep, policy.Succeeded)
	api.want(t, 2, 1)
}

func TestStripeConfirmOnTheCreatesContextIsRefused(t *testing.T) {
	api := newMock(t, intent)
	sc := retryingStripeClient(chain(t, policy.Stripe()), api)
	ctx, op := policy.Begin(t.Context(), "order-9")
	create, confirm := &stripe.PaymentIntentCreateParams{}, &stripe.PaymentIntentConfirmParams{}
	create.SetIdempotencyKey(op.Key())
	confirm.SetIdempotencyKey(op.Key())

	payment, err := sc.V1PaymentIntents.Create(ctx, create)
	if err != nil {
		t.Fatal(err)
	}
	_, err = sc.V1PaymentIntents.Confirm(ctx, payment.ID, confirm)
	if !errors.Is(err, transport.ErrOperation) || !strings.Contains(err.Error(), "its own policy.Begin") {
		t.Errorf("got %v", err)
	}
	wantOutcome(t, op.Report(err), policy.Unknown)
	api.want(t, 1, 1)
}

func TestStripeOwnKey(t *testing.T) {
	api := newMock(t, intent.thenLost())
	sc := stripeClient(chain(t, policy.Stripe()), api)

	ctx, op := policy.Begin(t.Context(), "order-9")
	_, err := sc.V1PaymentIntents.Create(ctx, nil)
	if !errors.Is(err, transport.ErrOperation) || !strings.Contains(err.Error(), "hand the SDK the operation's key") {
		t.Errorf("beside a given key: %v", err)
	}
	wantOutcome(t, op.Report(err), policy.Permanent)
	api.want(t, 0, 0)

	ctx, op = policy.Begin(t.Context(), "")
	_, err = sc.V1PaymentIntents.Create(ctx, nil)
	wantOutcome(t, op.Report(err), policy.Succeeded)
	api.want(t, 2, 1)
	if sent := api.ledger()[1].header.Get("Idempotency-Key"); op.Report(err).Key != sent {
		t.Errorf("the report has the key %q, but %q was sent", op.Report(err).Key, sent)
	}
}

func TestStripeWriteIsNotRepeatedForAFailedRead(t *testing.T) {
	api := newMock(t, intent, rateLimited)
	sc := stripeClient(chain(t, policy.Stripe()), api)
	_, err := policy.Do(t.Context(), policy.Stripe(), func(ctx context.Context) (*stripe.PaymentIntent, error) {
		params := &stripe.PaymentIntentCreateParams{}
		params.SetIdempotencyKey(policy.KeyOf(ctx))
		payment, err := sc.V1PaymentIntents.Create(ctx, params)
		if err != nil {
			return nil, err
		}
		payment, err = sc.V1PaymentIntents.Retrieve(ctx, payment.ID, nil)
		return payment, policy.Mark(err, policy.Transient)
	})
	if err == nil || policy.OutcomeOf(err) != policy.Succeeded {
		t.Errorf("got %v, want an error that says the write succeeded", err)
	}
	api.want(t, 1+4, 1)
}
