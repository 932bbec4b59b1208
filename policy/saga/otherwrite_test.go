package saga_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
)

func TestAnInquiryDoesNotSpeakForAStepsOtherWriteAfterACrash(t *testing.T) {
	for name, c := range map[string]struct {
		script []fault
		pay    func(context.Context, *shop) error
		ledger string
	}{
		"a write under its own Begin": {nil, func(ctx context.Context, s *shop) error {
			ctx, _ = policy.Begin(ctx, "")
			_, err := s.call(ctx, http.MethodPost, "card")
			return err
		}, "reserve card"},
		"a fallback after a decline": {[]fault{ok, rejected}, func(ctx context.Context, s *shop) error {
			_, err := s.call(ctx, http.MethodPost, "card")
			if err != nil {
				_, err = policy.Do(ctx, policy.Keyed(), func(ctx context.Context) (int, error) { return s.call(ctx, http.MethodPost, "wallet") })
			}
			return err
		}, "reserve (card) wallet"},
	} {
		for _, cancelled := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					s := newShop(t, true, c.script...)
					checkout := define(t, config{Name: "checkout", Steps: []saga.Step[order]{
						{Name: "reserve", Do: s.post("reserve"), Undo: s.post("release")},
						{
							Name: "pay", Policy: policy.Keyed(), Settle: time.Minute,
							Do:      func(ctx context.Context, _ *order) error { return c.pay(ctx, s) },
							Inquire: func(ctx context.Context, _ *order) (saga.Finding, error) { return s.truth(policy.KeyOf(ctx)), nil },
						},
					}})
					state := crash(t, checkout, checkout.Advance(t.Context(), start(t, checkout), time.Now()), true)
					if cancelled {
						state = state.Cancel()
					}
					time.Sleep(5 * time.Minute)
					s.want(t, resume(t, checkout, state), saga.Halted, c.ledger)
				})
			})
		}
	}
}
