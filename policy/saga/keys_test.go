package saga_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func stepRetention(_ *shop, c *config) {
	for i := range c.Steps {
		c.Steps[i].Policy.Key.Retention = time.Hour
	}
	c.Timeout = policy.Forever
}

func chainRetention(s *shop, c *config) {
	p := policy.Policy{Keyed: true, Key: policy.Key{Retention: time.Hour}, Retry: policy.Retries{MaxAttempts: 1}}
	s.client, c.Timeout = &http.Client{Transport: transport.MustNew(p, transport.WithBase(s.Base()))}, policy.Forever
}

// crash makes one move, and returns what its driver had stored when it ended.
func crash(t *testing.T, s *saga.Saga[order], state saga.State, checkpoints bool) saga.State {
	time.Sleep(time.Until(state.Due()))
	claim := state.Interrupted(time.Now())
	s.AdvanceSaving(t.Context(), state, time.Now(), func(_ context.Context, state saga.State) error {
		if checkpoints {
			claim = state
		}
		return nil
	})
	return stored(t, claim)
}

func TestAKeyIsNotRepeatedPastItsRetention(t *testing.T) {
	for name, c := range map[string]struct {
		script  []fault
		moves   int // before the crash
		pause   time.Duration
		ageless bool
		status  saga.Status
		ledger  string
	}{
		"an action within it": {nil, 0, 59 * time.Minute, false, saga.Completed, "pay (pay) reserve ship"},
		"an action near it":   {nil, 0, time.Hour - time.Second, false, saga.Halted, "pay"},
		"an undo past it":     {[]fault{ok, rejected}, 2, 2 * time.Hour, false, saga.Halted, "pay (reserve) refund"},
		"an unknown age":      {nil, 0, 2 * time.Hour, true, saga.Completed, "pay (pay) reserve ship"},
	} {
		for whose, retention := range map[string]func(*shop, *config){"step": stepRetention, "chain": chainRetention} {
			t.Run(name+"/"+whose, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					api := newShop(t, true, c.script...)
					s := define(t, api.checkout(retention))
					state := crash(t, s, advance(t, s, start(t, s), c.moves), false)
					if c.ageless {
						state = asFirstReleased(t, state)
					}
					time.Sleep(c.pause)
					rep := resume(t, s, state)
					if api.want(t, rep, c.status, c.ledger); rep.Halt == nil {
						return
					}
					if !strings.Contains(rep.String(), "Key.Retention") {
						t.Errorf("the report does not say why: %v", rep)
					}
					api.want(t, resolve(t, s, rep, answer{}), saga.Halted, c.ledger)
				})
			})
		}
	}
}

func TestRepeatsDoNotMakeAKeyYounger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, true, lost, down, down, down, down, down)
		s := define(t, api.checkout(stepRetention))
		rep := run(t, s)
		for range 2 {
			time.Sleep(40 * time.Minute)
			rep = resolve(t, s, rep, answer{})
		}
		api.want(t, rep, saga.Halted, "pay (pay) (pay) (pay) (pay) (pay)")
	})
}

func TestARepeatGoesOnlyToTheKeyStoreOfTheFirstRun(t *testing.T) {
	for _, crashes := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			api := newShop(t, true, lost)
			hosts := []string{"eu.pay.test", "us.pay.test"}
			c := api.checkout()
			c.Steps[0].Do = func(ctx context.Context, _ *order) error {
				req, _ := http.NewRequestWithContext(ctx, http.MethodPost, api.URL+"/pay", nil)
				req.Host, hosts = hosts[0], hosts[len(hosts)-1:]
				resp, err := api.client.Do(req)
				if err == nil {
					resp.Body.Close()
				}
				return err
			}
			s := define(t, c)
			state := start(t, s)
			if crashes {
				state = crash(t, s, state, true)
			}
			rep := resume(t, s, state)
			api.want(t, rep, saga.Halted, "pay")
			wantError(t, errors.New(rep.Halt.Operation.LastError), "another host")
		})
	}
}

func TestACrashKeepsThatAKeyIsSpent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, charge := forgetful(t, policy.Mollie(), transporttest.ApplyThenStatus(500))
		s := define(t, config{Name: "checkout", Steps: []saga.Step[order]{{Name: "pay", Do: charge, Policy: policy.Keyed()}}})
		if rep := resume(t, s, crash(t, s, start(t, s), true)); api.Applied() != 1 || rep.Status != saga.Halted {
			t.Errorf("%d charges, %v", api.Applied(), rep)
		}
	})
}

func TestNothingIsSentIfTheDriverCannotSave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, true)
		s := define(t, api.checkout())
		state := s.AdvanceSaving(t.Context(), start(t, s), time.Now(), func(context.Context, saga.State) error { return errors.New("the disk is full") })
		api.want(t, s.Report(state), saga.Running, "")
		api.want(t, resume(t, s, state), saga.Completed, "pay reserve ship")
	})
}

func TestASagaThatIsRunAgainInMemoryHaltsAtTheFirstReplay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const ledger = "pay (reserve) refund (pay)"
		api := newShop(t, true, ok, rejected)
		s := define(t, api.checkout(paymentFound(saga.Applied)))
		run(t, s)
		rep := run(t, s)
		api.want(t, rep, saga.Halted, ledger)
		if rep.Halt.Reason != saga.ReasonReplayed || !rep.Operations[0].Replayed || !strings.Contains(rep.String(), ", replayed") {
			t.Errorf("got %v", rep)
		}
		api.want(t, resolve(t, s, rep, answer{}), saga.Halted, ledger)
		api.want(t, resolve(t, s, rep, answer{Finding: saga.Failed}), saga.Compensated, ledger)
	})
}

