package transport_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// payWithHeader has its own operation, whose write brings the key.
func (r *rig) payWithHeader(ctx context.Context, key, body string) policy.Report {
	ctx, op := policy.Begin(ctx, "")
	req := request(ctx, "POST", r.api.URL+"/charges", body)
	req.Header.Set("Idempotency-Key", key)
	return op.Report(exchangeWith(r.client, req).err)
}

func TestAKeyInTheHeaderTellsWritesApart(t *testing.T) {
	begun, _ := policy.Begin(t.Context(), "")
	resumed, _ := policy.Resume(t.Context(), "job-1")
	for name, ctx := range map[string]context.Context{"Begin": begun, "Resume": resumed} {
		r := onSockets(t, policy.Keyed())
		for _, key := range []string{idempotencykey.Derive("order-1"), idempotencykey.Derive("order-2"), "pay-9", "pay-10"} {
			if got := r.payWithHeader(ctx, key, "amount=5").Outcome; got != policy.Succeeded {
				t.Errorf("inside %s, %s: %v", name, key, got)
			}
		}
		r.wantLedger(4, 4)
	}
}

func TestAKeyInTheHeaderShowsARepeat(t *testing.T) {
	for _, p := range []policy.Policy{policy.Unkeyed(), policy.Keyed()} {
		p.Retry.MaxAttempts = 1
		second := transporttest.Succeed
		if p.Keyed {
			second = transporttest.Refuse(429)
		}
		r := onSockets(t, p, transporttest.ApplyThenDrop, second)
		ctx, _ := policy.Begin(t.Context(), "")
		for try := range 2 {
			got := r.payWithHeader(ctx, idempotencykey.Derive("order-9"), fmt.Sprint("at=", try))
			if got.Outcome != policy.Unknown || r.api.Applied() != 1 {
				t.Errorf("keyed %v: %v, applied %d times", p.Keyed, got.Outcome, r.api.Applied())
			}
		}
	}
}

func TestAKeyInTheHeaderThatAnSDKMadeIsNotBelieved(t *testing.T) {
	begun, _ := policy.Begin(t.Context(), "")
	resumed, _ := policy.Resume(t.Context(), "job-1")
	for ctx, applied := range map[context.Context]int{begun: 1, resumed: 0} {
		r := onSockets(t, policy.Keyed())
		r.payWithHeader(ctx, "1767157933000000001_abcdef", "amount=5")
		r.payWithHeader(ctx, "1767157933000000002_uvwxyz", "amount=5")
		r.wantLedger(applied, applied)
	}
}

func TestOneKeyInTheHeaderGoesToEachSubscriber(t *testing.T) {
	outer, _ := policy.Begin(t.Context(), "")
	for range 3 {
		r := onSockets(t, policy.Keyed())
		if got := r.payWithHeader(outer, idempotencykey.Derive("event-9"), "paid").Outcome; got != policy.Succeeded {
			t.Error(got)
		}
		r.wantLedger(1, 1)
	}
}

func TestALoopOverSubscribersRemembersEach(t *testing.T) {
	for _, key := range []string{idempotencykey.Derive("event-9"), ""} {
		for _, p := range []policy.Policy{once(policy.Unkeyed()), once(policy.Keyed())} {
			script := []transporttest.Fault{transporttest.Succeed}
			if p.Keyed {
				script = append(script, transporttest.Refuse(429))
			}
			subscribers := []*rig{onSockets(t, p, script...), onSockets(t, p, script...), onSockets(t, p, transporttest.Refuse(429))}
			outer, _ := policy.Begin(t.Context(), "")
			for round := range 2 { // the last one's refusal makes the caller start again
				for i, r := range subscribers {
					got := r.payWithHeader(outer, key, "paid").Outcome
					if applied := r.api.Applied(); applied > 1 || applied == 1 && got == policy.Transient || applied == 0 && round == 1 && !p.Keyed {
						t.Errorf("key %q, keyed %v, subscriber %d: %v, applied %d times", key, p.Keyed, i, got, applied)
					}
				}
			}
		}
	}
}

func TestOneKeyInTheHeaderIsOneWriteWithinAKeyStore(t *testing.T) {
	p := once(policy.Keyed())
	p.Key.Store = "payments"
	east, west := onSockets(t, p), onSockets(t, p, transporttest.Refuse(429))
	outer, _ := policy.Begin(t.Context(), "")
	east.payWithHeader(outer, idempotencykey.Derive("order-9"), "amount=5") // the caller cannot read its answer, and moves on
	if got := west.payWithHeader(outer, idempotencykey.Derive("order-9"), "amount=5").Outcome; got != policy.Unknown {
		t.Errorf("%v, applied %d times", got, east.api.Applied())
	}
	east.wantLedger(1, 1)
}

func TestAnIdenticalWriteIsOneWriteWithinAKeyStore(t *testing.T) {
	p := once(policy.Keyed())
	p.Key.Store = "payments"
	for name, c := range map[string]struct {
		first transporttest.Fault
		keys  [3]string
	}{
		"applied":  {transporttest.Succeed, [3]string{}},
		"in doubt": {transporttest.ApplyThenDrop, [3]string{"pay-try-1", "pay-try-2", "pay-try-3"}},
	} {
		east, west := onSockets(t, p, c.first), onSockets(t, p, c.first)
		outer, _ := policy.Begin(t.Context(), "")
		for try, r := range []*rig{east, west, east} { // the caller cannot read an answer, and moves on
			ctx, _ := policy.Begin(outer, c.keys[try])
			r.post(ctx)
		}
		if east.api.Applied() != 1 || west.api.Applied() != 0 {
			t.Errorf("%s: applied %d times in the east, and %d in the west", name, east.api.Applied(), west.api.Applied())
		}
	}
}

func TestAHostIsNoSecondSubscriberUnderAnotherPolicy(t *testing.T) {
	p := once(policy.Unkeyed())
	r := onSockets(t, p)
	outer, _ := policy.Begin(t.Context(), "")
	r.payWithHeader(outer, idempotencykey.Derive("order-9"), "amount=5")
	p.Key.Store = "payments"
	r.client.Transport = over(r.api.Base(), p)
	r.payWithHeader(outer, idempotencykey.Derive("order-9"), "amount=5")
	r.wantLedger(1, 1)
}
