package policy_test

import (
	"context"
	"io"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
)

// publishItem stands for a function that begins its own operation, and writes without the chain.
//
//go:noinline
func publishItem(ctx context.Context, p policy.Policy, key string, send func() error) (*policy.Operation, error) {
	p.Retry.MaxAttempts = 1
	ctx, op := policy.Begin(ctx, key)
	_, err := policy.Do(ctx, p, func(ctx context.Context) (int, error) { policy.KeyOf(ctx); return 0, send() })
	return op, err
}

func TestAnItemWhoseRepeatSucceededHoldsUpNoOther(t *testing.T) {
	batch, _ := policy.Begin(t.Context(), "")
	first, second := idempotencykey.New(), idempotencykey.New()
	for i, try := range []struct {
		key  string
		ends error
		runs bool
	}{{first, io.EOF, true}, {second, nil, false}, {first, nil, true}, {second, nil, true}} {
		ran := false
		if _, err := publishItem(batch, policy.Keyed(), try.key, func() error { ran = true; return try.ends }); ran != try.runs {
			t.Errorf("try %d ran: %t, and ended with %v", i+1, ran, err)
		}
	}
}

func TestSettlingOneItemLeavesTheDoubtOfAnother(t *testing.T) {
	for _, keys := range [][2]string{{"", ""}, {"pay-9", "pay-10"}, {idempotencykey.New(), idempotencykey.New()}} {
		batch, _ := policy.Begin(t.Context(), "")
		runs := 0
		publishFirst := func() {
			_, _ = publishItem(batch, policy.Unkeyed(), keys[0], func() error { runs++; return io.EOF })
		}
		second, _ := publishItem(batch, policy.Unkeyed(), keys[1], func() error {
			publishFirst() // the two overlap
			return io.EOF
		})
		if err := second.Settle(policy.Applied); err != nil {
			t.Fatal(err)
		}
		if publishFirst(); runs != 1 {
			t.Errorf("under %q, the first item ran %d times", keys, runs)
		}
	}
}

func TestARetryUnderTheReportsKeyKeepsTheDoubt(t *testing.T) {
	for p, runs := range map[policy.Policy]bool{policy.Keyed(): true, policy.Unkeyed(): false} {
		batch, _ := policy.Begin(t.Context(), "")
		first, _ := publishItem(batch, p, "", func() error { return io.EOF })
		ran := false
		_, err := publishItem(batch, p, first.Key(), func() error { ran = true; return policy.Mark(io.EOF, policy.Transient) })
		if policy.OutcomeOf(err) != policy.Unknown || ran != runs {
			t.Errorf("keyed %t: ran %t, and ended with %v", p.Keyed, ran, err)
		}
	}
}
