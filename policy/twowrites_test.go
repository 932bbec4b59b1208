package policy_test

import (
	"context"
	"io"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
)

func TestAJobWithTwoWritesKeepsAKeyForEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var paidUnder []string
		pay := func(_ context.Context, key string) error { paidUnder = append(paidUnder, key); return nil }
		queue := &failing{errs: []error{io.EOF, io.EOF, io.EOF, io.EOF, nil}}
		publish := queue.run
		deliver := func(ctx context.Context) error {
			charging, charge := policy.Resume(ctx, idempotencykey.Derive("order-9", "pay"))
			if err := charge.Report(pay(charging, charge.Key())).Err(); err != nil {
				return err
			}
			publishing, _ := policy.Resume(ctx, idempotencykey.Derive("order-9", "publish"))
			_, err := policy.Do(publishing, policy.Keyed(), publish)
			return err
		}

		if first, second := deliver(t.Context()), deliver(t.Context()); policy.OutcomeOf(first) != policy.Unknown || second != nil {
			t.Errorf("the deliveries ended with %v and %v", first, second)
		}
		if keys := slices.Compact(append(paidUnder, queue.keys...)); len(keys) != 2 {
			t.Errorf("the keys are %q, want one for each write", keys)
		}
	})
}
