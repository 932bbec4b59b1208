package transport_test

import (
	"context"
	"errors"
	"io"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestALaterDoNeverTakesThePaymentsVerdict(t *testing.T) {
	for status, paid := range map[int]policy.Outcome{201: policy.Succeeded, 402: policy.Permanent, 429: policy.Transient, 502: policy.Unknown} {
		for _, failure := range []error{nil, io.EOF, policy.Mark(io.EOF, policy.Permanent)} {
			ctx, payment := policy.Begin(t.Context(), "order-9")
			paying := callThrough(over(answering(reply(status)), once(policy.Keyed())), request(ctx, "POST", apiURL, "x"))

			var key string
			_, err := policy.Do(ctx, once(policy.Keyed()), func(ctx context.Context) (int, error) {
				key = policy.KeyOf(ctx)
				return 0, failure
			})
			want := policy.OutcomeOf(failure)
			if failure != nil && paid == policy.Unknown {
				want = policy.Unknown // it may have been the payment's repeat
			}
			if finished := paid == policy.Succeeded || paid == policy.Permanent; policy.OutcomeOf(err) != want || finished == (key == "order-9") {
				t.Errorf("after a %d, an event that met %v has key %s and is %v", status, failure, key, policy.OutcomeOf(err))
			}
			stands := paid
			if paid != policy.Succeeded && want != policy.Permanent {
				stands = policy.Unknown // the function may have paid in another way
			}
			wantOutcome(t, payment, paying.Err(), stands)
		}
	}
}

func TestALaterDoMakesItsOwnWriteUnderAKeyDerivedFromTheFirst(t *testing.T) {
	r := onSockets(t, policy.Keyed())
	for range 2 {
		ctx, _ := policy.Begin(t.Context(), "order-9")
		r.post(ctx)
		_, err := policy.Do(ctx, policy.Keyed(), func(ctx context.Context) (int, error) {
			return 0, exchangeWith(r.client, request(ctx, "POST", r.api.URL+"/events", "paid")).Err()
		})
		if err != nil {
			t.Error(err)
		}
	}
	r.wantLedger(4, 2)
}

func TestWhateverDeclaresAWriteEndsAsRead(t *testing.T) {
	for name, write := range map[string]func(context.Context, *rig) policy.Outcome{
		"Begin": func(ctx context.Context, r *rig) policy.Outcome {
			ctx, _ = policy.Begin(ctx, "")
			return r.post(ctx).Outcome
		},
		"AsKeyed": func(ctx context.Context, r *rig) policy.Outcome { return r.post(transport.AsKeyed(ctx, false)).Outcome },
		"Do": func(ctx context.Context, r *rig) policy.Outcome {
			_, err := policy.Do(ctx, policy.Unkeyed(), r.charge)
			return policy.OutcomeOf(err)
		},
	} {
		begun, _ := policy.Begin(t.Context(), "")
		for _, ctx := range []context.Context{t.Context(), begun} {
			r := onSockets(t, policy.Unkeyed(), transporttest.ApplyThenDrop)
			if outcome := write(transport.AsRead(ctx), r); outcome != policy.Unknown || r.api.Applied() != 1 {
				t.Errorf("%s: %v, applied %d times", name, outcome, r.api.Applied())
			}
		}
	}
}

func TestAsKeyedDoesNotPassToTheNextOperation(t *testing.T) {
	before, _ := policy.Begin(transport.AsKeyed(t.Context(), true), "")
	after, _ := policy.Begin(t.Context(), "")
	for _, ctx := range []context.Context{before, transport.AsKeyed(after, true)} {
		r := onSockets(t, policy.Unkeyed(), transporttest.ApplyThenDrop, transporttest.Succeed, transporttest.ApplyThenDrop)
		r.post(ctx).want(t, policy.Succeeded, 2)
		ctx, _ = policy.Begin(ctx, "")
		r.post(ctx).want(t, policy.Unknown, 1)
	}
}

func TestWorkIsNotSucceededWhenItsSecondWriteFailed(t *testing.T) {
	for _, start := range []func(context.Context, string) (context.Context, *policy.Operation){policy.Begin, policy.Resume} {
		rt := over(answering(reply(201), reply(402)), policy.Keyed())
		ctx, op := start(t.Context(), "order-9")
		callThrough(rt, request(ctx, "POST", apiURL+"/reserve", "x"))
		_, declined := policy.Do(ctx, policy.Keyed(), func(ctx context.Context) (int, error) {
			return 0, callThrough(rt, request(ctx, "POST", apiURL, "x")).Err()
		})
		wantOutcome(t, op, declined, policy.Unknown)
		wantOutcome(t, op, nil, policy.Succeeded)
	}
}

func TestARejectedWriteIsNotTriedAgainUnderAnotherKey(t *testing.T) {
	for status, want := range map[int]int{401: 2, 402: 1} {
		base := answering(reply(status), reply(201))
		rt := over(base, policy.Keyed())
		pay := func(ctx context.Context) (string, error) {
			req := request(ctx, "POST", apiURL, "x")
			req.Header.Set("Idempotency-Key", policy.KeyOf(ctx))
			return policy.KeyOf(ctx), callThrough(rt, req).Err()
		}
		ctx, _ := policy.Begin(t.Context(), "order-9")
		_, _ = pay(ctx)
		if key, err := policy.Do(ctx, policy.Keyed(), pay); base.sent() != want || (err == nil) != (key == "order-9") {
			t.Errorf("after a %d: %d sent, the last under %q: %v", status, base.sent(), key, err)
		}
	}
}

func TestAnErrorThatTellsOfAnotherWriteIsBelieved(t *testing.T) {
	backup := callThrough(over(answering(reply(502)), policy.Unkeyed()), request(t.Context(), "POST", apiURL, "x")).Err()
	joined := errors.Join(policy.Mark(io.EOF, policy.Transient), policy.Mark(io.EOF, policy.Unknown))
	for _, err := range []error{backup, joined} {
		ctx, op := policy.Begin(t.Context(), "")
		callThrough(over(answering(reply(429)), once(policy.Keyed())), request(ctx, "POST", apiURL, "x"))
		wantOutcome(t, op, err, policy.Unknown)
	}
}

func TestRequireOperationCatchesAForgottenContext(t *testing.T) {
	p := policy.Keyed()
	p.RequireOperation = true
	r := onSockets(t, p)
	_, err := policy.Do(t.Context(), p, func(context.Context) (int, error) {
		_, err := r.client.Post(r.api.URL, "text/plain", strings.NewReader("x"))
		return 0, err
	})
	if !errors.Is(err, transport.ErrOperation) || policy.OutcomeOf(err) != policy.Permanent || !strings.Contains(err.Error(), "NewRequestWithContext") {
		t.Errorf("error: %v", err)
	}
	r.wantLedger(0, 0)

	exchangeWith(r.client, request(t.Context(), "GET", r.api.URL, "")).want(t, policy.Succeeded, 1)
	if _, err := policy.Do(t.Context(), p, r.charge); err != nil {
		t.Error(err)
	}
}

// thawed is the context of a process that was frozen past its deadline, and whose
// timers have not fired yet.
type thawed struct{ context.Context }

func (thawed) Deadline() (time.Time, bool) { return time.Now().Add(-time.Second), true }

func TestTheClockIsBelievedOverAContextThatHasNotEndedYet(t *testing.T) {
	r := onSockets(t, policy.Unkeyed())
	r.post(thawed{t.Context()}).want(t, policy.Transient, 0)
	ran, err := policy.Do(thawed{t.Context()}, policy.Unkeyed(), func(context.Context) (bool, error) { return true, nil })
	if ran || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("ran: %t, %v", ran, err)
	}
	r.wantLedger(0, 0)
}

