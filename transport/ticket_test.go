package transport_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func restore(t *testing.T, ticket string) (context.Context, *policy.Operation) {
	t.Helper()
	ctx, op, err := policy.Restore(t.Context(), ticket)
	if err != nil {
		t.Fatal(err)
	}
	return ctx, op
}

// saving keeps the newest ticket of op in the string that it returns.
func saving(op *policy.Operation) *string {
	var saved string
	op.OnTicket(func(_ context.Context, ticket string) error { saved = ticket; return nil })
	return &saved
}

func TestARestoredWriteIsRepeatedOnlyWithinTheRetention(t *testing.T) {
	for age, want := range map[time.Duration]policy.Outcome{
		time.Hour:                     policy.Succeeded,
		24*time.Hour - 11*time.Second: policy.Succeeded,
		24*time.Hour - 9*time.Second:  policy.Unknown, // the attempt may take 10s
		48 * time.Hour:                policy.Unknown,
	} {
		for _, early := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				r := inBubble(t, once(policy.Stripe()), transporttest.ApplyThenDrop)
				ctx, op := policy.Begin(t.Context(), "")
				ticket := saving(op)
				if early {
					ticket = new(op.Ticket())
				}
				r.post(ctx)
				time.Sleep(age)

				_, restored := restore(t, *ticket)
				ctx, _ = restore(t, restored.Ticket()) // passing a ticket on does not make the key younger
				got := r.post(ctx)
				if got.Outcome != want || (len(r.api.Arrivals()) == 2) != (want == policy.Succeeded) {
					t.Errorf("after %v: %v, %v", age, got.Err(), r.api.Arrivals())
				}
				r.wantOneKey(op.Key())
			})
		}
	}
}

func TestAnUnknownAgeCountsFromTheFirstSendThatIsKnown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inBubble(t, once(policy.Mollie()), transporttest.ApplyThenDrop)
		_, op := policy.Resume(t.Context(), "order-9")
		ticket := op.Ticket()
		time.Sleep(48 * time.Hour)
		ctx, _ := restore(t, ticket)
		r.post(ctx).want(t, policy.Unknown, 1)
		time.Sleep(time.Hour)
		r.post(ctx).wantRefused(t, "Key.Retention")
	})
}

func TestATicketKnowsThatItsKeyIsSpent(t *testing.T) {
	r := onSockets(t, policy.Mollie(), transporttest.ApplyThenStatus(500))
	ctx, op := policy.Begin(t.Context(), "order-9")
	saved := saving(op)
	r.post(ctx)
	for _, ticket := range []string{*saved, op.Ticket()} {
		ctx, restored := restore(t, ticket)
		wantOutcome(t, restored, nil, policy.Unknown)
		again := r.post(ctx)
		again.want(t, policy.Unknown, 0)
		again.wantRefused(t, "would run it again")
		if ran, _ := policy.Do(ctx, policy.Keyed(), func(context.Context) (bool, error) { return true, nil }); ran {
			t.Error("Do ran its function")
		}
	}
	r.wantLedger(1, 1)
}

func TestATicketKnowsItsHost(t *testing.T) {
	rt := over(answering(reply(502), reply(201)), once(policy.Keyed()))
	ctx, op := policy.Begin(t.Context(), "")
	saved := saving(op)
	callThrough(rt, request(ctx, "POST", "http://a.test/charges", "x"))

	ctx, _ = restore(t, *saved)
	callThrough(rt, request(ctx, "POST", "http://b.test/charges", "x")).wantRefused(t, "another host")
	callThrough(rt, request(ctx, "POST", "http://a.test/charges", "x")).want(t, policy.Succeeded, 1)
}

func TestNothingIsSentUnlessItsTicketIsSaved(t *testing.T) {
	full := errors.New("the disk is full")
	r := onSockets(t, policy.Keyed())
	outer, op := policy.Begin(t.Context(), "")
	op.OnTicket(func(context.Context, string) error { return full })
	inner, _ := policy.Begin(outer, "")
	for _, ctx := range []context.Context{inner, outer} {
		got := r.post(ctx)
		got.want(t, policy.Transient, 0)
		if got.wantReason(t, policy.ReasonTicket); !errors.Is(got.err, full) {
			t.Errorf("error: %v", got.err)
		}
	}
	r.wantLedger(0, 0)
}

func TestAWriteIsNotSentOnceSavingItsTicketHasUsedUpItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inBubble(t, policy.Keyed())
		ctx, op := policy.Begin(t.Context(), "")
		op.OnTicket(func(context.Context, string) error { time.Sleep(time.Minute); return nil })
		r.post(ctx).want(t, policy.Transient, 0)
		r.wantLedger(0, 0)
	})
}

func TestIgnoringRestoresErrorSendsNothing(t *testing.T) {
	r := onSockets(t, policy.Keyed())
	ctx, _, _ := policy.Restore(t.Context(), "order-9")
	r.post(ctx).want(t, policy.Unknown, 0)
	r.wantLedger(0, 0)
}

