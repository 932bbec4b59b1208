package transport_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestARefusedRetryDoesNotPassForAWriteThatNeverLeft(t *testing.T) {
	opens, limited := policy.Keyed(), policy.Keyed()
	opens.Breaker = policy.Breaker{Failures: 1, FailingFor: time.Nanosecond, OpenFor: time.Minute}
	limited.Rate.PerSecond = 0.001
	for refusal, p := range map[error]policy.Policy{circuit.ErrOpen: opens, transport.ErrRateLimited: limited} {
		r, standby := onSockets(t, p, transporttest.ApplyThenDrop), onSockets(t, policy.Keyed())
		if errors.Is(r.post(t.Context()).err, refusal) {
			standby.post(t.Context())
		}
		if applied := r.api.Applied() + standby.api.Applied(); applied != 1 {
			t.Errorf("%v: applied %d times", refusal, applied)
		}
		if err := r.post(t.Context()).err; !errors.Is(err, refusal) {
			t.Errorf("a write that never left: %v", err)
		}
	}
}

func TestARefusedRetryUnderDoDoesNotPassForAWriteThatNeverLeft(t *testing.T) {
	opens, limited := policy.Keyed(), policy.Keyed()
	opens.Breaker = policy.Breaker{Failures: 1, FailingFor: time.Nanosecond, OpenFor: time.Minute}
	limited.Rate.PerSecond = 0.001
	for refusal, p := range map[error]policy.Policy{circuit.ErrOpen: opens, transport.ErrRateLimited: limited} {
		r, standby := onSockets(t, p, transporttest.ApplyThenDrop), onSockets(t, policy.Keyed())
		pay := func(ctx context.Context) (bool, error) { return true, r.post(ctx).err }
		if _, err := policy.Do(t.Context(), policy.Keyed(), pay); errors.Is(err, refusal) {
			standby.post(t.Context())
		}
		if applied := r.api.Applied() + standby.api.Applied(); applied != 1 {
			t.Errorf("%v: applied %d times", refusal, applied)
		}
		if _, err := policy.Do(t.Context(), policy.Keyed(), pay); !errors.Is(err, refusal) {
			t.Errorf("a write that never left: %v", err)
		}
	}
}
