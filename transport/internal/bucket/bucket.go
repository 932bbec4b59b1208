// Package bucket is a token bucket with a queue.
//
// A waiter has a place in the queue but no token. x/time/rate's own Wait gives
// each waiter a token in advance, and loses it if the waiter leaves.
package bucket

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/saferetry/saferetry/transport/internal/queue"
)

// lateness is how much of a late timer is made up for. Without any, a bucket
// could not go faster than one burst for each tick of the timer.
const lateness = 20 * time.Millisecond

// Bucket has no limit as its zero value. It is safe for concurrent use, and
// runs a timer only while callers wait.
type Bucket struct {
	mu      sync.Mutex
	tokens  *rate.Limiter // nil without a limit
	counted time.Time     // the latest time that tokens has been told, which must never step back
	waiters queue.Queue[chan struct{}]
	timer   *time.Timer
}

// LateError says that a token would come after the caller's deadline.
type LateError struct {
	Wait time.Duration // the least time until it would come
}

func (e *LateError) Error() string {
	return fmt.Sprintf("no token in time: the next is %v away", e.Wait.Round(time.Millisecond))
}

func (e *LateError) Unwrap() error { return context.DeadlineExceeded }

// Set changes the rate, which is 0 for no limit. The bucket keeps its tokens and its queue.
func (b *Bucket) Set(perSecond float64, burst int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	b.serve(now)
	switch {
	case perSecond == 0:
		b.tokens = nil
	case b.tokens == nil:
		b.tokens = rate.NewLimiter(rate.Limit(perSecond), burst)
	default:
		b.tokens.SetLimitAt(now, rate.Limit(perSecond))
		b.tokens.SetBurstAt(now, burst)
	}
	b.counted = now
	b.serve(now)
}

// TryTake takes a token if there is one and nobody waits.
func (b *Bucket) TryTake() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.take(time.Now())
}

// Take waits for a token. It returns a [*LateError] at once if the token would
// come after the deadline of ctx. A caller that gets an error has used nothing.
func (b *Bucket) Take(ctx context.Context, c queue.Caller) error {
	granted, err := b.join(ctx, c)
	if granted == nil {
		return err
	}
	select {
	case <-granted:
		return nil
	case <-ctx.Done():
		b.leave(granted)
		return ctx.Err()
	}
}

// PassOn gives a token that was taken but not used to the next waiter, if there is one.
func (b *Bucket) PassOn() { b.leave(nil) }

// Tokens returns the tokens in the bucket, less one for each waiter.
func (b *Bucket) Tokens() float64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.tokens == nil {
		return 0
	}
	return b.tokens.TokensAt(time.Now()) - float64(b.waiters.Len())
}

// Full reports whether the bucket is as good as new.
func (b *Bucket) Full() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.tokens == nil || b.waiters.Len() == 0 && b.tokens.TokensAt(time.Now()) >= float64(b.tokens.Burst())
}

func (b *Bucket) take(now time.Time) bool {
	if b.tokens == nil {
		return true
	}
	if b.waiters.Len() > 0 || !b.tokens.AllowN(now, 1) {
		return false
	}
	b.counted = now
	return true
}

// join returns a channel only if the caller has to wait.
func (b *Bucket) join(ctx context.Context, c queue.Caller) (chan struct{}, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if b.serve(now); b.take(now) {
		return nil, nil
	}
	due := b.due(b.waiters.Ahead(c) + 1)
	if deadline, ok := ctx.Deadline(); ok && due.After(deadline) {
		return nil, &LateError{Wait: due.Sub(now)}
	}
	granted := make(chan struct{})
	b.waiters.Push(c, granted)
	b.setTimer(now)
	return granted, nil
}

func (b *Bucket) leave(granted chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if hadToken := !b.waiters.Remove(granted); hadToken && b.waiters.Len() > 0 {
		close(b.waiters.Pop())
	}
	b.setTimer(time.Now())
}

// due returns when the bucket will have given n more tokens.
func (b *Bucket) due(n int) time.Time {
	seconds := max(float64(n)-b.tokens.TokensAt(b.counted), 0) / float64(b.tokens.Limit())
	return b.counted.Add(time.Duration(min(math.Round(seconds*1e9), math.MaxInt64/2)))
}

// serve lets through the waiters whose tokens have come.
func (b *Bucket) serve(now time.Time) {
	for b.waiters.Len() > 0 {
		if b.tokens != nil {
			due := b.due(1)
			if due.After(now) {
				break
			}
			b.counted = now.Add(-min(now.Sub(due), lateness))
			b.tokens.ReserveN(b.counted, 1)
		}
		close(b.waiters.Pop())
	}
	b.setTimer(now)
}

func (b *Bucket) setTimer(now time.Time) {
	switch {
	case b.waiters.Len() == 0 && b.timer != nil:
		b.timer.Stop()
		b.timer = nil
	case b.timer != nil:
		b.timer.Reset(b.due(1).Sub(now))
	case b.waiters.Len() > 0:
		b.timer = time.AfterFunc(b.due(1).Sub(now), b.tick)
	}
}

func (b *Bucket) tick() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.serve(time.Now())
}
