package transport_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func once(p policy.Policy) policy.Policy {
	p.Retry.MaxAttempts = 1
	return p
}

func (e ended) wantRefused(t *testing.T, advice string) {
	t.Helper()
	if !errors.Is(e.err, transport.ErrOperation) || !strings.Contains(e.err.Error(), advice) {
		t.Errorf("error is %v, want a refusal with %q", e.err, advice)
	}
}

func wantOutcome(t *testing.T, op *policy.Operation, err error, want policy.Outcome) {
	t.Helper()
	if got := op.Report(err); got.Outcome != want {
		t.Errorf("the operation is %v, want %v: %v", got.Outcome, want, got.Err())
	}
}

func TestDoubtSticksAcrossTheCallsOfAnOperation(t *testing.T) {
	for name, then := range map[string]func(*rig){
		"refused dial": func(r *rig) { r.api.Close() },
		"429":          func(*rig) {},
		"open breaker": func(r *rig) { _ = r.rt.ForceBreaker("", r.rt.Snapshot()[0].Host, true) },
	} {
		t.Run(name, func(t *testing.T) {
			r := onSockets(t, once(policy.Keyed()), transporttest.ApplyThenDrop, transporttest.Refuse(429))
			ctx, op := policy.Begin(t.Context(), "")
			r.post(ctx)
			then(r)
			second := r.post(ctx)
			if second.Outcome != policy.Unknown {
				t.Errorf("the second call is %v", second.Outcome)
			}
			wantOutcome(t, op, policy.Mark(errors.New("the SDK's own"), policy.Transient), policy.Unknown)
			r.wantOneKey(op.Key())
		})
	}
}

func TestAnUnsafeRepeatNeverLeaves(t *testing.T) {
	for first, want := range map[transporttest.Fault]policy.Outcome{transporttest.ApplyThenStatus(502): policy.Unknown, transporttest.Succeed: policy.Succeeded} {
		r := onSockets(t, policy.Unkeyed(), first)
		ctx, op := policy.Begin(t.Context(), "")
		status := r.post(ctx).Status
		for range 3 {
			repeat := r.post(ctx)
			repeat.wantRefused(t, "the earlier call met: status "+map[int]string{502: "502", 201: "201"}[status])
			repeat.want(t, want, 1)
			wantOutcome(t, op, repeat.err, want)
		}
		r.wantLedger(1, 1)
	}
}

func TestAWriteThatWasNotAppliedMayBeRepeated(t *testing.T) {
	r := onSockets(t, once(policy.Unkeyed()), transporttest.Refuse(429))
	ctx, _ := policy.Begin(t.Context(), "")
	r.post(ctx).want(t, policy.Transient, 1)
	r.post(ctx).want(t, policy.Succeeded, 2)
	r.wantLedger(2, 1)
}

func TestSuccessSticks(t *testing.T) {
	r := onSockets(t, once(policy.Keyed()), transporttest.Succeed, transporttest.Refuse(429))
	ctx, op := policy.Begin(t.Context(), "")
	r.post(ctx)
	r.post(ctx).want(t, policy.Succeeded, 2)
	wantOutcome(t, op, errors.New("could not parse the answer"), policy.Succeeded)
}

func TestADifferentWriteIsRefusedWithAdvice(t *testing.T) {
	for _, other := range [][3]string{{"POST", "/confirm", "amount=5"}, {"POST", "/charges?x=1", "amount=5"}, {"PATCH", "/charges", "amount=5"}, {"POST", "/charges", "amount=6"}} {
		for first, want := range map[transporttest.Fault]policy.Outcome{transporttest.Succeed: policy.Unknown, transporttest.Refuse(402): policy.Permanent} {
			r := onSockets(t, policy.Keyed(), first)
			ctx, op := policy.Begin(t.Context(), "")
			r.post(ctx)
			got := exchangeWith(r.client, request(ctx, other[0], r.api.URL+other[1], other[2]))
			got.wantRefused(t, "give each write its own policy.Begin")
			wantOutcome(t, op, got.err, want)
			if len(r.api.Arrivals()) != 1 {
				t.Errorf("arrivals: %v", r.api.Arrivals())
			}
		}
	}
}

func TestReadsPassFreelyThroughAnOperation(t *testing.T) {
	r := onSockets(t, policy.Unkeyed(), transporttest.Succeed, transporttest.ApplyThenDrop)
	ctx, op := policy.Begin(t.Context(), "")
	exchangeWith(r.client, request(transport.AsRead(ctx), "POST", r.api.URL+"/token", "x")).want(t, policy.Succeeded, 1)
	r.post(ctx).want(t, policy.Unknown, 1)
	exchangeWith(r.client, request(ctx, "GET", r.api.URL, "")).want(t, policy.Succeeded, 1)
	wantOutcome(t, op, nil, policy.Unknown)
}

