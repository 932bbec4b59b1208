package transport

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/balance"
	"github.com/saferetry/saferetry/transport/internal/sendproof"
)

// This file says what an attempt shows about its endpoint, and what follows for the retry.

// end tells the set what the attempt has shown. r is nil after a panic. untimed
// says that its time was not the endpoint's, as with an upload or a stream.
func (l *leg) end(r *result, untimed bool) {
	x, t := &l.x, l.x.tour
	shown := x.evidenceOf(r)
	if untimed {
		shown.Took = 0
	}

	set := t.set
	set.mu.Lock()
	now := set.now()
	changed := set.group.Done(now, l.pass, shown)
	restsFor := l.pass.Member.RestsFor(now)
	if set.manyStores && r.showsUnable() {
		t.unable = append(t.unable, l.pass.Member)
	}
	if l.key != 0 {
		l.noteKey(r)
	}
	set.mu.Unlock()

	if changed && shown.Kind == balance.Answered {
		x.emit(Event{Kind: EventEndpointUp})
	} else if changed {
		x.emit(Event{Kind: EventEndpointDown, Duration: restsFor})
	}
}

func (x *exchange) evidenceOf(r *result) balance.Result {
	if r == nil || r.local || r.from == nil {
		return balance.Result{}
	}
	took := max(r.from.result.took, 1)
	switch {
	case r.Throttled && x.tenant() != "":
		return balance.Result{} // it speaks of the tenant
	case r.health == circuit.Failure, r.Throttled, r.status() == http.StatusMisdirectedRequest, r.misconfiguredHost():
		return balance.Result{Kind: balance.Failed, RetryAfter: x.restAskedIn(r)}
	case r.health == circuit.Success && r.Outcome == policy.Succeeded:
		return balance.Result{Kind: balance.Answered, Took: took}
	case r.health == circuit.Success:
		return balance.Result{Kind: balance.Answered}
	case errors.Is(r.err, context.Canceled):
		return balance.Result{Kind: balance.Abandoned, Took: took}
	}
	return balance.Result{}
}

// restAskedIn returns the Retry-After that speaks of one endpoint. A 429 speaks of
// the caller's quota, which another endpoint must not be used to get around.
func (x *exchange) restAskedIn(r *result) time.Duration {
	if r.status() < 500 {
		return 0
	}
	return min(r.RetryAfter, x.to.policy.Retry.MaxRetryAfter, longestTimeout)
}

// misconfiguredHost reports whether nothing was sent, because of a fault such as an
// expired certificate, which waiting will not cure and another endpoint may not have.
func (r *result) misconfiguredHost() bool {
	return r.resp == nil && r.Outcome == policy.Permanent && sendproof.FailedHandshake(r.err)
}

// canGoElsewhere reports whether the retry of r can leave at once, for an endpoint
// that the call has not tried.
func (x *exchange) canGoElsewhere(r *result) bool {
	sameEverywhere := r.KeyTaken || r.RetryAfter > 0 && r.status() < 500
	return !sameEverywhere && x.hasFreshEndpoint()
}

func (x *exchange) hasFreshEndpoint() bool {
	t := x.tour
	if t == nil {
		return false
	}
	s := x.steering()
	t.set.mu.Lock()
	defer t.set.mu.Unlock()
	s, ok := t.resolve(x, s, nil)
	return ok && t.set.group.HasFresh(t.set.now(), t.standing(s, nil))
}

// failsOver reports whether r, which is Permanent for its endpoint, is worth a retry at another.
func (x *exchange) failsOver(r *result) bool {
	return x.tour != nil && r.misconfiguredHost() && x.canGoElsewhere(r)
}
