package policy

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/saferetry/saferetry/internal/field"
)

// Backoff says how long to wait between attempts. The zero value means the default.
type Backoff struct {
	kind        backoffKind
	base, limit time.Duration
}

type backoffKind uint8

const (
	fixed backoffKind = iota + 1
	exponential
)

// Fixed waits exactly that long before each retry. Fixed(0) does not wait.
func Fixed(wait time.Duration) Backoff {
	return Backoff{kind: fixed, base: wait, limit: wait}
}

// Exponential starts at base and doubles up to limit. Each wait is drawn from
// half to one and a half times that, so that callers do not return together.
func Exponential(base, limit time.Duration) Backoff {
	return Backoff{kind: exponential, base: base, limit: limit}
}

// Bounds returns the first and the longest wait, before jitter.
func (b Backoff) Bounds() (base, limit time.Duration) { return b.base, b.limit }

// String describes the backoff, such as "fixed 1s".
func (b Backoff) String() string {
	switch b.kind {
	case fixed:
		return fmt.Sprintf("fixed %v", b.base)
	case exponential:
		return fmt.Sprintf("exponential %v to %v", b.base, b.limit)
	}
	return "default"
}

func (b Backoff) check() error {
	if b.kind == fixed {
		return field.AtLeast("retry.backoff.fixed", b.base, 0)
	}
	return cmp.Or(
		field.AtLeast("retry.backoff.base", b.base, time.Nanosecond),
		field.AtLeast("retry.backoff.max", b.limit, b.base),
	)
}

func (b Backoff) after(attempts int) time.Duration {
	if b.kind == fixed {
		return b.base
	}
	nominal := min(math.Ldexp(float64(b.base), max(attempts, 1)-1), float64(b.limit))
	wait := nominal * (0.5 + rand.Float64())
	if wait >= float64(Forever) {
		return Forever
	}
	return time.Duration(wait)
}

// Wait returns the time to wait after the given number of attempts. A delay that
// the downstream asked for is a floor, with up to a tenth on top (a second at
// most). The result is false if that delay is over MaxRetryAfter.
func (r Retries) Wait(attempts int, retryAfter time.Duration) (time.Duration, bool) {
	r = r.withDefaults()
	if retryAfter > r.MaxRetryAfter {
		return 0, false
	}
	wait := r.Backoff.after(attempts)
	if retryAfter > 0 {
		jitter := rand.N(min(retryAfter/10, time.Second, Forever-retryAfter) + 1)
		wait = max(wait, retryAfter+jitter)
	}
	return wait, true
}
