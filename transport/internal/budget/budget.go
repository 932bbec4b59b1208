// Package budget bounds the retries to one host.
//
// A limit on attempts bounds one call, but lets an outage multiply the load by
// that limit. A budget is shared by all calls and earned back by successes, so
// retries stop when they no longer help.
package budget

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/policy"
)

// calm is how long a gap between failures must be for its time to count. Were
// an outage to refill the budget, a slow caller would retry many of its calls.
const calm = time.Minute

// Budget is full as its zero value. Its methods take the rule, which may be
// replaced at any time.
type Budget struct {
	Questions Questions

	owed atomic.Bool // false only while nothing is spent, so that a healthy host's calls take no lock

	mu         sync.Mutex
	spent      float64
	refilledTo time.Time
	calmFrom   time.Time
}

// Left returns the number of tokens.
func (b *Budget) Left(rule *policy.Budget, now time.Time) float64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.left(rule, now)
}

// Take takes a token if there is one.
func (b *Budget) Take(rule *policy.Budget, now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !Covers(b.left(rule, now)) {
		return false
	}
	b.spent++
	b.owed.Store(true)
	return true
}

// Covers reports whether that many tokens pay for a retry. It allows for
// rounding, so that five times 0.2 do.
func Covers(tokens float64) bool { return tokens > 1-1e-9 }

// Add gives tokens back.
func (b *Budget) Add(tokens float64) {
	if !b.owed.Load() {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spent = max(b.spent-tokens, 0)
	b.owed.Store(b.spent > 0)
}

// Failed notes a failed attempt.
func (b *Budget) Failed(rule *policy.Budget, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.left(rule, now)
	b.refilledTo, b.calmFrom = now, now.Add(calm)
}

func (b *Budget) left(rule *policy.Budget, now time.Time) float64 {
	if elapsed := now.Sub(b.refilledTo); elapsed > 0 && !now.Before(b.calmFrom) {
		b.spent = max(b.spent-elapsed.Seconds()*rule.PerSecond, 0)
		b.refilledTo = now
	}
	b.spent = min(b.spent, float64(rule.Tokens))
	return float64(rule.Tokens) - b.spent
}
