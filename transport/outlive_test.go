package transport_test

import (
	"context"
	"errors"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// The function gives up on an SDK that is waiting to retry, in a goroutine of its own.
func TestAWriteThatDoHasCalledNotAppliedIsNotSentAfterwards(t *testing.T) {
	r := onSockets(t, once(policy.Keyed()), transporttest.Refuse(429))
	var sdks context.Context
	_, err := policy.Do(t.Context(), briefly(policy.Keyed()), func(ctx context.Context) (int, error) {
		sdks = ctx //nolint:fatcontext // the SDK keeps it
		return r.post(ctx).Status, errors.New("timed out")
	})
	if got := policy.OutcomeOf(err); got != policy.Transient {
		t.Fatalf("got %v, want transient", got)
	}
	if late := r.post(sdks); !errors.Is(late.err, transport.ErrOperation) {
		t.Errorf("the SDK's retry got %v", late.err)
	}
	r.wantLedger(1, 0)

	another, _ := policy.Begin(sdks, "")
	callThrough(r.rt, request(another, "POST", r.api.URL+"/audit", "it failed")).want(t, policy.Succeeded, 1)
}
