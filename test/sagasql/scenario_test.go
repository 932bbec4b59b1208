package sagasql_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/test/testdb"
	"github.com/saferetry/saferetry/transport/transporttest"
)

type scenario struct {
	terms    terms
	script   []fault
	deskSays string
	change   func(*saga.Config[order])
	// killAfter kills the first process once that many writes are applied.
	killAfter int

	status  saga.Status
	reason  saga.Reason
	applied string
}

func (c scenario) test(t *testing.T, d testdb.Database) {
	s := newShop(t, c.terms, c.script...)
	if c.deskSays != "" {
		s.deskSays.Store(&c.deskSays)
	}
	config := s.config()
	if c.change != nil {
		c.change(&config)
	}
	r := newRunner(t, d, config)
	if c.killAfter == 0 {
		run(t, r, "order-9")
	} else {
		s.killAfter(t, d, c.killAfter)
		if n, err := r.Recover(t.Context()); n != 1 || err != nil {
			t.Fatalf("recovered %d sagas, %v", n, err)
		}
	}
	rep := get(t, r, "order-9")
	s.want(t, rep, c.status, c.applied)
	if rep.Halt != nil && rep.Halt.Reason != c.reason {
		t.Errorf("want a halt for %q, got %v", c.reason, rep)
	}
}

func TestScenarios(t *testing.T) {
	t.Parallel()
	keyed, inquires := terms{Keyed: true}, terms{Inquires: true}
	tests := map[string]databaseTest{
		"two processes recover the same sagas":      twoProcessesRecover,
		"a killed write stays with its key store":   aKilledWriteStaysWithItsKeyStore,
		"a late run cannot overwrite its successor": aLateRunCannotOverwriteItsSuccessor,
	}
	for name, c := range map[string]scenario{
		"sold out":    {script: []fault{ok, rejected}, status: saga.Compensated, applied: "pay refund"},
		"bad address": {script: []fault{ok, ok, rejected}, status: saga.Compensated, applied: "pay reserve release refund"},

		"payment times out and was paid": {terms: inquires, script: []fault{hung}, status: saga.Completed, applied: "pay reserve ship"},
		"payment times out and failed":   {terms: inquires, script: []fault{transporttest.Hang}, deskSays: "failed", status: saga.Compensated},
		"payment times out and the inquiry is down": {terms: inquires, script: []fault{hung}, deskSays: "down",
			status: saga.Halted, reason: saga.ReasonInDoubt, applied: "pay"},

		"killed after paying, then 429": {terms: keyed, script: []fault{hung, busy, busy, busy}, killAfter: 1,
			status: saga.Halted, reason: saga.ReasonInDoubt, applied: "pay"},
		"killed after an unkeyed shipment": {script: []fault{ok, ok, hung}, killAfter: 3,
			status: saga.Halted, reason: saga.ReasonInDoubt, applied: "pay reserve ship"},
		"killed after an unkeyed shipment that can be looked up": {terms: inquires, script: []fault{ok, ok, hung}, killAfter: 3,
			status: saga.Completed, applied: "pay reserve ship"},
		// The script has run out by the restart, so stock and shipping would now succeed.
		"killed after the refund": {terms: keyed, script: []fault{ok, rejected, hung}, killAfter: 2, status: saga.Compensated, applied: "pay refund"},

		"the refund keeps failing": {script: []fault{ok, rejected, busy, busy, busy}, status: saga.Halted, reason: saga.ReasonUndoFailed, applied: "pay"},
		"a step panics": {status: saga.Halted, reason: saga.ReasonPanic, applied: "pay",
			change: func(c *saga.Config[order]) { c.Steps[1].Do = func(context.Context, *order) error { panic("boom") } }},
		"the deadline passes with all certain": {terms: terms{Timeout: runLimit}, status: saga.Compensated, applied: "pay refund",
			change: func(c *saga.Config[order]) {
				c.Steps[1] = saga.Step[order]{Name: "pack", Do: func(ctx context.Context, _ *order) error { <-ctx.Done(); return nil }}
			}},
		"the deadline passes in doubt": {terms: terms{Keyed: true, Timeout: runLimit}, script: []fault{ok, hung},
			status: saga.Halted, reason: saga.ReasonInDoubt, applied: "pay reserve"},
	} {
		tests[name] = c.test
	}
	together(t, tests)
}

func aKilledWriteStaysWithItsKeyStore(t *testing.T, d testdb.Database) {
	first, second := newShop(t, terms{Keyed: true}, hung), newShop(t, terms{Keyed: true})
	r := newRunner(t, d, second.config())
	first.killAfter(t, d, 1)
	second.want(t, run(t, r, "order-9"), saga.Halted, "")
}

func twoProcessesRecover(t *testing.T, d testdb.Database) {
	const sagas = 10
	s := newShop(t, terms{Inquires: true})
	r, db := newRunner(t, d, s.config()), open(t, d)
	due := time.Now().Add(time.Second) // so that both are waiting for them
	for i := range sagas {
		orphan(t, db, s.config(), fmt.Sprint("order-", i), due)
	}
	first, second := job{Database: d, Terms: s.terms}.start(t), job{Database: d, Terms: s.terms}.start(t)
	first.wait(t)
	second.wait(t)
	for i := range sagas {
		s.want(t, get(t, r, fmt.Sprint("order-", i)), saga.Completed, "pay reserve ship")
	}
}
