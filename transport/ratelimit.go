package transport

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/limitheader"
	"github.com/saferetry/saferetry/transport/internal/pace"
)

// RateLimit makes each request wait for its turn, as p.Rate says. A wait that
// would outlast the deadline is refused at once.
func RateLimit(p policy.Policy) Layer {
	return alone(p, func(next step) step { return &rateLimit{next} })
}

type rateLimit struct{ next step }

func (l *rateLimit) roundTrip(x *exchange) *result {
	rule := x.to.limitRule
	if rule.rate.PerSecond == 0 && !rule.rate.FollowServer && rule.limiter == nil {
		return l.next.roundTrip(x)
	}
	limits := x.limits()
	ticket, err := x.awaitTurn(limits)
	if err != nil {
		r := x.refuse(policy.Transient, policy.ReasonRateLimit, fmt.Errorf("%w: %w", ErrRateLimited, err))
		if held, ok := errors.AsType[*pace.HeldError](err); ok {
			r.RetryAfter = held.Wait
		}
		return r
	}

	r := l.next.roundTrip(x)
	if rule.rate.FollowServer && r.resp != nil {
		limits.pacer.Observe(ticket, r.Throttled, min(holdAfter(r), x.to.policy.Retry.MaxRetryAfter))
	}
	return r
}

func (x *exchange) awaitTurn(limits *limits) (ticket pace.Ticket, err error) {
	for {
		if ticket, err = x.awaitServer(&limits.pacer); err != nil {
			return ticket, x.waitError(err)
		}
		waited, err := x.awaitToken(limits.bucket.Load())
		// The server may have asked for a pause in the meantime.
		if err != nil || !waited || !x.to.limitRule.rate.FollowServer || limits.pacer.HeldFor() == 0 {
			return ticket, x.waitError(err)
		}
	}
}

func (x *exchange) awaitServer(pacer *pace.Pacer) (pace.Ticket, error) {
	if !x.to.limitRule.rate.FollowServer {
		return pace.Ticket{}, nil
	}
	return pacer.Wait(x.req.Context(), x.timeLeft(), func(wait time.Duration) {
		x.emit(Event{Kind: EventWait, Reason: policy.ReasonRateLimit, Duration: wait})
	})
}

func (x *exchange) awaitToken(bucket *rate.Limiter) (waited bool, err error) {
	rule := x.to.limitRule
	if rule.limiter == nil && (bucket == nil || bucket.Allow()) {
		return false, nil
	}
	ctx, cancel := x.waitContext()
	defer cancel()
	began := time.Now()
	if rule.limiter != nil {
		if err := rule.limiter.Wait(ctx); err != nil {
			return true, redact.Error(err, x.req.URL)
		}
	} else if err := bucket.Wait(ctx); err != nil {
		// Its error for a wait that it will not begin does not match the context's.
		return true, fmt.Errorf("no token in time: %w", context.DeadlineExceeded)
	}
	if wait := time.Since(began); wait >= time.Millisecond {
		x.emit(Event{Kind: EventWait, Reason: policy.ReasonRateLimit, Duration: wait})
	}
	return true, nil
}

// holdAfter returns how long an answer asks all calls to hold back.
func holdAfter(r *result) time.Duration {
	if r.Throttled {
		return r.RetryAfter
	}
	wait, _ := limitheader.Exhausted(r.resp.Header, time.Now())
	return wait
}
