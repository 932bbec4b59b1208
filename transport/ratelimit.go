package transport

import (
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/internal/hostmap"
	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/bucket"
	"github.com/saferetry/saferetry/transport/internal/pace"
	"github.com/saferetry/saferetry/transport/internal/slots"
)

// RateLimit makes each request wait for its turn, as p.Rate says. A request is
// refused at once if the wait would leave it too little time for an answer.
func RateLimit(p policy.Policy) Layer {
	return alone(p, func(next step) step { return tenantRateLimit(rateLimit(next)) })
}

func rateLimit(next step) step {
	return &gated[*rateGate, turn]{
		on: func(x *exchange) bool {
			rule := x.to.limitRule
			return rule.rate.PerSecond != 0 || rule.rate.FollowServer || rule.limiter != nil
		},
		find:   (*exchange).gates,
		create: func() *rateGate { return &rateGate{background: new(slots.Slots)} },
		next:   next,
	}
}

// tenantRateLimit is each tenant's own rate, and the pace that the server sets
// for it. It comes before the breaker and the bulkhead, so that a tenant which
// is held back occupies nothing that the others need.
func tenantRateLimit(next step) step {
	return &gated[*rateGate, turn]{
		on: func(x *exchange) bool {
			rule := x.to.limitRule
			return (rule.rate.PerTenant != 0 || rule.rate.FollowServer) && x.tenant() != ""
		},
		find:   (*exchange).tenantGates,
		create: func() *rateGate { return &rateGate{ofTenant: true} },
		next:   next,
	}
}

// rateGate makes attempts wait for the server's pace, and then for a token.
type rateGate struct {
	ofTenant   bool
	bucket     bucket.Bucket
	server     atomic.Pointer[serverPace] // nil until the server is followed, which keeps a tenant small
	background *slots.Slots               // for the background attempts that may wait in a Limiter
}

// backgroundInLimiter bounds the background attempts that others can find ahead
// of them in a [Limiter], whose own queue knows no priorities.
const backgroundInLimiter = 4

func (g *rateGate) acquire(x *exchange) (t turn, refusal *result) {
	if x.to.limitRule.rate.FollowServer && g.ofTenant == (x.tenant() != "") {
		if g.server.Load() == nil {
			g.server.CompareAndSwap(nil, new(serverPace))
		}
		t.server = g.server.Load()
	}
	err := g.await(x, &t)
	if err == nil {
		return t, nil
	}
	refusal = x.refuse(policy.Transient, policy.ReasonRateLimit, fmt.Errorf("%w: %w", ErrRateLimited, x.waitError(err)))
	if held, ok := errors.AsType[*pace.HeldError](err); ok {
		refusal.RetryAfter = held.Wait
	}
	return t, refusal
}

func (g *rateGate) await(x *exchange, t *turn) (err error) {
	for {
		if t.server != nil {
			if err = t.await(x); err != nil {
				return err
			}
		}
		waited, err := g.awaitToken(x)
		if waited {
			t.waitedUntil = time.Now()
		}
		// The server may have asked for a pause in the meantime.
		if err != nil || !waited || t.server == nil || !t.held(x) {
			return err
		}
	}
}

func (x *exchange) awaitServer(pacer *pace.Pacer) (pace.Ticket, error) {
	if ticket, ok := pacer.TryPass(); ok {
		return ticket, nil
	}
	had := x.timeLeft()
	ticket, err := pacer.Wait(x.req.Context(), x.caller(), max(had-x.answerTime(had), 0), func(wait time.Duration) {
		x.emit(Event{Kind: EventWait, Reason: policy.ReasonRateLimit, Duration: wait})
	})
	if err != nil {
		return ticket, err
	}
	return ticket, x.tooLate(had)
}

func (g *rateGate) awaitToken(x *exchange) (waited bool, err error) {
	limiter := x.to.limitRule.limiter
	if g.ofTenant {
		limiter = nil
	}
	if limiter == nil && g.bucket.TryTake() {
		return false, nil
	}
	began, had := time.Now(), x.timeLeft()
	if limiter != nil {
		err = g.awaitLimiter(x, limiter, had)
	} else {
		err = g.awaitBucket(x, had)
	}
	if wait := time.Since(began); err == nil && wait >= time.Millisecond {
		x.emit(Event{Kind: EventWait, Reason: policy.ReasonRateLimit, Duration: wait})
	}
	return true, err
}

func (g *rateGate) awaitBucket(x *exchange, had time.Duration) error {
	ctx, cancel := x.waitWithin(x.answerTime(had))
	defer cancel()
	if err := g.bucket.Take(ctx, x.caller()); err != nil {
		return err
	}
	err := x.tooLate(had)
	if err != nil {
		g.bucket.PassOn()
	}
	return err
}

func (g *rateGate) awaitLimiter(x *exchange, limiter Limiter, had time.Duration) error {
	// A limiter cannot take a token back, so its deadline must be one that tooLate
	// accepts. It must also lie ahead, or a limiter would refuse a token that it has.
	keep := time.Duration(0)
	if x.host.answers.needed(had) > 0 {
		keep = min(x.answerTime(had), had-had/10)
	}
	ctx, cancel := x.waitWithin(keep + keep/20)
	defer cancel()
	if c := x.caller(); x.priority() == policy.Background && !x.nested() {
		if err := g.background.Acquire(ctx, c, func() {}); err != nil {
			return err
		}
		defer g.background.Release(c.Tenant)
	}
	if err := limiter.Wait(ctx); err != nil {
		return redact.Error(err, x.req.URL)
	}
	if ctx.Err() == nil && keep > 0 {
		return nil
	}
	return x.tooLate(had)
}

func (g *rateGate) done(x *exchange, t turn, r *result) {
	if r != nil && r.local && !t.waitedUntil.IsZero() && time.Since(t.waitedUntil) < time.Millisecond {
		g.bucket.PassOn() // it was refused or cancelled just as its turn came
	}
	if t.server != nil && r.response() != nil {
		t.observe(x, r)
	}
}

func (g *rateGate) update(rule *limitRule) {
	if g.ofTenant {
		g.bucket.Set(rule.rate.PerTenant, rule.rate.TenantBurst)
		return
	}
	g.bucket.Set(rule.rate.PerSecond, rule.rate.Burst)
	g.background.Resize(backgroundInLimiter, math.MaxInt)
}

func (g *rateGate) snapshot(s *HostState) {
	s.RateTokens = g.bucket.Tokens()
	if server := g.server.Load(); server != nil {
		s.HeldFor = max(server.all.HeldFor(), server.named.HeldFor())
	}
}

func (g *rateGate) worth() hostmap.Worth {
	if server := g.server.Load(); g.bucket.Full() && (server == nil || server.all.Idle() && server.named.Idle()) {
		return hostmap.Nothing
	}
	return hostmap.Holds
}
