package saga_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
)

func TestAStepThatWroteByOtherMeansIsNeitherRepeatedNorUndoneAround(t *testing.T) {
	type wallet = func(context.Context) (int, error)
	for name, c := range map[string]struct {
		p      policy.Policy
		result error
		step   func(context.Context, *shop, wallet) error
	}{
		"the card is declined, and the wallet's answer is lost": {policy.Unkeyed(), io.EOF, func(ctx context.Context, s *shop, pay wallet) error {
			_, _ = s.call(ctx, "POST", "card")
			_, err := policy.Do(ctx, policy.Unkeyed(), pay)
			return err
		}},
		"the wallet pays, and a read is rejected": {policy.Unkeyed(), nil, func(ctx context.Context, s *shop, pay wallet) error {
			_, _ = policy.Do(ctx, policy.Keyed(), pay)
			_, err := s.call(ctx, "GET", "receipt")
			return err
		}},
		"the wallet fails, and forgets the key": {policy.Mollie(), io.EOF, func(ctx context.Context, _ *shop, pay wallet) error {
			_, err := pay(ctx)
			return err
		}},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, paid := newShop(t, true, ok, rejected), 0
			pay := func(ctx context.Context) (int, error) { paid++; return len(policy.KeyOf(ctx)), c.result }
			checkout, err := saga.New(config{Name: "checkout", Steps: []saga.Step[order]{
				{Name: "reserve", Do: s.post("reserve"), Undo: s.post("release")},
				{Name: "pay", Policy: c.p, Do: func(ctx context.Context, _ *order) error { return c.step(ctx, s, pay) }},
			}})
			if err != nil {
				t.Fatal(err)
			}
			if _, err = checkout.Run(t.Context(), "order-9", order{}); paid != 1 || !errors.Is(err, saga.ErrHalted) {
				t.Errorf("%s: paid %d times, %v", name, paid, err)
			}
		})
	}
}
