package transport

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/internal/hostmap"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/adaptive"
)

// adaptiveLimit comes after every queue of ours, so that it times the downstream alone.
func adaptiveLimit(next step) step {
	return &gated[*adaptiveGate, adaptivePass]{
		on:     func(x *exchange) bool { return x.to.limitRule.bulkhead.Adaptive },
		find:   (*exchange).hostGates,
		create: func() *adaptiveGate { return &adaptiveGate{start: time.Now()} },
		next:   next,
	}
}

// adaptiveGate gives an [adaptive.Controller] its clock and its lock. An attempt
// is in flight until its response's headers arrive, so a long response holds nothing.
type adaptiveGate struct {
	start   time.Time
	holders holders[struct{}]

	mu         sync.Mutex
	controller adaptive.Controller
	told       bool // the latest event said that there is a limit
	unanswered int  // attempts in a row

	// A long upload takes the network's time, not the server's, so it is
	// taken out of the count once it shows itself.
	streams   map[*exchange]stream
	checkedAt float64
}

type stream struct {
	flight adaptive.Flight
	before time.Duration // that its call had spent uploading
}

type adaptivePass struct {
	flight            adaptive.Flight
	counted, streamed bool
}

const (
	longUpload     = 1 << 20               // in bytes
	slowUpload     = 50 * time.Millisecond // for a body whose length is not known
	askAgainAfter  = 100 * time.Millisecond
	longestTimeout = time.Hour // stands in for one that is longer, or off
)

func (g *adaptiveGate) acquire(x *exchange) (adaptivePass, *result) {
	if _, shared := g.holders.around(x); shared {
		return adaptivePass{}, nil
	}
	pass, err := g.await(x)
	if err != nil {
		g.tell(x)
		refusal := x.refuse(policy.Transient, policy.ReasonBulkhead, fmt.Errorf("%w: %w", ErrBulkheadFull, err))
		refusal.hostIsFull = true
		return pass, refusal
	}
	g.holders.add(x, struct{}{})
	return pass, nil
}

// await lets a first attempt sit out a limit that may be a false alarm, for up
// to half of its time. One that has taken a token of a rate limit cannot, as
// many would then leave together.
func (g *adaptiveGate) await(x *exchange) (adaptivePass, error) {
	rule, had, retry := x.to.limitRule, x.timeLeft(), x.call.sends.Load() > 0
	mayWait := !retry && rule.rate.PerSecond == 0 && rule.rate.PerTenant == 0 && rule.limiter == nil
	for asked, left := 0, had; ; asked, left = asked+1, x.timeLeft() {
		pass, full := g.admit(x, adaptive.Request{
			Timeout:  min(x.timeouts().Attempt, had, longestTimeout).Seconds(),
			Priority: int(x.priority()),
			Tenant:   x.tenantHash(),
			Retry:    retry,
			Again:    asked > 0,
		})
		if full == nil {
			return pass, nil
		}
		if !mayWait || !full.unsure || left-askAgainAfter < max(had/2, x.answerTime(had)) || x.hasFreshEndpoint() {
			return pass, full
		}
		if asked == 0 {
			x.emit(Event{Kind: EventWait, Reason: policy.ReasonBulkhead})
		}
		if err := x.sleep(askAgainAfter); err != nil {
			return pass, err
		}
	}
}

type overloadError struct {
	limit          float64
	unsure, silent bool
}

// hostIsSilent reports whether the adaptive limit refused r for a host that answers
// nothing. The limit lets so few attempts through that the breaker may take minutes to open.
func (r *result) hostIsSilent() bool {
	full, ok := errors.AsType[*overloadError](r.err)
	return ok && full.silent && !full.unsure
}

func (e *overloadError) Error() string {
	return fmt.Sprintf("the host is overloaded, and the adaptive limit is %.1f", e.limit)
}

func (g *adaptiveGate) admit(x *exchange, r adaptive.Request) (adaptivePass, *overloadError) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.now()
	g.dropUploads(now)
	flight, ok := g.controller.Admit(now, r)
	pass := adaptivePass{flight: flight}
	switch {
	case !ok:
		return pass, &overloadError{g.controller.Limit(), g.controller.Unsure(now), g.unanswered >= x.to.tripRule.SlowFailures}
	case x.req.ContentLength >= longUpload, x.call.isStream():
		g.controller.Done(now, pass.flight, adaptive.Ignored)
	case x.req.Body != nil && x.req.Body != http.NoBody && x.req.GetBody == nil:
		if g.streams == nil {
			g.streams = map[*exchange]stream{}
		}
		g.streams[x], pass.streamed = stream{pass.flight, x.uploadTime()}, true
	default:
		pass.counted = true
	}
	return pass, nil
}

func (g *adaptiveGate) dropUploads(now float64) {
	if now-g.checkedAt < slowUpload.Seconds() {
		return
	}
	g.checkedAt = now
	for x, s := range g.streams {
		if x.uploadTime()-s.before > slowUpload {
			delete(g.streams, x)
			g.controller.Done(now, s.flight, adaptive.Ignored)
		}
	}
}

func (x *exchange) uploadTime() time.Duration { return x.call.clock.Uploading() }

func (g *adaptiveGate) done(x *exchange, pass adaptivePass, r *result) {
	g.holders.remove(x)
	verdict := loadResult(r)
	g.mu.Lock()
	now := g.now()
	if s, ok := g.streams[x]; ok && pass.streamed {
		delete(g.streams, x)
		if pass.counted = true; x.uploadTime()-s.before > slowUpload {
			verdict = adaptive.Ignored
		}
	}
	if pass.counted {
		g.controller.Done(now, pass.flight, verdict)
	}
	if verdict == adaptive.Answered {
		g.unanswered = 0
	} else if verdict != adaptive.Ignored {
		g.unanswered++
	}
	if verdict == adaptive.Abandoned && g.controller.Unsure(now) {
		r.health = circuit.Ignored // the new limit deals with this backlog, and a breaker would stop critical calls too
	}
	g.mu.Unlock()
	g.tell(x)
}

func loadResult(r *result) adaptive.Result {
	switch {
	case r == nil || r.health == circuit.Ignored:
		return adaptive.Ignored
	case r.health == circuit.Success:
		return adaptive.Answered
	case errors.Is(r.err, context.DeadlineExceeded):
		return adaptive.Abandoned
	}
	return adaptive.Failed
}

// tell sends an event if a limit has been set or dropped since the last one.
func (g *adaptiveGate) tell(x *exchange) {
	if !x.observed() {
		return
	}
	g.mu.Lock()
	limit, told := g.controller.Limit(), g.told
	g.told = limit > 0
	g.mu.Unlock()
	if told != (limit > 0) {
		x.emit(Event{Kind: EventLimit, Limit: limit})
	}
}

func (g *adaptiveGate) now() float64 { return time.Since(g.start).Seconds() }

func (g *adaptiveGate) update(rule *limitRule) {
	if !rule.bulkhead.Adaptive {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.controller.Release()
	}
}

func (g *adaptiveGate) snapshot(s *HostState) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.controller.Idle(g.now()) {
		s.Limit = g.controller.Limit()
	}
}

func (g *adaptiveGate) worth() hostmap.Worth {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.controller.Idle(g.now()) {
		return hostmap.Nothing
	}
	return hostmap.Holds
}
