package saga_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy/saga"
)

// advance makes n moves, as a driver does.
func advance(t *testing.T, s *saga.Saga[order], state saga.State, n int) saga.State {
	for range n {
		time.Sleep(time.Until(state.Due()))
		state = stored(t, s.Advance(t.Context(), state, time.Now()))
	}
	return state
}

func TestAnInterruptedRunIsLeftAloneForItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, true)
		s := define(t, api.checkout())
		claim := stored(t, start(t, s).Interrupted(time.Now()))
		time.Sleep(10 * time.Second)
		api.want(t, s.Report(s.Advance(t.Context(), claim.Cancel(), time.Now())), saga.Running, "")
		api.want(t, resume(t, s, claim), saga.Completed, "pay reserve ship")
	})
}

func TestARunStaysInDoubtIfItsDriverGivesATimePastTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, false)
		s := define(t, api.checkout(deadline(time.Second)))
		state := start(t, s)
		s.Advance(t.Context(), state, time.Now())
		time.Sleep(time.Minute)
		api.want(t, resume(t, s, state.Interrupted(time.Now())), saga.Halted, "pay")
	})
}

func TestARunThatKeepsKillingItsProcessHalts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, true)
		s := define(t, api.checkout())
		state := start(t, s)
		for range 3 {
			time.Sleep(time.Until(state.Due()))
			s.Advance(t.Context(), state, time.Now())
			state = advance(t, s, state.Interrupted(time.Now()), 1)
		}
		api.want(t, s.Report(state), saga.Halted, "pay (pay) (pay)")
	})
}

func TestARunWhoseTimeHasGoneDoesNotBegin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, false)
		s := define(t, api.checkout())
		state := start(t, s)
		for range 5 {
			state = stored(t, s.Advance(t.Context(), state, time.Now().Add(-6*time.Second)))
		}
		rep := s.Report(state)
		api.want(t, rep, saga.Halted, "")
		if rep.Halt.Reason != saga.ReasonLate {
			t.Errorf("got %v", rep)
		}
		api.want(t, resolve(t, s, rep, answer{}), saga.Completed, "pay reserve ship")
	})
}

func TestADefinitionChangesUnderARunningSaga(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*shop, *config)
		script []fault
		status saga.Status
		ledger string
	}{
		"a step is added": {func(s *shop, c *config) {
			c.Steps = slices.Insert(c.Steps, 1, saga.Step[order]{Name: "wrap", Do: s.post("wrap")})
		}, nil, saga.Completed, "pay reserve ship"},
		"steps are reordered":    {func(_ *shop, c *config) { slices.Reverse(c.Steps) }, nil, saga.Completed, "pay reserve ship"},
		"the next step is gone":  {func(_ *shop, c *config) { c.Steps[1].Name = "hold" }, nil, saga.Halted, "pay"},
		"a step to undo is gone": {func(_ *shop, c *config) { c.Steps = c.Steps[1:] }, []fault{ok, rejected}, saga.Halted, "pay (reserve)"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newShop(t, false, c.script...)
				old := define(t, api.checkout())
				rep := resume(t, define(t, api.checkout(c.change)), advance(t, old, start(t, old), 1))
				api.want(t, rep, c.status, c.ledger)
				if rep.Halt == nil {
					return
				}
				if restored := resolve(t, old, rep, answer{}); rep.Halt.Reason != saga.ReasonStepGone || restored.Halt != nil {
					t.Errorf("got %v, and once the step was back %v", rep, restored)
				}
			})
		})
	}
}

func TestAStateThatDoesNotFitHalts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, false)
		s := define(t, api.checkout())
		other := define(t, api.checkout(func(_ *shop, c *config) { c.Name = "return" }))
		counter, _ := saga.New(saga.Config[int]{Name: "checkout", Steps: []saga.Step[int]{{Name: "pay", Do: func(context.Context, *int) error { return nil }}}})
		otherData, _ := counter.Start("order-9", 7, time.Now())
		for name, state := range map[string]saga.State{"zero": {}, "another saga's": start(t, other), "other data": otherData} {
			rep := resume(t, s, state)
			api.want(t, rep, saga.Halted, "")
			if rep.Halt.Reason != saga.ReasonCorrupt {
				t.Errorf("%s: got %v", name, rep)
			}
		}
	})
}

func TestAResultThatCannotBeStoredHalts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, false)
		c := api.checkout()
		c.Steps[0].Do = func(ctx context.Context, o *order) error {
			o.note("invoice", strings.Repeat("x", 256<<10))
			return api.post("pay")(ctx, o)
		}
		s := define(t, c)
		rep := run(t, s)
		wantError(t, rep.Err(), "cannot be stored")
		api.want(t, resolve(t, s, rep, answer{Finding: saga.Applied}), saga.Completed, "pay reserve ship")
	})
}