// freezing is a context that is [thawed] once frozen has been set.
type freezing struct {
	context.Context
	frozen *atomic.Bool
}

func (f freezing) Deadline() (time.Time, bool) {
	if f.frozen.Load() {
		return thawed{}.Deadline()
	}
	return time.Now().Add(time.Hour), true
}

func TestAWriteThatIsFrozenAfterGettingItsConnectionDoesNotLeave(t *testing.T) {
	r, frozen := onSockets(t, policy.Unkeyed()), new(atomic.Bool)
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{WroteHeaderField: func(string, []string) { frozen.Store(true) }})
	if got := r.post(freezing{ctx, frozen}); got.Outcome != policy.Unknown {
		t.Errorf("got %v, want unknown", got.Outcome)
	}
	r.api.Close() // waits for any request that has arrived
	r.wantLedger(0, 0)
}

func TestAQueryThatFailsIsNotToBeLookedUp(t *testing.T) {
	rt := over(answering(reply(200)), policy.Unkeyed())
	for advice, keyed := range map[string]bool{"harmless to run it again": false, "look the operation up": true} {
		_, err := policy.Do(t.Context(), once(policy.Idempotent()), func(ctx context.Context) (int, error) {
			if callThrough(rt, request(ctx, "GET", apiURL, "")); keyed {
				policy.KeyOf(ctx)
			}
			return 0, io.ErrUnexpectedEOF
		})
		if !strings.Contains(err.Error(), advice) {
			t.Errorf("got %q, want %q", err, advice)
		}
	}
}

func TestAWriteThatLostItsContextIsNotHiddenByOneThatKeptIt(t *testing.T) {
	p := policy.Keyed()
	p.RequireOperation = true
	r := onSockets(t, p)
	ctx, op := policy.Begin(t.Context(), "")
	exchangeWith(r.client, request(ctx, "POST", r.api.URL+"/token", "grant")).want(t, policy.Succeeded, 1)
	charge := exchangeWith(r.client, request(t.Context(), "POST", r.api.URL, "order 9"))
	if rep := op.Report(charge.err); rep.Outcome != policy.Unknown || !errors.Is(rep.Err(), transport.ErrOperation) {
		t.Errorf("%v with the error %v, want unknown with the refusal", rep.Outcome, rep.Err())
	}
}
