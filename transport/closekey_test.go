package transport_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestAKeyInDoubtIsClosedOnceTheAttemptsAreOver(t *testing.T) {
	for name, c := range map[string]struct {
		attempts        int
		network         []passage
		outcome         policy.Outcome
		charges, closes int
		tokens          float64
	}{
		"the request is lost":   {1, []passage{requestLost}, policy.Permanent, 0, 1, 100},
		"it arrives afterwards": {1, []passage{requestHeld}, policy.Permanent, 0, 1, 100},
		"the answer is lost":    {1, []passage{answerLost}, policy.Succeeded, 1, 1, 100},
		"closes are lost too":   {1, []passage{requestHeld, requestLost, requestHeld, answerLost}, policy.Permanent, 0, 4, 97},
		"attempts fill the time": {
			4, []passage{requestHeld, requestHeld, requestHeld, requestHung, requestHung}, policy.Permanent, 0, 3, 96,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := inboxWithAttempts(c.attempts)
				p.Timeout.Attempt = 10 * time.Second
				r := behindInbox(t, p, c.network...)
				e := r.charge(t.Context())
				e.want(t, c.outcome, len(c.network)+1)
				e.wantSettledBy(t, policy.SettledByClose)
				r.wantAfterAll(c.charges, c.closes)
				wantTokensLeft(t, r.rt, c.tokens)
				if c.outcome == policy.Succeeded && e.body != "order 9" {
					t.Errorf("the caller read %q, want the stored answer", e.body)
				}
			})
		})
	}
}

func TestACloseWaitsForWorkThatIsRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := behindInbox(t, inboxWithAttempts(1))
		r.work = func(http.ResponseWriter) int { time.Sleep(15 * time.Second); return http.StatusCreated }
		if e := r.charge(t.Context()); e.Outcome != policy.Succeeded || r.ledger["order 9"] != 1 || r.closes < 2 {
			t.Errorf("got %+v after %d closes; ledger %v", e.Report, r.closes, r.ledger)
		}
		wantTokensLeft(t, r.rt, 100)
	})
}

func TestACloseWaitsForAnOpenBreakerButNotForItsProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := inboxWithAttempts(1)
		p.Breaker = policy.Breaker{Failures: 1, FailingFor: time.Nanosecond, OpenFor: 5 * time.Second}
		r, began := behindInbox(t, p, requestHeld, requestHung), time.Now()
		var probe sync.WaitGroup
		defer probe.Wait()
		probe.Go(func() {
			time.Sleep(15*time.Second + time.Nanosecond)
			exchangeWith(r.client, request(t.Context(), http.MethodGet, apiURL, ""))
		})
		r.charge(t.Context()).want(t, policy.Permanent, 2)
		if took := time.Since(began); took < 15*time.Second || took > 16*time.Second {
			t.Errorf("it took %v, want the attempt's 10s and the breaker's 5s", took)
		}
	})
}

func TestWorkThatWasRolledBackIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := behindInbox(t, policy.Inbox())
		inboxed := r.server
		r.server = http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if req.Header.Get("Idempotent-Close") == "" {
				w.WriteHeader(http.StatusInternalServerError) // a rollback leaves no record and no marker
				return
			}
			inboxed.ServeHTTP(w, req)
		})
		r.charge(t.Context()).want(t, policy.Permanent, 5)
		r.wantAfterAll(0, 1)
	})
}

func TestAFirstAnswerThatIsTheRecordSettlesDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := behindInbox(t, policy.Inbox(), requestHeld)
		r.work = func(http.ResponseWriter) int { return http.StatusPaymentRequired }
		e := r.charge(t.Context())
		e.want(t, policy.Permanent, 2)
		e.wantSettledBy(t, policy.SettledByRecord)
		r.work = func(http.ResponseWriter) int { return http.StatusCreated }
		r.wantAfterAll(0, 0)
	})
}

func TestAnInboxThatLostItsRecordsSettlesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := behindInbox(t, inboxWithAttempts(1), answerLost)
		r.work = func(http.ResponseWriter) int { r.restart(); return http.StatusCreated }
		r.charge(t.Context()).want(t, policy.Unknown, 2)
		r.wantAfterAll(1, 1)
	})
}

func TestAnOldInboxTakesACloseAsARepeat(t *testing.T) {
	for _, first := range []passage{requestLost, requestHeld, answerLost} {
		synctest.Test(t, func(t *testing.T) {
			r := behindInbox(t, inboxWithAttempts(1), first)
			r.forgetProtocol()
			r.charge(t.Context()).want(t, policy.Succeeded, 2)
			r.wantAfterAll(1, 1)
		})
	}
}

func TestOnlyTheKeysOwnMarkerIsBelieved(t *testing.T) {
	for name, header := range map[string][]string{
		"none":               nil,
		"another key's":      {"Idempotent-Record", `closed;status=410;key="other"`, "Idempotent-Replayed", "true"},
		"another response's": {"Idempotent-Record", `stored;status=402;key="k"`},
		"too short a memory": {"Idempotent-Record", `closed;status=410;key="k"`, "Idempotent-Memory", "0", "Idempotent-Replayed", "true"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, op := policy.Begin(t.Context(), "k")
				callThrough(over(answering(reply(502), reply(410, header...)), policy.Inbox()), request(ctx, http.MethodPost, apiURL, "order 9"))
				if rep := op.GiveUp(ctx); rep.Outcome != policy.Unknown {
					t.Errorf("got %+v, want Unknown", rep)
				}
			})
		})
	}
}

