package saga_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

type action = func(context.Context, *order) error

// forgetful returns a server that applies every write, and an action that posts to it.
func forgetful(t *testing.T, p policy.Policy, script ...fault) (*transporttest.Server, action) {
	api := transporttest.Config{InMemory: true, IgnoreKeys: true, Plan: transporttest.Plan{Script: script}}.NewServer(t)
	rt := transport.MustNew(p, transport.WithBase(api.Base()))
	return api, func(ctx context.Context, _ *order) error {
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, fmt.Sprintf("%s/%p", api.URL, api), nil) // servers in memory share a URL
		resp, err := rt.RoundTrip(req)
		if err == nil {
			defer resp.Body.Close()
		}
		return transport.ReportOf(resp, err).Err()
	}
}

func inOwnOperation(do action) action {
	return func(ctx context.Context, o *order) error {
		ctx, _ = policy.Begin(ctx, "")
		return do(ctx, o)
	}
}

func wantHaltAfterOneWrite(t *testing.T, api *transporttest.Server, step saga.Step[order], why string) {
	t.Helper()
	step.Name = "pay"
	checkout, err := saga.New(config{Name: "checkout", Steps: []saga.Step[order]{step}})
	if err != nil {
		t.Fatal(err)
	}
	rep, err := checkout.Run(t.Context(), "order-9", order{})
	if api.Applied() != 1 || rep.Status != saga.Halted || !strings.Contains(err.Error(), why) {
		t.Errorf("%d writes, %v: %v", api.Applied(), rep.Status, err)
	}
}

func TestAnInquiryCannotWrite(t *testing.T) {
	for _, wrap := range []func(action) action{func(do action) action { return do }, inOwnOperation} {
		synctest.Test(t, func(t *testing.T) {
			api, charge := forgetful(t, policy.Unkeyed(), lost)
			chargeAgain := func(ctx context.Context, o *order) (saga.Finding, error) { return saga.Applied, wrap(charge)(ctx, o) }
			wantHaltAfterOneWrite(t, api, saga.Step[order]{Do: charge, Inquire: chargeAgain}, "transport.AsRead")
		})
	}
}

func TestALaterRefusalDoesNotHideThatAKeyIsSpent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := policy.Mollie()
		p.Breaker = policy.Breaker{Failures: 1, FailingFor: time.Nanosecond, OpenFor: time.Millisecond}
		api, charge := forgetful(t, p, transporttest.ApplyThenStatus(500))
		retryingSDK := func(ctx context.Context, o *order) error {
			_ = charge(ctx, o)
			return charge(ctx, o)
		}
		wantHaltAfterOneWrite(t, api, saga.Step[order]{Do: retryingSDK, Policy: policy.Keyed()}, "no inquiry")
	})
}

func TestAKeyIsInTheBodyOnlyOnceTheStepHasReadIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := policy.Keyed()
		p.Key.InBody = true
		api, charge := forgetful(t, p, lost)
		wantHaltAfterOneWrite(t, api, saga.Step[order]{Do: charge, Policy: policy.Keyed()}, "no inquiry")

		api, charge = forgetful(t, p, transporttest.Drop)
		withKey := func(ctx context.Context, o *order) error {
			policy.KeyOf(ctx)
			return charge(ctx, o)
		}
		checkout, _ := saga.New(config{Name: "checkout", Steps: []saga.Step[order]{{Name: "pay", Do: withKey}}})
		if _, err := checkout.Run(t.Context(), "order-9", order{}); err != nil || len(api.Arrivals()) != 2 {
			t.Errorf("with the key read: %v after %v", err, api.Arrivals())
		}
	})
}

