package transport_test

import (
	"context"
	"errors"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestAsReadHoldsInsideAQuery(t *testing.T) {
	for inStock, want := range map[bool]policy.Outcome{false: policy.Permanent, true: policy.Succeeded} {
		stock, shop := onSockets(t, policy.Keyed()), onSockets(t, policy.Keyed())
		ctx, op := policy.Begin(t.Context(), "")
		_, err := policy.Do(transport.AsRead(ctx), policy.Idempotent(), func(ctx context.Context) (bool, error) {
			return inStock, exchangeWith(stock.client, request(ctx, "POST", stock.api.URL+"/search", "sku=1")).Err()
		})
		if err != nil {
			t.Fatal(err)
		}
		if err = policy.Mark(errors.New("out of stock"), policy.Permanent); inStock {
			err = shop.post(ctx).Err()
		}
		if got := op.Report(err).Outcome; got != want || (shop.api.Applied() == 1) != inStock {
			t.Errorf("%v with %d charges, want %v", got, shop.api.Applied(), want)
		}
	}
}

func TestAsReadEndsAtAQueryThatTakesAKey(t *testing.T) {
	r := onSockets(t, policy.Unkeyed(), transporttest.ApplyThenDrop)
	_, err := policy.Do(transport.AsRead(t.Context()), policy.Idempotent(), func(ctx context.Context) (string, error) {
		return policy.KeyOf(ctx), r.post(ctx).Err()
	})
	if r.wantLedger(1, 1); policy.OutcomeOf(err) != policy.Unknown {
		t.Error(err)
	}
}

func TestAQueryMayReadItsOperationsKey(t *testing.T) {
	for inStock, want := range map[bool]policy.Outcome{false: policy.Permanent, true: policy.Succeeded} {
		stock, shop := onSockets(t, policy.Keyed()), onSockets(t, policy.Keyed())
		ctx, op := policy.Begin(t.Context(), "order-9")
		_, err := policy.Do(transport.AsRead(ctx), policy.Idempotent(), func(ctx context.Context) (bool, error) {
			return inStock, exchangeWith(stock.client, request(ctx, "POST", stock.api.URL+"/search", "ref="+op.Key())).Err()
		})
		if err != nil {
			t.Fatal(err)
		}
		if err = policy.Mark(errors.New("out of stock"), policy.Permanent); inStock {
			err = shop.post(ctx).Err()
		}
		if got := op.Report(err).Outcome; got != want || (shop.api.Applied() == 1) != inStock {
			t.Errorf("%v with %d charges, want %v", got, shop.api.Applied(), want)
		}
	}
}

func TestAsReadEndsAtARequestThatIsNoQuery(t *testing.T) {
	for method, key := range map[string]string{"PUT": "", "PATCH": "", "DELETE": "", "POST": idempotencykey.Derive("order-9")} {
		p := policy.Keyed()
		p.Retry.MaxAttempts = 1
		r := onSockets(t, p, transporttest.ApplyThenDrop)
		_, err := policy.Do(transport.AsRead(t.Context()), policy.Idempotent(), func(ctx context.Context) (bool, error) {
			req := request(ctx, method, r.api.URL+"/orders/9", "state=paid")
			if key != "" {
				req.Header.Set("Idempotency-Key", key)
			}
			return true, exchangeWith(r.client, req).Err()
		})
		if r.wantLedger(1, 1); policy.OutcomeOf(err) != policy.Unknown {
			t.Errorf("%s: %v", method, err)
		}
	}
}

func TestAsReadEndsAtAKeyOfTheCallersInThePolicysHeader(t *testing.T) {
	derived := idempotencykey.Derive("order-9")
	for _, c := range []struct{ header, key string }{{"PayPal-Request-Id", ""}, {"PayPal-Request-Id", derived}, {"Idempotency-Key", "pay-9"}} {
		p := once(policy.Keyed())
		p.Key.Header = c.header
		r := newRig(t, transporttest.Config{KeyHeader: c.header, Plan: transporttest.Plan{Script: []transporttest.Fault{transporttest.ApplyThenDrop}}}, p)
		ctx, op := policy.Begin(t.Context(), "")
		_, err := policy.Do(transport.AsRead(ctx), policy.Idempotent(), func(ctx context.Context) (bool, error) {
			req := request(ctx, "POST", r.api.URL+"/charges", "amount=5")
			if req.Header.Set(c.header, c.key); c.key == "" {
				req.Header.Set(c.header, op.Key())
			}
			return true, exchangeWith(r.client, req).Err()
		})
		if r.wantLedger(1, 1); op.Report(err).Outcome != policy.Unknown {
			t.Errorf("%v: %v", c, err)
		}
	}
}