func TestATicketKeepsAKeyThatIsNotText(t *testing.T) {
	applied := map[string]bool{} // the queue applies each key once
	publish := func(ctx context.Context) (bool, error) {
		applied[policy.KeyOf(ctx)] = true
		return false, errors.New("the acknowledgement was lost")
	}
	ctx, op := policy.Begin(t.Context(), "\x9f\x86\xd0\x81\x88\x4c") // as the bytes of a message's id
	saved := saving(op)
	_, _ = policy.Do(ctx, once(policy.Keyed()), publish)

	ctx, _ = restore(t, *saved)
	if _, _ = policy.Do(ctx, once(policy.Keyed()), publish); len(applied) != 1 {
		t.Errorf("applied %d times: %v", len(applied), applied)
	}
}

// The deploy that brings the key is also what stops the old worker.
func TestATicketKnowsThatItsFunctionRanWithoutAKey(t *testing.T) {
	applied := 0
	ctx, op := policy.Begin(t.Context(), "")
	saved, atDeath := saving(op), ""
	_, _ = policy.Do(ctx, policy.Unkeyed(), func(context.Context) (bool, error) {
		applied++
		atDeath = *saved
		return true, nil
	})

	for _, ticket := range []string{atDeath, op.Ticket()} {
		ctx, _ := restore(t, ticket)
		_, err := policy.Do(ctx, policy.Keyed(), func(ctx context.Context) (string, error) {
			applied++ // the queue has never seen this key
			return policy.KeyOf(ctx), nil
		})
		if applied != 1 || policy.OutcomeOf(err) != policy.Unknown {
			t.Fatalf("applied %d times, and then %v; want once, and unknown", applied, err)
		}
	}
}

// The API is down, so the job sends its mail by SMTP. It is then delivered again.
func TestATicketKnowsOfAnUnkeyedFunctionAfterARefusedRequest(t *testing.T) {
	sent, down := 0, true
	api := over(baseFunc(func(*http.Request) (*http.Response, error) {
		if down {
			return reply(http.StatusTooManyRequests), nil
		}
		sent++
		return reply(http.StatusCreated), nil
	}), once(policy.Keyed()))
	ctx, op := policy.Begin(t.Context(), "")
	saved := saving(op)
	callThrough(api, request(ctx, "POST", apiURL, "x")).want(t, policy.Transient, 1)
	_, _ = policy.Do(ctx, policy.Unkeyed(), func(context.Context) (bool, error) { sent++; return true, nil })

	down = false
	for _, ticket := range []string{*saved, op.Ticket()} {
		ctx, _ := restore(t, ticket)
		if got := callThrough(api, request(ctx, "POST", apiURL, "x")); sent != 1 || got.Outcome != policy.Unknown {
			t.Fatalf("sent %d times, and then %v; want once, and unknown", sent, got.Outcome)
		}
	}
}

// The API rejects the mail, so the job sends it by SMTP. That leaves its report
// Unknown, and it is delivered again.
func TestATicketKnowsOfAFunctionAfterARejectedRequest(t *testing.T) {
	replayed := reply(http.StatusForbidden)
	replayed.Header.Set("Idempotent-Replayed", "true")
	for name, then := range map[string]*http.Response{"accepted": reply(http.StatusCreated), "rejected again": replayed} {
		namedBubble(t, name, func(t *testing.T) {
			sent, answer := 0, reply(http.StatusForbidden)
			api := over(baseFunc(func(*http.Request) (*http.Response, error) {
				if answer.StatusCode == http.StatusCreated {
					sent++
				}
				return answer, nil
			}), once(policy.Keyed()))
			mail := func(ctx context.Context) error {
				err := callThrough(api, request(ctx, "POST", apiURL, "x")).Err()
				if policy.OutcomeOf(err) == policy.Permanent {
					_, err = policy.Do(ctx, policy.Unkeyed(), func(context.Context) (bool, error) { sent++; return true, nil })
				}
				return err
			}
			ctx, op := policy.Begin(t.Context(), "")
			saved := saving(op)
			if got := op.Report(mail(ctx)).Outcome; got != policy.Unknown {
				t.Fatalf("the first delivery is %v", got)
			}

			answer = then
			ctx, op = restore(t, *saved)
			if got := op.Report(mail(ctx)).Outcome; sent != 1 || got != policy.Unknown {
				t.Errorf("sent %d times, and then %v; want once, and unknown", sent, got)
			}
		})
	}
}

func TestATicketsHookDoesNotInheritItsWritesPromiseOfKeys(t *testing.T) {
	jobs, pay := onSockets(t, policy.Unkeyed(), transporttest.ApplyThenDrop), onSockets(t, policy.Keyed())
	ctx, op := policy.Begin(t.Context(), "")
	op.OnTicket(func(ctx context.Context, _ string) error { return jobs.post(ctx).err })
	pay.post(transport.AsKeyed(ctx, true))
	jobs.wantLedger(1, 1)
	pay.wantLedger(0, 0)
}