func TestNotFoundDoesNotRepeatAStepsOtherWrite(t *testing.T) {
	for _, c := range []struct {
		nested bool
		answer fault
	}{{true, transporttest.Succeed}, {true, lost}, {false, transporttest.Succeed}} {
		synctest.Test(t, func(t *testing.T) {
			customers, addCustomer := forgetful(t, policy.Unkeyed(), c.answer)
			if c.nested {
				addCustomer = inOwnOperation(addCustomer)
			}
			_, charge := forgetful(t, policy.Unkeyed(), transporttest.Refuse(502))
			wantHaltAfterOneWrite(t, customers, saga.Step[order]{
				Do: func(ctx context.Context, o *order) error {
					if err := addCustomer(ctx, o); err != nil {
						return err
					}
					return charge(ctx, o)
				},
				Inquire: func(context.Context, *order) (saga.Finding, error) { return saga.NotFound, nil },
				Settle:  time.Second,
			}, "another write")
		})
	}
}

func TestAHaltKeepsThatAKeyIsSpent(t *testing.T) {
	for _, halt := range []func() error{func() error { return saga.AskPerson("was it paid?") }, func() error { panic("bug") }} {
		synctest.Test(t, func(t *testing.T) {
			api, charge := forgetful(t, policy.Mollie(), transporttest.ApplyThenStatus(500))
			checkout := define(t, config{Name: "checkout", Steps: []saga.Step[order]{{Name: "pay", Policy: policy.Keyed(), Do: func(ctx context.Context, o *order) error {
				if charge(ctx, o) != nil {
					return halt()
				}
				return nil
			}}}})
			rep, _ := checkout.Run(t.Context(), "order-9", order{})
			state, err := checkout.Resolve(rep.State, saga.Resolution[order]{Halt: rep.Halt.Number, Finding: saga.Undecided}, time.Now())
			if err != nil {
				t.Fatal(err)
			}
			if rep = resume(t, checkout, state); api.Applied() != 1 || rep.Status != saga.Halted {
				t.Errorf("%d charges, %v", api.Applied(), rep.Status)
			}
		})
	}
}

func TestAnInquiryThatALayerSendsToAnotherRegionIsNotBelieved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, false, lost)
		regions := transport.WithCallLayers(func(next http.RoundTripper) http.RoundTripper {
			return roundTripperFunc(func(req *http.Request) (*http.Response, error) {
				req = req.Clone(req.Context())
				req.Host = map[string]string{http.MethodPost: "eu.pay.test", http.MethodGet: "us.pay.test"}[req.Method]
				return next.RoundTrip(req)
			})
		})
		api.client = &http.Client{Transport: transport.MustNew(policy.Unkeyed(), transport.WithBase(api.Base()), regions)}
		inquire := func(ctx context.Context, _ *order) (saga.Finding, error) {
			_, err := api.call(ctx, http.MethodGet, "pay")
			return saga.Failed, err
		}
		rep := run(t, define(t, config{Name: "checkout", Steps: []saga.Step[order]{{Name: "pay", Do: api.post("pay"), Inquire: inquire}}}))
		if rep.Status != saga.Halted || !strings.Contains(rep.String(), "asked another host than the write's") {
			t.Errorf("got %v", rep)
		}
	})
}

func TestAnInquiryMayAlsoReadAHostThatGivesTokens(t *testing.T) {
	for _, declined := range []int{http.StatusNotFound, http.StatusBadRequest, http.StatusPaymentRequired} {
		synctest.Test(t, func(t *testing.T) {
			rt := transport.MustNew(policy.Unkeyed(), transport.WithBase(roundTripperFunc(func(req *http.Request) (*http.Response, error) {
				status := map[string]int{"/token": http.StatusOK, "/charges": http.StatusGatewayTimeout, "/charges/9": declined}[req.URL.Path]
				return &http.Response{StatusCode: status, Body: http.NoBody}, nil
			})))
			send := func(ctx context.Context, method, url string) error {
				req, _ := http.NewRequestWithContext(ctx, method, url, nil)
				resp, err := rt.RoundTrip(req)
				if err == nil {
					resp.Body.Close()
				}
				return err
			}
			rep := run(t, define(t, config{Name: "checkout", Steps: []saga.Step[order]{{
				Name: "pay",
				Do: func(ctx context.Context, _ *order) error {
					return send(ctx, http.MethodPost, "https://pay.test/charges")
				},
				Inquire: func(ctx context.Context, _ *order) (saga.Finding, error) {
					return saga.Failed, errors.Join(send(ctx, http.MethodGet, "https://auth.test/token"), send(ctx, http.MethodGet, "https://pay.test/charges/9"))
				},
			}}}))
			if rep.Status != saga.Compensated {
				t.Errorf("after %d: %v", declined, rep)
			}
		})
	}
}

