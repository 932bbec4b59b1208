package operation

import (
	"testing"

	"github.com/saferetry/saferetry/internal/safety"
)

func TestAStandInKnowsThatItsKeyIsAnotherRequests(t *testing.T) {
	for _, reused := range []bool{false, true} {
		sent := safety.Memory{Protection: safety.Protection{Basis: safety.Key, Key: "order-9"}, Sent: true, Reused: reused}
		ctx, outer := Restore(t.Context(), sent, true)
		_, inner := Begin(ctx, "")
		if inner.StandIn(outer); inner.KeyReused() != reused {
			t.Errorf("the outer key's reuse is %t, and the inner one's is not", reused)
		}
	}
}
