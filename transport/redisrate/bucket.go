package redisrate

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/go-redis/redis_rate/v10"
)

// bucket is the token bucket in Redis.
type bucket struct {
	script  *redis_rate.Limiter
	key     string
	gap     time.Duration // between two attempts
	burst   int
	timeout time.Duration
}

// A booking is Redis's answer to a request for a token.
type booking struct {
	granted bool
	wait    time.Duration // until the token may be used, or could have been
	err     error
}

// parts divides a token, because redis_rate counts in whole numbers and a
// caller's patience is seldom a whole number of gaps.
const parts = 1000

// book takes the next free token, if it falls due within patience.
//
// redis_rate only answers "now or not", and polling it would starve the
// unlucky. But it stores no more than the time at which the bucket is full
// again, so widening the burst by the caller's patience turns it into a
// booking: one round trip, served in order across the fleet.
func (b bucket) book(ctx context.Context, patience time.Duration) booking {
	depth := float64(b.burst) + float64(patience)/float64(b.gap)
	limit := redis_rate.Limit{Rate: parts, Period: b.gap, Burst: int(min(math.Ceil(parts*depth), math.MaxInt>>10))}
	result, err := b.script.AllowN(ctx, b.key, limit, parts)
	switch {
	case err != nil:
		return booking{err: err}
	case result.Allowed == 0:
		return booking{wait: patience + result.RetryAfter}
	}
	wait := float64(result.ResetAfter) - float64(b.burst)*float64(b.gap)
	return booking{granted: true, wait: time.Duration(max(wait, 0))}
}

// startBooking books on the side, as go-redis ignores a context while it reads
// unless its client was set up otherwise. It calls done once, within the
// timeout, even if the caller has left: otherwise impatient callers would never
// find out that Redis is away.
func (b bucket) startBooking(ctx context.Context, patience time.Duration, done func(booking)) {
	bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), b.timeout)
	inTime := context.AfterFunc(bounded, func() { done(booking{err: fmt.Errorf("no answer within %v", b.timeout)}) })
	go func() {
		defer cancel()
		if booked := b.book(bounded, patience); inTime() {
			done(booked)
		}
	}()
}