// slowProxy answers the first request with a 504, and passes it on five seconds later.
type slowProxy struct {
	mu      sync.Mutex
	asked   bool
	applied []string // the methods, in order
}

func (p *slowProxy) apply(method string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.applied = append(p.applied, method)
}

// ledger waits for the late request.
func (p *slowProxy) ledger() string {
	time.Sleep(time.Minute)
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Join(p.applied, " ")
}

func (p *slowProxy) RoundTrip(req *http.Request) (*http.Response, error) {
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: req}
	if p.asked {
		p.apply(req.Method)
		return resp, nil
	}
	p.asked, resp.StatusCode = true, http.StatusGatewayTimeout
	time.AfterFunc(5*time.Second, func() { p.apply(req.Method) })
	return resp, nil
}

// step returns an action that sends a request through a client with that Timeout.Settle.
func (p *slowProxy) step(method string, settle time.Duration) action {
	client := policy.Unkeyed()
	client.Timeout.Settle = settle
	rt := transport.MustNew(client, transport.WithBase(p))
	return func(ctx context.Context, _ *order) error {
		req, _ := http.NewRequestWithContext(ctx, method, "http://stock.test/holds/9", nil)
		resp, err := rt.RoundTrip(req)
		if err != nil {
			return err
		}
		return resp.Body.Close()
	}
}

func TestAnUndoWaitsForAPutThatMayStillLand(t *testing.T) {
	for name, c := range map[string]struct {
		policy       policy.Policy
		step, client time.Duration
	}{
		"the step's Settle":        {policy.Idempotent(), 10 * time.Second, 0},
		"only the client's Settle": {policy.Idempotent(), 0, 10 * time.Second},
		"a step that is not keyed": {policy.Unkeyed(), 10 * time.Second, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := new(slowProxy)
				s, err := saga.New(saga.Config[order]{Name: "checkout", Steps: []saga.Step[order]{
					{Name: "hold", Do: api.step(http.MethodPut, c.client), Undo: api.step(http.MethodDelete, c.client), Policy: c.policy, Settle: c.step},
					{Name: "pay", Do: func(context.Context, *order) error { return policy.Mark(errors.New("declined"), policy.Permanent) }},
				}})
				if err != nil {
					t.Fatal(err)
				}
				rep, _ := s.Run(t.Context(), "order-9", order{})
				if ledger := api.ledger(); rep.Status != saga.Compensated || ledger != "PUT PUT DELETE" {
					t.Errorf("it is %s, and the ledger is %s", rep.Status, ledger)
				}
			})
		})
	}
}

func TestAnUndoWaitsForTheLatePutOfALaterStep(t *testing.T) {
	nothing := func(context.Context, *order) error { return nil }
	for name, confirm := range map[string]func(put action) saga.Step[order]{
		"its undo": func(put action) saga.Step[order] {
			return saga.Step[order]{Name: "confirm", Do: nothing, Undo: put, Settle: 10 * time.Second}
		},
		"its action, which has no undo": func(put action) saga.Step[order] {
			return saga.Step[order]{Name: "confirm", Do: put, Settle: 10 * time.Second}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := new(slowProxy)
				s, err := saga.New(saga.Config[order]{Name: "checkout", Steps: []saga.Step[order]{
					{Name: "hold", Do: nothing, Undo: api.step(http.MethodDelete, 0), Settle: 10 * time.Second},
					confirm(api.step(http.MethodPut, 0)),
					{Name: "pay", Do: func(context.Context, *order) error { return policy.Mark(errors.New("declined"), policy.Permanent) }},
				}})
				if err != nil {
					t.Fatal(err)
				}
				rep, _ := s.Run(t.Context(), "order-9", order{})
				if ledger := api.ledger(); rep.Status != saga.Compensated || ledger != "PUT PUT DELETE" {
					t.Errorf("it is %s, and the ledger is %s", rep.Status, ledger)
				}
			})
		})
	}
}

