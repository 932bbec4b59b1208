package saga_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestEachOperationSendsItsDerivedKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, true, lost, ok, rejected)
		c := api.checkout()
		var read []string
		c.Steps[0].Undo = func(ctx context.Context, o *order) error {
			read = []string{saga.ActionKey(ctx), policy.KeyOf(ctx)}
			return api.post("refund")(ctx, o)
		}
		run(t, define(t, c))

		key := func(step, direction string) string {
			return idempotencykey.Derive("saga", "checkout", "order-9", step, direction)
		}
		var sent []string
		for _, a := range api.Arrivals() {
			sent = append(sent, a.Key)
		}
		pay, refund := key("pay", "do"), key("pay", "undo")
		if want := []string{pay, pay, key("reserve", "do"), refund}; !slices.Equal(sent, want) {
			t.Errorf("sent keys %q, want %q", sent, want)
		}
		if want := []string{pay, refund}; !slices.Equal(read, want) {
			t.Errorf("the undo read keys %q, want %q", read, want)
		}
	})
}

func TestOnlyASuccessChangesTheData(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, false, lost, ok, ok, rejected)
		rep := run(t, define(t, api.checkout(inquiries)))
		want := map[string]string{"pay": "found", "reserve": "2", "release": "3", "refund": "4"}
		if !maps.Equal(rep.Data.Receipts, want) {
			t.Errorf("got receipts %v, want %v", rep.Data.Receipts, want)
		}
	})
}

func TestCancellingCompensates(t *testing.T) {
	slow := transporttest.Slow(2 * time.Second)
	for name, c := range map[string]struct {
		script []fault
		status saga.Status
		ledger string
	}{
		"during a run":       {[]fault{ok, slow}, saga.Compensated, "pay reserve release refund"},
		"during a wait":      {[]fault{ok, busy}, saga.Compensated, "pay (reserve) refund"},
		"in doubt":           {[]fault{ok, lost, down}, saga.Compensated, "pay reserve reserve? reserve? release refund"},
		"during an undo":     {[]fault{ok, rejected, slow}, saga.Compensated, "pay (reserve) refund"},
		"during the last":    {[]fault{ok, ok, slow}, saga.Completed, "pay reserve ship"},
		"never out of doubt": {[]fault{ok, lost, down, down, down}, saga.Halted, "pay reserve reserve? reserve? reserve?"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newShop(t, false, c.script...)
				ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
				defer cancel()
				rep, _ := define(t, api.checkout(inquiries)).Run(ctx, "order-9", order{})
				api.want(t, rep, c.status, c.ledger)
			})
		})
	}
}

func TestACancelledCallerSendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, false)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		rep, _ := define(t, api.checkout()).Run(ctx, "order-9", order{})
		api.want(t, rep, saga.Compensated, "")
	})
}

func TestAPanicHalts(t *testing.T) {
	boom := func(context.Context, *order) error { panic(policy.Mark(errors.New("boom"), policy.Permanent)) }
	for name, c := range map[string]struct {
		change func(*shop, *config)
		script []fault
		ledger string
	}{
		"action": {func(_ *shop, c *config) { c.Steps[1].Do = boom }, nil, "pay"},
		"undo":   {func(_ *shop, c *config) { c.Steps[0].Undo = boom }, []fault{ok, rejected}, "pay (reserve)"},
		"inquiry": {func(_ *shop, c *config) {
			c.Steps[0].Inquire = func(ctx context.Context, o *order) (saga.Finding, error) { return saga.Failed, boom(ctx, o) }
		}, []fault{lost}, "pay"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newShop(t, true, c.script...)
				rep := run(t, define(t, api.checkout(c.change)))
				api.want(t, rep, saga.Halted, c.ledger)
				if h := rep.Halt; h.Reason != saga.ReasonPanic || !strings.Contains(h.Detail, "run_test.go") || !strings.Contains(h.Detail, "boom") {
					t.Errorf("got %+v, want the panic and its place", h)
				}
			})
		})
	}
}

func TestTheErrorGivesTheOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		soldOut := errors.New("sold out")
		api := newShop(t, false, ok, ok, lost)
		c := api.checkout()
		c.Steps[1].Do = func(context.Context, *order) error { return policy.Mark(soldOut, policy.Permanent) }
		s := define(t, c)

		_, err := s.Run(t.Context(), "a", order{})
		if !errors.Is(err, saga.ErrCompensated) || !errors.Is(err, soldOut) || policy.OutcomeOf(err) != policy.Permanent {
			t.Errorf("compensated: got %v (%v)", err, policy.OutcomeOf(err))
		}
		_, err = s.Run(t.Context(), "b", order{})
		if !errors.Is(err, saga.ErrHalted) || policy.OutcomeOf(err) != policy.Unknown {
			t.Errorf("halted: got %v (%v)", err, policy.OutcomeOf(err))
		}
		if err := s.Report(start(t, s)).Err(); policy.OutcomeOf(err) != policy.Unknown {
			t.Errorf("running: got %v (%v)", err, policy.OutcomeOf(err))
		}
	})
}

func TestAHaltTellsAPersonWhatHasBeenDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, true, ok, down, down, down)
		rep := run(t, define(t, api.checkout()))
		arrivals := api.Arrivals()
		want := []saga.Operation{
			{Step: "pay", Key: arrivals[0].Key, Outcome: policy.Succeeded, Attempts: 1},
			{Step: "reserve", Key: arrivals[1].Key, Outcome: policy.Unknown, Attempts: 3, Status: 503, LastError: "status 503"},
		}
		if !slices.Equal(rep.Operations, want) || rep.Halt.Operation != want[1] || !rep.Halt.Since.Equal(time.Now()) {
			t.Errorf("got %+v and %+v, want %+v", rep.Operations, rep.Halt, want)
		}
	})
}

func TestStoredErrorsAreOneBoundedLineWithNoSecret(t *testing.T) {
	for name, do := range map[string]func(*shop, context.Context) error{
		"the chain's": func(s *shop, ctx context.Context) error {
			_, err := s.call(ctx, http.MethodPost, "pay?token=hunter2")
			return err
		},
		"an SDK's": func(*shop, context.Context) error {
			return errors.New("POST https://me:hunter2@pay.test/x?k=hunter2 failed")
		},
		"a panic": func(*shop, context.Context) error { panic("GET https://pay.test/x?k=hunter2") },
		"long":    func(*shop, context.Context) error { return errors.New(strings.Repeat("é\n\x00\xff", 1<<14)) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newShop(t, false, lost)
				c := api.checkout()
				var events string
				c.OnEvent = func(e saga.Event) { events += e.String() }
				c.Steps[0].Do = func(ctx context.Context, _ *order) error { return do(api, ctx) }
				rep := run(t, define(t, c))
				state, _ := rep.State.MarshalJSON()
				if all := fmt.Sprint(rep, rep.Err(), events, string(state)); strings.Contains(all, "hunter2") {
					t.Errorf("the secret is in %s", all)
				}
				if last := rep.Halt.Operation.LastError; last == "" || len(last) > 1100 || strings.ContainsAny(last, "\n\x00") {
					t.Errorf("stored %q", last)
				}
			})
		})
	}
}

func BenchmarkRunInMemory(b *testing.B) {
	step := func(name string) saga.Step[order] {
		return saga.Step[order]{Name: name, Do: func(_ context.Context, o *order) error { o.note(name, "1"); return nil }}
	}
	s := define(b, config{Name: "checkout", Steps: []saga.Step[order]{step("pay"), step("reserve"), step("ship")}})
	b.ReportAllocs()
	for b.Loop() {
		if _, err := s.Run(b.Context(), "order-9", order{}); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "sagas/s")
}
