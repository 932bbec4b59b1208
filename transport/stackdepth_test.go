package transport_test

import (
	"net/http"
	"runtime"
	"testing"

	"github.com/saferetry/saferetry/policy"
)

// The collector walks the stack of every call that waits for its answer.
func TestStepsThatAreOffLeaveTheStack(t *testing.T) {
	var depth int
	base := baseFunc(func(*http.Request) (*http.Response, error) {
		depth = runtime.Callers(0, make([]uintptr, 100))
		return reply(http.StatusOK), nil
	})
	depthOf := func(rt http.RoundTripper) int {
		callThrough(rt, request(t.Context(), "POST", apiURL, "amount=5"))
		return depth
	}
	// Three frames begin the call, and three are the breaker's. The others are retry and send.
	if added := depthOf(over(base, policy.Keyed())) - depthOf(base); added > 8 {
		t.Errorf("a write waits under %d frames of ours, want at most 8", added)
	}
}