func TestAMarkerThatTheHandlerRelaysIsNotBelieved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := behindInbox(t, inboxWithAttempts(2), requestHeld)
		r.work = func(w http.ResponseWriter) int {
			w.Header().Set("Idempotent-Record", `stored;status=429;key="k"`)
			w.Header().Set("Idempotent-Replayed", "true")
			return http.StatusTooManyRequests // which the inbox does not record
		}
		ctx, _ := policy.Begin(t.Context(), "k")
		r.charge(ctx).want(t, policy.Unknown, 2)
		r.work = func(http.ResponseWriter) int { return http.StatusCreated }
		r.wantAfterAll(1, 0)
	})
}

func TestAKeyThatMayBeSentAgainIsNotClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := behindInbox(t, inboxWithAttempts(1), requestLost, passes, requestLost)
		own := func() *http.Request {
			req := request(t.Context(), http.MethodPost, apiURL, "order 9")
			req.Header.Set("Idempotency-Key", "mine")
			return req
		}
		exchangeWith(r.client, own()).want(t, policy.Unknown, 1)
		exchangeWith(r.client, own()).want(t, policy.Succeeded, 1)

		ctx, _ := policy.Begin(t.Context(), "")
		r.charge(ctx).want(t, policy.Unknown, 1)
		r.charge(ctx).want(t, policy.Succeeded, 2)
		r.wantAfterAll(2, 0)
	})
}

func TestAnOperationClosesItsKeyWhenItGivesUp(t *testing.T) {
	for first, outcome := range map[passage]policy.Outcome{requestHeld: policy.Permanent, answerLost: policy.Succeeded} {
		for name, giveUp := range map[string]func(context.Context, *inboxRig) policy.Report{
			"Begin": func(ctx context.Context, r *inboxRig) policy.Report {
				call, op := policy.Begin(ctx, "")
				r.client.Timeout = time.Second // the call's own time is over when it is given up
				r.charge(call)
				return op.GiveUp(ctx)
			},
			"Do": func(ctx context.Context, r *inboxRig) policy.Report {
				_, err := policy.Do(ctx, policy.Inbox(), func(ctx context.Context) (int, error) { return 0, r.charge(ctx).err })
				return transport.ReportOf(nil, err)
			},
			"Restore": func(ctx context.Context, r *inboxRig) policy.Report {
				earlier, op := policy.Begin(ctx, "")
				r.charge(earlier)
				time.Sleep(time.Hour)
				r.network = func(_ int, isClose bool) passage { return map[bool]passage{false: requestLost}[isClose] }
				later, op, _ := policy.Restore(ctx, op.Ticket())
				r.charge(later)
				return op.GiveUp(ctx)
			},
		} {
			t.Run(fmt.Sprint(name, "/", outcome), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := behindInbox(t, inboxWithAttempts(1), first)
					if rep := giveUp(t.Context(), r); rep.Outcome != outcome || rep.SettledBy != policy.SettledByClose {
						t.Errorf("got %+v, want %v by a close", rep, outcome)
					}
					r.wantAfterAll(map[passage]int{answerLost: 1}[first], 1)
				})
			})
		}
	}
}

func TestRetriesLeaveDoTheTimeToClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := behindInbox(t, policy.Inbox())
		r.network = func(_ int, isClose bool) passage { return map[bool]passage{false: requestHeld}[isClose] }
		_, err := policy.Do(t.Context(), policy.Inbox(), func(ctx context.Context) (int, error) { return 0, r.charge(ctx).err })
		if policy.OutcomeOf(err) != policy.Permanent || strings.Contains(err.Error(), "outcome unknown") {
			t.Errorf("got %v, want Permanent, and no other verdict in its text", err)
		}
		r.wantAfterAll(0, 1)
	})
}

func TestAKeyOfUnknownAgeIsNeverClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := behindInbox(t, inboxWithAttempts(1), requestLost)
		ctx, op := policy.Resume(t.Context(), "k")
		r.charge(ctx)
		if rep := op.GiveUp(ctx); rep.Outcome != policy.Unknown {
			t.Errorf("got %+v, want Unknown", rep)
		}
		r.wantAfterAll(0, 0)
	})
}