func TestAnUndoWaitsForALaterStepsPutThatNoChainSaw(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := new(slowProxy)
		sdk := func(ctx context.Context, _ *order) error {
			req, _ := http.NewRequestWithContext(ctx, http.MethodPut, "http://stock.test/holds/9", nil)
			resp, err := api.RoundTrip(req)
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			if resp.StatusCode != http.StatusOK {
				return errors.New("gateway timeout")
			}
			return nil
		}
		rep := run(t, define(t, config{Name: "checkout", Steps: []saga.Step[order]{
			{Name: "hold", Do: func(context.Context, *order) error { return nil }, Undo: api.step(http.MethodDelete, 0), Settle: 10 * time.Second},
			{Name: "confirm", Do: sdk, Policy: policy.Idempotent(), Settle: 10 * time.Second},
			{Name: "pay", Do: func(context.Context, *order) error { return policy.Mark(errors.New("declined"), policy.Permanent) }},
		}}))
		if ledger := api.ledger(); rep.Status != saga.Compensated || ledger != "PUT PUT DELETE" {
			t.Errorf("it is %s, and the ledger is %s", rep.Status, ledger)
		}
	})
}

func TestAnUndoWaitsForTheLatePutOfAStepThatItsProcessLacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := new(slowProxy)
		hold := saga.Step[order]{Name: "hold", Do: func(context.Context, *order) error { return nil }, Undo: api.step(http.MethodDelete, 0), Settle: 10 * time.Second}
		confirm := saga.Step[order]{Name: "confirm", Do: api.step(http.MethodPut, 0), Settle: 10 * time.Second}
		pay := saga.Step[order]{Name: "pay", Do: func(context.Context, *order) error { return policy.Mark(errors.New("declined"), policy.Permanent) }}
		older := define(t, config{Name: "checkout", Steps: []saga.Step[order]{hold, pay}})
		newer := define(t, config{Name: "checkout", Steps: []saga.Step[order]{hold, confirm, pay}})
		state, err := newer.Start("order-9", order{}, time.Now())
		if err != nil {
			t.Fatal(err)
		}
		for older.Accepts(state, 0) != nil {
			state = newer.Advance(t.Context(), state, time.Now())
		}
		rep, _ := older.Resume(t.Context(), state)
		if ledger := api.ledger(); rep.Status != saga.Compensated || ledger != "PUT PUT DELETE" {
			t.Errorf("it is %s, and the ledger is %s", rep.Status, ledger)
		}
	})
}

func TestAPersonsNotFoundWaitsForTheClientsSettle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := new(slowProxy)
		s, err := saga.New(saga.Config[order]{Name: "checkout", Steps: []saga.Step[order]{{Name: "pay", Do: api.step(http.MethodPost, 10*time.Second)}}})
		if err != nil {
			t.Fatal(err)
		}
		rep, _ := s.Run(t.Context(), "order-9", order{})
		if state, err := s.Resolve(rep.State, saga.Resolution[order]{Halt: rep.Halt.Number, Finding: saga.NotFound}, time.Now()); err == nil {
			_, _ = s.Resume(t.Context(), state)
		}
		if ledger := api.ledger(); ledger != "POST" {
			t.Errorf("the ledger is %s", ledger)
		}
	})
}
