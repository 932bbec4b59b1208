package transport_test

import (
	"context"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestAnObserverCanBeAddedAndStoppedWhileRunning(t *testing.T) {
	var heard [2]int
	counter := func(n *int) func(context.Context, transport.Event) {
		return func(_ context.Context, e transport.Event) {
			if e.Kind == transport.EventCall {
				*n++
			}
		}
	}
	rt := over(answering(reply(200)), policy.Keyed(), transport.WithObserver(counter(&heard[0])))
	readThrough(t.Context(), rt)
	stop := rt.Observe(counter(&heard[1]))
	readThrough(t.Context(), rt)
	stop()
	stop()
	readThrough(t.Context(), rt)
	if heard != [2]int{3, 1} {
		t.Errorf("the observers heard of %v calls, want [3 1]", heard)
	}
}