func TestAReportShowsHowDoubtWasSettled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, true, lost, ok, lost)
		c := api.checkout()
		c.Steps[1].Inquire = api.inquire("reserve")
		ops := run(t, define(t, c)).Operations
		if !ops[0].Replayed || ops[0].SettledBy != policy.SettledByRecord || ops[1].SettledBy != policy.SettledByLookup || ops[2].SettledBy != "" {
			t.Errorf("got %+v", ops)
		}
	})
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestAnActionThatIsGivenUpClosesItsKey(t *testing.T) {
	for arrives, want := range map[bool]saga.Status{true: saga.Completed, false: saga.Compensated} {
		synctest.Test(t, func(t *testing.T) {
			box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "shop" })
			if err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Second) // a store closes only keys that are younger than it is
			charges, sends := 0, 0
			server := box.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { charges++ }))
			p := policy.Inbox()
			p.Retry.MaxAttempts = 1
			rt := transport.MustNew(p, transport.WithBase(roundTripperFunc(func(req *http.Request) (*http.Response, error) {
				w, seen := httptest.NewRecorder(), httptest.NewRequest(req.Method, req.URL.String(), nil)
				seen.Header = req.Header
				if sends++; sends > 1 || arrives {
					server.ServeHTTP(w, seen)
				}
				if sends == 1 {
					return nil, errors.New("no answer")
				}
				return w.Result(), nil
			})))
			rep := run(t, define(t, config{Name: "checkout", Steps: []saga.Step[order]{{Name: "pay", Policy: p, Do: func(ctx context.Context, _ *order) error {
				req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://pay.test/charges", nil)
				resp, err := rt.RoundTrip(req)
				if err == nil {
					resp.Body.Close()
				}
				return err
			}}}}))
			if rep.Status != want || (charges == 1) != arrives || rep.Operations[0].SettledBy != policy.SettledByClose {
				t.Errorf("%d charges, %v", charges, rep)
			}
		})
	}
}

func TestASagaInsideItsCallersOperation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, false, dropped)
		ctx, _ := policy.Begin(t.Context(), "")
		rep, _ := define(t, api.checkout(inquiries, settling)).Run(ctx, "order-9", order{})
		api.want(t, rep, saga.Completed, "(pay) pay? pay? pay? pay? pay reserve ship")

		// A driver's state knows what was sent, so the caller's doubt adds nothing.
		api = newShop(t, false)
		s := define(t, api.checkout())
		ctx, _ = policy.Resume(t.Context(), "job-7")
		api.want(t, s.Report(s.Advance(ctx, start(t, s), time.Now())), saga.Running, "pay")
	})
}

// pausing stands for a process that is paused while it reads a saga's data.
type pausing struct{}

func (*pausing) UnmarshalJSON([]byte) error { time.Sleep(time.Minute); return nil }

func TestARunDoesNotBeginAfterAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := saga.New(saga.Config[pausing]{Name: "checkout", Steps: []saga.Step[pausing]{
			{Name: "pay", Do: func(context.Context, *pausing) error { t.Error("it ran after its time"); return nil }},
		}})
		rep, _ := s.Run(t.Context(), "order-9", pausing{})
		if rep.Halt == nil || rep.Halt.Reason != saga.ReasonLate {
			t.Errorf("got %v", rep)
		}
	})
}

func TestAStepsOwnKeyStillServesAfterACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, true)
		c := api.checkout()
		c.Steps[0].Do = func(ctx context.Context, o *order) error {
			ctx, _ = policy.Begin(ctx, "pay-5b0c7f1e-52a1-4a0b-9d55-0c1f6f0f3a77")
			return api.post("pay")(ctx, o)
		}
		s := define(t, c)
		api.want(t, resume(t, s, crash(t, s, start(t, s), true)), saga.Completed, "pay (pay) reserve ship")
	})
}

func TestAStepsSettleCountsAgainstItsRetention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, true)
		s := define(t, api.checkout(stepRetention, func(_ *shop, c *config) { c.Steps[0].Settle = 5 * time.Minute }))
		state := crash(t, s, start(t, s), false)
		time.Sleep(58 * time.Minute)
		api.want(t, resume(t, s, state), saga.Halted, "pay")
	})
}

// slowQueue drops its key after an hour. It answers 504, and takes each repeat four minutes late.
type slowQueue struct{ applied []time.Time }

func (f *slowQueue) RoundTrip(req *http.Request) (*http.Response, error) {
	if len(f.applied) == 0 {
		f.applied = append(f.applied, time.Now())
	} else if lands := time.Now().Add(4 * time.Minute); lands.Sub(f.applied[len(f.applied)-1]) > time.Hour {
		f.applied = append(f.applied, lands)
	}
	return &http.Response{StatusCode: http.StatusGatewayTimeout, Body: http.NoBody, Request: req}, nil
}

func TestAStepsSettleCountsAgainstItsClientsRetention(t *testing.T) {
	for _, crashes := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			api, ledger := newShop(t, true), new(slowQueue)
			p := policy.Policy{Keyed: true, Key: policy.Key{Retention: time.Hour}, Retry: policy.Retries{MaxAttempts: 1}}
			api.client = &http.Client{Transport: transport.MustNew(p, transport.WithBase(ledger))}
			s := define(t, api.checkout(func(_ *shop, c *config) { c.Steps[0].Settle, c.Timeout = 5*time.Minute, policy.Forever }))
			state := start(t, s)
			if crashes {
				state = crash(t, s, state, true)
			} else {
				state = stored(t, s.Advance(t.Context(), state, time.Now()))
			}
			time.Sleep(58 * time.Minute)
			if rep := resume(t, s, state); rep.Status != saga.Halted || len(ledger.applied) != 1 {
				t.Errorf("crash %t: it is %s, and was applied %d times", crashes, rep.Status, len(ledger.applied))
			}
		})
	}
}
