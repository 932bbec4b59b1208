package saga_test

import (
	"context"
	"encoding/json"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy/saga"
)

func TestARunThatWasCutOffUnkeyedIsNotRepeatedByAKeyedDefinition(t *testing.T) {
	for name, beganKeyed := range map[string]bool{"it began unkeyed": false, "it began keyed": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				before, after := newShop(t, false), newShop(t, true)
				unkeyed, keyed := define(t, before.checkout()), define(t, after.checkout())
				state := start(t, map[bool]*saga.Saga[order]{false: unkeyed, true: keyed}[beganKeyed])
				var claim saga.State
				for before.ledger() == "" {
					claim = stored(t, state.Interrupted(time.Now()))
					state = stored(t, unkeyed.Advance(t.Context(), state, time.Now()))
				}
				halted := resume(t, keyed, claim)
				after.want(t, halted, saga.Halted, "")
				after.want(t, resolve(t, keyed, halted, answer{}), saga.Halted, "")
				after.want(t, resolve(t, keyed, halted, answer{Finding: saga.Applied}), saga.Completed, "reserve ship")
			})
		})
	}
}

func TestAnUnkeyedWriteByOtherMeansIsNotRepeatedByAKeyedDefinition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bySDK := func(_ *shop, c *config) {
			c.Steps[0].Do = func(context.Context, *order) error { return errors.New("no answer") }
		}
		halted, after := run(t, define(t, newShop(t, false).checkout(bySDK))), newShop(t, true)
		after.want(t, resolve(t, define(t, after.checkout()), halted, answer{}), saga.Halted, "")
	})
}

func withoutRefund(_ *shop, c *config) { c.Steps[0].Undo = nil }

func TestAProgramWithoutTheStepsLeavesEachUndoToOneThatHasThem(t *testing.T) {
	for ledger, worker := range map[string]changes{"pay (reserve) refund": nil, "pay (reserve)": {withoutRefund}} {
		synctest.Test(t, func(t *testing.T) {
			api := newShop(t, false, ok, dropped)
			tool, _ := saga.WithoutSteps[json.RawMessage]("checkout")
			halted := run(t, define(t, api.checkout(withoutRefund)))
			state, err := tool.Resolve(halted.State, saga.Resolution[json.RawMessage]{Halt: 1, Finding: saga.Failed}, time.Now())
			if err != nil {
				t.Fatal(err)
			}
			api.want(t, resume(t, define(t, api.checkout(worker...)), stored(t, state)), saga.Compensated, ledger)
		})
	}
}

func TestAnUndoIsRememberedFromTheDefinitionThatRanItsAction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, false, ok, rejected)
		newer, older := define(t, api.checkout()), define(t, api.checkout(withoutRefund))
		state := advance(t, older, advance(t, newer, start(t, older), 1), 1)
		api.want(t, resume(t, newer, state), saga.Compensated, "pay (reserve) refund")
	})
}
