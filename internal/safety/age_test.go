package safety_test

import (
	"testing"
	"time"
	"unsafe"

	"github.com/saferetry/saferetry/internal/safety"
)

// afterSuspend returns what time.Now gives on a machine that has slept since then.
// Package time has no way to move one of its two clocks alone.
func afterSuspend(t *testing.T, then time.Time, slept time.Duration) time.Time {
	t.Helper()
	now := then.Add(slept)
	(*struct{ wall, monotonic time.Duration })(unsafe.Pointer(&now)).monotonic -= slept
	if now.Sub(then) != 0 || now.Round(0).Sub(then) != slept {
		t.Skip("time.Time has another layout")
	}
	return now
}

func TestAKeyAgesWhileTheMachineIsSuspended(t *testing.T) {
	sent := time.Now()
	a := safety.Attempt{Protection: safety.Protection{Basis: safety.Key, Key: "k"}, Now: sent, Takes: time.Second, Retention: time.Hour}
	state, _ := safety.State{}.Admit(a)
	state = state.Record(safety.Result{Outcome: safety.Unknown, Under: a.Protection, At: sent})

	for slept, want := range map[time.Duration]safety.Refusal{time.Minute: safety.Admitted, 2 * time.Hour: safety.Expired} {
		a.Now = afterSuspend(t, sent, slept)
		if got := state.Refuses(a); got != want {
			t.Errorf("after %v: the refusal is %q, want %q", slept, got, want)
		}
	}
}