func TestAnotherKeyIsRefused(t *testing.T) {
	r := onSockets(t, once(policy.Keyed()), transporttest.ApplyThenDrop)
	withKey := func(ctx context.Context, key string) ended {
		req := request(ctx, "POST", r.api.URL, "x")
		req.Header.Set(idempotencykey.Header, key)
		return exchangeWith(r.client, req)
	}
	given, _ := policy.Begin(t.Context(), "ours")
	withKey(given, "theirs").wantRefused(t, "hand the SDK the operation's key")

	open, _ := policy.Begin(t.Context(), "")
	withKey(open, "first").want(t, policy.Unknown, 1)
	withKey(open, "second").wantRefused(t, "under another key")
	withKey(open, "first").want(t, policy.Succeeded, 2)
	r.wantLedger(2, 1)
}

func TestARepeatWhoseKeyWouldTravelAnotherWayIsRefused(t *testing.T) {
	for _, key := range []policy.Key{{Header: "Request-Id"}, {Quoted: true}, {InBody: true}} {
		r := onSockets(t, once(policy.Policy{Keyed: true, Key: key}), transporttest.ApplyThenDrop)
		ctx, _ := policy.Begin(t.Context(), "key-1")
		r.post(ctx)
		_ = r.rt.Update(policy.Keyed())
		r.post(ctx).wantRefused(t, "travelled another way")
		r.wantLedger(1, 1)
	}
}

func TestAStreamCannotBeShownToBeTheSameWrite(t *testing.T) {
	r := onSockets(t, once(policy.Keyed()), transporttest.ApplyThenDrop)
	ctx, _ := policy.Begin(t.Context(), "")
	exchangeWith(r.client, requestFrom(ctx, "POST", r.api.URL, asStream("x")))
	exchangeWith(r.client, requestFrom(ctx, "POST", r.api.URL, asStream("x"))).wantRefused(t, "set Request.GetBody")
	r.wantLedger(1, 1)
}

func TestACallInFlightIsInDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inBubble(t, policy.Unkeyed(), transporttest.ApplyThenHang)
		ctx, op := policy.Begin(t.Context(), "")
		done := make(chan ended)
		go func() { done <- r.post(ctx) }()
		synctest.Wait()
		wantOutcome(t, op, nil, policy.Unknown)
		r.post(ctx).wantRefused(t, "may have been applied")
		<-done
		r.wantLedger(1, 1)
	})
}

func TestACallBetweenItsAttemptsIsInDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inBubble(t, once(policy.Unkeyed()), transporttest.Refuse(429), transporttest.Refuse(429))
		ctx, op := policy.Begin(t.Context(), "")
		r.post(ctx)
		wantOutcome(t, op, nil, policy.Transient)

		_ = r.rt.Update(policy.Unkeyed())
		done := make(chan ended)
		go func() { done <- r.post(ctx) }()
		synctest.Wait()
		wantOutcome(t, op, nil, policy.Unknown)
		(<-done).want(t, policy.Succeeded, 3)
	})
}

func TestAResumedWriteLeavesOnlyIfARepeatIsHarmless(t *testing.T) {
	for _, c := range []struct {
		p        policy.Policy
		key      string
		then     transporttest.Fault
		want     policy.Outcome
		arrivals int
	}{
		{policy.Keyed(), "key-1", transporttest.Succeed, policy.Succeeded, 1},
		{once(policy.Keyed()), "key-1", transporttest.Refuse(429), policy.Unknown, 1},
		{policy.Keyed(), "", transporttest.Succeed, policy.Unknown, 0},
		{policy.Unkeyed(), "key-1", transporttest.Succeed, policy.Unknown, 0},
	} {
		r := onSockets(t, c.p, c.then)
		ctx, _ := policy.Resume(t.Context(), c.key)
		r.post(ctx).want(t, c.want, c.arrivals)
		if len(r.api.Arrivals()) != c.arrivals {
			t.Errorf("arrivals: %v", r.api.Arrivals())
		}
	}
}

func TestAKeyThatNoLongerProtectsStopsLaterCalls(t *testing.T) {
	r := onSockets(t, policy.Mollie(), transporttest.ApplyThenStatus(500))
	ctx, _ := policy.Begin(t.Context(), "")
	r.post(ctx).want(t, policy.Unknown, 1)
	r.post(ctx).wantRefused(t, "would run it again")
	r.wantLedger(1, 1)
}