func TestOneRepeatConfirmsARejectionUnderResume(t *testing.T) {
	noMarks := policy.Keyed()
	noMarks.Answers.IgnoreReplays = true
	replayed := func() *http.Response { return reply(402, "Idempotent-Replayed", "true") }
	for name, c := range map[string]struct {
		policy  policy.Policy
		replies []*http.Response
		outcome policy.Outcome
		sent    int
	}{
		"it is replayed":         {policy.Keyed(), []*http.Response{reply(402), replayed()}, policy.Permanent, 2},
		"it was a replay":        {policy.Keyed(), []*http.Response{replayed()}, policy.Permanent, 1},
		"it is not recorded":     {policy.Keyed(), []*http.Response{reply(402)}, policy.Unknown, 2},
		"it follows a retry":     {policy.Keyed(), []*http.Response{reply(429), reply(402), replayed()}, policy.Permanent, 3},
		"the repeat is lost":     {policy.Keyed(), []*http.Response{reply(402), reply(502), replayed()}, policy.Permanent, 3},
		"every repeat is lost":   {policy.Keyed(), []*http.Response{reply(402), reply(502)}, policy.Unknown, 4},
		"the first one got in":   {policy.Keyed(), []*http.Response{reply(402), reply(201, "Idempotent-Replayed", "true")}, policy.Succeeded, 2},
		"it comes before keys":   {policy.Keyed(), []*http.Response{reply(401)}, policy.Unknown, 1},
		"replays are not marked": {noMarks, []*http.Response{reply(402), replayed()}, policy.Unknown, 1},
		"errors are not kept":    {policy.Mollie(), []*http.Response{reply(402), replayed()}, policy.Unknown, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, _ := policy.Resume(t.Context(), "k")
				e := callThrough(over(answering(c.replies...), c.policy), request(ctx, http.MethodPost, apiURL, "order 9"))
				if e.want(t, c.outcome, c.sent); e.body != "answer" {
					t.Errorf("the caller read %q (%v)", e.body, e.readErr)
				}
			})
		})
	}
}

// chargeMany makes each order's charge on one of several goroutines.
func (r *inboxRig) chargeMany(orders, workers int) []policy.Outcome {
	told := make([]policy.Outcome, orders)
	var wg sync.WaitGroup
	for worker := range workers {
		wg.Go(func() {
			for order := worker; order < orders; order += workers {
				e := exchangeWith(r.client, request(r.t.Context(), http.MethodPost, apiURL, fmt.Sprint("order ", order)))
				if told[order] = e.Outcome; e.Reason == policy.ReasonBreaker {
					time.Sleep(time.Second) // or the rest would all be refused at this instant
				}
			}
		})
	}
	wg.Wait()
	return told
}

func TestNoChargeStaysUnknownWhileTheInboxCanBeReached(t *testing.T) {
	const orders = 2000
	for _, c := range []struct{ attempts, workers int }{{1, 16}, {4, 16}, {1, 500}, {4, 500}} {
		t.Run(fmt.Sprintf("%d attempts, %d at once", c.attempts, c.workers), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, random := behindInbox(t, inboxWithAttempts(c.attempts)), rand.New(rand.NewPCG(1, 2))
				r.network = func(int, bool) passage {
					return map[int]passage{0: requestLost, 1: requestHeld, 2: answerLost}[random.IntN(10)]
				}
				told := r.chargeMany(orders, c.workers)
				r.deliverHeld()

				count := map[policy.Outcome]int{}
				for order, outcome := range told {
					count[outcome]++
					if charges := r.ledger[fmt.Sprint("order ", order)]; outcome != policy.Unknown && charges != map[policy.Outcome]int{policy.Succeeded: 1}[outcome] {
						t.Errorf("order %d is %v, and was charged %d times", order, outcome, charges)
					}
				}
				t.Logf("%v after %d requests, of which %d were closes", count, r.requests, r.closes)
				if count[policy.Unknown] > 0 || r.requests < orders {
					t.Error("want no Unknown, and a request for each order")
				}
			})
		})
	}
}

func TestClosesDoNotMultiplyAnOutage(t *testing.T) {
	const orders = 2000
	for _, c := range []struct{ attempts, workers int }{{1, 1}, {4, 16}, {1, 500}} {
		synctest.Test(t, func(t *testing.T) {
			p := inboxWithAttempts(c.attempts)
			p.Breaker.Disabled = true
			r := behindInbox(t, p)
			r.network = func(int, bool) passage { return requestLost }
			if r.chargeMany(orders, c.workers); r.requests > orders+100 || r.closes == 0 {
				t.Errorf("%+v: %d requests with %d closes, want at most the budget above %d", c, r.requests, r.closes, orders)
			}
		})
	}
}

func TestClosesGoOnWhenRetriesHaveEmptiedTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := policy.Inbox()
		p.Breaker.Disabled = true
		r := behindInbox(t, p)
		r.network = func(_ int, isClose bool) passage { return map[bool]passage{false: requestLost}[isClose] }
		for order, outcome := range r.chargeMany(200, 1) {
			if outcome != policy.Permanent {
				t.Fatalf("order %d is %v, want Permanent", order, outcome)
			}
		}
		wantTokensLeft(t, r.rt, 0)
	})
}

func TestTheErrorSaysWhatACloseGot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := behindInbox(t, inboxWithAttempts(1), requestLost)
		r.server = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
		if got := r.charge(t.Context()); got.Outcome != policy.Unknown || !strings.Contains(got.Err().Error(), "the close of its key got status 401") {
			t.Errorf("%v: %v", got.Outcome, got.Err())
		}
	})
}
