package saga

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

// A process that wakes from SIGSTOP has a clock past the deadline, and a timer that
// has not fired. A context with no timer stands for that.
func TestAStepsContextEndsByTheClock(t *testing.T) {
	for name, ended := range map[string]func(context.Context) bool{
		"Err": func(ctx context.Context) bool { return ctx.Err() != nil },
		"a derived context": func(ctx context.Context) bool {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			return ctx.Err() != nil
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			inner, cancel := context.WithCancel(t.Context())
			defer cancel()
			ctx := &punctual{Context: inner, end: time.Now().Add(time.Second), cancel: cancel}
			early := ended(ctx)
			time.Sleep(time.Second)
			if early || !ended(ctx) {
				t.Errorf("%s: it had ended before its time (%v), or not after it", name, early)
			}
		})
	}
}
