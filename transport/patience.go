package transport

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
)

// Under a steady excess of demand, a queue grows until each attempt reaches the
// front at its deadline. Every write would then be sent too late to be answered,
// and end Unknown. So a wait must end early enough to leave time for the answer.

// answerTimes estimates how long a host takes to answer.
type answerTimes struct {
	mu         sync.Mutex
	mean, peak time.Duration
}

func (a *answerTimes) note(took time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.peak == 0 {
		a.mean = took
	}
	a.mean += (took - a.mean) / 16
	a.peak = max(took, a.peak-(a.peak-a.mean)/256)
}

// needed returns how much of its time an attempt should keep for the answer.
// That is enough for a slow answer or, if it has less, for a usual one.
func (a *answerTimes) needed(has time.Duration) time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	slow := a.peak + (a.peak-a.mean)/2 + a.peak/10
	return min(slow, max(a.mean, has-has/5))
}

// timeAnswer notes how long the host took over an attempt that has passed a gate.
func (x *exchange) timeAnswer(r *result) {
	if r.local || x.call.isStream() {
		return
	}
	switch {
	case r.health == circuit.Success:
		x.host.answers.note(r.took)
	case errors.Is(r.err, context.DeadlineExceeded) && r.took >= x.host.answers.needed(0):
		x.host.answers.note(r.took + r.took/2) // the answer would have taken longer
	}
}

// answerTime returns the time that an attempt must have left after a wait,
// which it began with so much.
func (x *exchange) answerTime(had time.Duration) time.Duration {
	if had == policy.Forever {
		return 0
	}
	needed := x.host.answers.needed(had)
	if !x.call.read {
		return max(needed, had/10) // in case the host slows down, or has not been timed yet
	}
	return needed
}

// waitWithin returns a context for a wait that keeps some of the call's time back.
func (x *exchange) waitWithin(keep time.Duration) (context.Context, context.CancelFunc) {
	if left := x.timeLeft(); left != policy.Forever {
		return context.WithTimeout(x.req.Context(), left-keep)
	}
	return context.WithCancel(x.req.Context())
}

// tooLate returns an error if an attempt, which had so much time before it
// waited, has too little left to be answered.
func (x *exchange) tooLate(had time.Duration) error {
	if err := interruption(x.req); err != nil {
		return err
	}
	left := x.timeLeft()
	if waited := had - left; waited >= time.Millisecond && left < x.answerTime(had) {
		return fmt.Errorf("its turn came with %v left, too little for an answer: %w", max(left, 0).Round(time.Millisecond), context.DeadlineExceeded)
	}
	return nil
}
