package saga_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport/transporttest"
)

type changes = []func(*shop, *config)

func deadline(d time.Duration) func(*shop, *config) {
	return func(_ *shop, c *config) { c.Timeout = d }
}

func paymentFound(finding saga.Finding) func(*shop, *config) {
	return func(_ *shop, c *config) {
		c.Steps[0].Inquire = func(context.Context, *order) (saga.Finding, error) { return finding, nil }
	}
}

func TestDecisions(t *testing.T) {
	late := transporttest.Slow(30 * time.Second) // lands after the run has ended
	cut := transporttest.ApplyThenTruncate
	hung := transporttest.ApplyThenHang
	for _, c := range []struct {
		name    string
		keyed   bool
		changes changes
		script  []fault
		status  saga.Status
		reason  saga.Reason
		ledger  string
	}{
		{name: "all well", status: saga.Completed, ledger: "pay reserve ship"},
		{name: "transient, then well", script: []fault{ok, busy, busy}, status: saga.Completed, ledger: "pay (reserve) (reserve) reserve ship"},
		{name: "transient until attempts run out", script: []fault{ok, busy, busy, busy}, status: saga.Compensated, ledger: "pay (reserve) (reserve) (reserve) refund"},
		{name: "transient until time runs out", script: []fault{ok, busy, busy}, status: saga.Compensated, ledger: "pay (reserve) (reserve) refund",
			changes: changes{func(_ *shop, c *config) { c.Steps[1].Policy.Timeout.Total = 1500 * time.Millisecond }}},
		{name: "asked to wait too long", script: []fault{ok, busy.WithRetryAfter(time.Hour)}, status: saga.Compensated, ledger: "pay (reserve) refund"},
		{name: "the first step is rejected", script: []fault{rejected}, status: saga.Compensated, ledger: "(pay)"},
		{name: "the last step is rejected", script: []fault{ok, ok, rejected}, status: saga.Compensated, ledger: "pay reserve (ship) release refund"},
		{name: "a step with no undo is passed over", script: []fault{ok, ok, rejected}, status: saga.Compensated, ledger: "pay reserve (ship) refund",
			changes: changes{func(_ *shop, c *config) { c.Steps[1].Undo = nil }}},
		{name: "the chain's attempts count as the step's", script: []fault{ok, busy, busy, busy}, status: saga.Compensated, ledger: "pay (reserve) (reserve) (reserve) refund",
			changes: changes{func(s *shop, _ *config) { s.setChainAttempts(3) }}},

		{name: "unknown with no key and no inquiry", script: []fault{ok, lost}, status: saga.Halted, reason: saga.ReasonInDoubt, ledger: "pay reserve"},
		{name: "a 503 is no refusal", script: []fault{ok, down}, status: saga.Halted, reason: saga.ReasonInDoubt, ledger: "pay (reserve)"},
		{name: "unknown and keyed", keyed: true, script: []fault{lost}, status: saga.Completed, ledger: "pay (pay) reserve ship"},
		{name: "a refusal does not settle doubt", keyed: true, script: []fault{ok, lost, busy, busy}, status: saga.Halted, reason: saga.ReasonInDoubt, ledger: "pay reserve (reserve) (reserve)"},
		{name: "a rejection does not settle doubt", keyed: true, script: []fault{ok, lost, rejected}, status: saga.Halted, reason: saga.ReasonInDoubt, ledger: "pay reserve (reserve)"},
		{name: "a keyed step cannot overrule an unkeyed chain", script: []fault{lost}, status: saga.Halted, reason: saga.ReasonInDoubt, ledger: "pay",
			changes: changes{func(_ *shop, c *config) { c.Steps[0].Policy.Keyed = true }}},

		{name: "the inquiry says applied", changes: changes{inquiries}, script: []fault{hung}, status: saga.Completed, ledger: "pay pay? reserve ship"},
		{name: "the inquiry says failed", changes: changes{paymentFound(saga.Failed)}, script: []fault{dropped}, status: saga.Compensated, ledger: "(pay)"},
		{name: "the inquiry cannot say", changes: changes{paymentFound(saga.Undecided)}, script: []fault{lost}, status: saga.Halted, reason: saga.ReasonInDoubt, ledger: "pay"},
		{name: "the inquiry gives a finding that does not exist", changes: changes{paymentFound(99)}, script: []fault{lost}, status: saga.Halted, reason: saga.ReasonInDoubt, ledger: "pay"},
		{name: "the inquiry recovers", changes: changes{inquiries}, script: []fault{lost, down, down}, status: saga.Completed, ledger: "pay pay? pay? pay? reserve ship"},
		{name: "the inquiry is down", changes: changes{inquiries}, script: []fault{lost, down, down, down}, status: saga.Halted, reason: saga.ReasonInDoubt, ledger: "pay pay? pay? pay?"},
		{name: "not found proves nothing by itself", changes: changes{inquiries}, script: []fault{dropped}, status: saga.Halted, reason: saga.ReasonInDoubt, ledger: "(pay) pay? pay? pay?"},
		{name: "not found once settled", changes: changes{inquiries, settling}, script: []fault{dropped}, status: saga.Completed, ledger: "(pay) pay? pay? pay? pay? pay reserve ship"},
		{name: "a request lands late", changes: changes{inquiries, settling}, script: []fault{late}, status: saga.Completed, ledger: "pay pay? pay? pay? pay? reserve ship"},

		{name: "a lost result halts", script: []fault{cut}, status: saga.Halted, reason: saga.ReasonInDoubt, ledger: "pay"},
		{name: "a lost result is replayed", keyed: true, script: []fault{cut}, status: saga.Completed, ledger: "pay (pay) reserve ship"},
		{name: "a lost result is looked up", changes: changes{inquiries}, script: []fault{cut}, status: saga.Completed, ledger: "pay pay? reserve ship"},
		{name: "a confirmed write is not disproved by absence", changes: changes{paymentFound(saga.NotFound), settling}, script: []fault{cut}, status: saga.Halted, reason: saga.ReasonInDoubt, ledger: "pay"},
		{name: "nor by a finding that it failed", changes: changes{paymentFound(saga.Failed)}, script: []fault{cut}, status: saga.Halted, reason: saga.ReasonInDoubt, ledger: "pay"},
		{name: "the policy's Settle counts as the step's", script: []fault{dropped}, status: saga.Completed, ledger: "(pay) pay? pay? pay? pay? pay reserve ship",
			changes: changes{inquiries, func(_ *shop, c *config) { c.Steps[0].Policy.Timeout.Settle = time.Minute }}},

		{name: "an undo recovers", script: []fault{ok, rejected, busy}, status: saga.Compensated, ledger: "pay (reserve) (refund) refund"},
		{name: "an undo keeps failing", script: []fault{ok, rejected, busy, busy, busy}, status: saga.Halted, reason: saga.ReasonUndoFailed, ledger: "pay (reserve) (refund) (refund) (refund)"},
		{name: "an undo is rejected", script: []fault{ok, ok, rejected, rejected}, status: saga.Halted, reason: saga.ReasonUndoFailed, ledger: "pay reserve (ship) (release)"},
		{name: "an undo is in doubt", script: []fault{ok, rejected, lost}, status: saga.Halted, reason: saga.ReasonInDoubt, ledger: "pay (reserve) refund"},
		{name: "an undo is looked up", changes: changes{inquiries}, script: []fault{ok, rejected, lost}, status: saga.Compensated, ledger: "pay (reserve) refund refund?"},
		{name: "an undo is found to have failed", script: []fault{ok, rejected, dropped}, status: saga.Halted, reason: saga.ReasonUndoFailed, ledger: "pay (reserve) (refund)",
			changes: changes{func(_ *shop, c *config) {
				c.Steps[0].InquireUndo = func(context.Context, *order) (saga.Finding, error) { return saga.Failed, nil }
			}}},
		{name: "an undo's last attempt is not found", changes: changes{inquiries, settling}, script: []fault{ok, rejected, busy, busy, dropped},
			status: saga.Halted, reason: saga.ReasonUndoFailed, ledger: "pay (reserve) (refund) (refund) (refund) refund? refund? refund? refund?"},
		{name: "an undo has its own policy", script: []fault{ok, rejected, busy, busy, busy}, status: saga.Compensated, ledger: "pay (reserve) (refund) (refund) (refund) refund",
			changes: changes{func(_ *shop, c *config) { c.Steps[0].UndoPolicy = &policy.Policy{} }}},

		{name: "the deadline comes before a retry", changes: changes{deadline(500 * time.Millisecond)}, script: []fault{ok, busy}, status: saga.Compensated, ledger: "pay (reserve) refund"},
		{name: "the deadline cuts off a run", keyed: true, changes: changes{deadline(time.Second)}, script: []fault{ok, hung}, status: saga.Halted, reason: saga.ReasonInDoubt, ledger: "pay reserve"},
		{name: "inquiries and undos outlast the deadline", changes: changes{deadline(time.Second), inquiries}, script: []fault{ok, hung}, status: saga.Compensated, ledger: "pay reserve reserve? release refund"},
		{name: "the last step is found after the deadline", changes: changes{deadline(time.Second), inquiries}, script: []fault{ok, ok, hung}, status: saga.Completed, ledger: "pay reserve ship ship?"},
		{name: "no deadline", changes: changes{deadline(policy.Forever)}, status: saga.Completed, ledger: "pay reserve ship"},

		{name: "a step overlooks its failed write", script: []fault{ok, rejected}, status: saga.Compensated, ledger: "pay (reserve) refund",
			changes: changes{func(s *shop, c *config) {
				c.Steps[1].Do = func(ctx context.Context, o *order) error { _ = s.post("reserve")(ctx, o); return nil }
			}}},
		{name: "a step disowns a write that was applied", status: saga.Halted, reason: saga.ReasonInDoubt, ledger: "pay reserve",
			changes: changes{func(s *shop, c *config) {
				c.Steps[1].Do = func(ctx context.Context, o *order) error {
					return policy.Mark(errors.Join(s.post("reserve")(ctx, o), errors.New("odd answer")), policy.Permanent)
				}
			}}},
		{name: "a step makes two writes", status: saga.Halted, reason: saga.ReasonInDoubt, ledger: "pay",
			changes: changes{func(s *shop, c *config) {
				c.Steps[0].Do = func(ctx context.Context, o *order) error {
					return errors.Join(s.post("pay")(ctx, o), s.post("tip")(ctx, o))
				}
			}}},
		{name: "a write under another key is not repeated", keyed: true, script: []fault{lost}, status: saga.Halted, reason: saga.ReasonInDoubt, ledger: "pay",
			changes: changes{func(s *shop, c *config) {
				c.Steps[0].Do = func(context.Context, *order) error {
					_, err := s.call(context.Background(), http.MethodPost, "pay")
					return err
				}
			}}},
		{name: "a nested write is not repeated", keyed: true, script: []fault{lost}, status: saga.Halted, reason: saga.ReasonInDoubt, ledger: "pay",
			changes: changes{func(s *shop, c *config) {
				c.Steps[0].Do = func(ctx context.Context, o *order) error {
					ctx, _ = policy.Begin(ctx, "")
					return errors.New(s.post("pay")(ctx, o).Error())
				}
			}}},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newShop(t, c.keyed, c.script...)
				rep := run(t, define(t, api.checkout(c.changes...)))
				api.want(t, rep, c.status, c.ledger)
				if (rep.Halt != nil) != (c.reason != "") || rep.Halt != nil && rep.Halt.Reason != c.reason {
					t.Errorf("got halt %+v, want reason %q", rep.Halt, c.reason)
				}
				stored(t, rep.State)
			})
		})
	}
}

func TestWithoutTheChainTheErrorDecides(t *testing.T) {
	failure := errors.New("no")
	for name, c := range map[string]struct {
		err    error
		keyed  bool
		status saga.Status
		runs   int
	}{
		"unmarked":           {failure, false, saga.Halted, 1},
		"unmarked and keyed": {failure, true, saga.Halted, 4},
		"transient":          {policy.Mark(failure, policy.Transient), false, saga.Compensated, 4},
		"permanent":          {policy.Mark(failure, policy.Permanent), true, saga.Compensated, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				runs := 0
				rep := run(t, define(t, config{Name: "n", Steps: []saga.Step[order]{{
					Name: "publish", Policy: policy.Policy{Keyed: c.keyed},
					Do: func(context.Context, *order) error { runs++; return c.err },
				}}}))
				if rep.Status != c.status || runs != c.runs || rep.Operations[0].Attempts != runs {
					t.Errorf("got %d runs and %v, want %d and %s", runs, rep, c.runs, c.status)
				}
			})
		})
	}
}

func TestWaits(t *testing.T) {
	for name, c := range map[string]struct {
		changes     changes
		script      []fault
		least, most time.Duration
	}{
		"backoff":                     {nil, []fault{busy, busy}, 2 * time.Second, 2 * time.Second},
		"Retry-After":                 {nil, []fault{busy.WithRetryAfter(20 * time.Second)}, 20 * time.Second, 21 * time.Second},
		"between questions":           {changes{inquiries}, []fault{lost, down, down}, 2 * time.Second, 2 * time.Second},
		"for a request to settle":     {changes{inquiries, settling}, []fault{dropped}, time.Minute, time.Minute},
		"before undoing a double":     {changes{settling}, []fault{lost, ok, rejected}, time.Minute, time.Minute},
		"not before undoing a single": {changes{settling}, []fault{ok, rejected}, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api, began := newShop(t, name == "before undoing a double", c.script...), time.Now()
				rep := run(t, define(t, api.checkout(c.changes...)))
				if took := time.Since(began); took < c.least || took > c.most || rep.Halt != nil {
					t.Errorf("took %v, want %v to %v and no halt\n%v", took, c.least, c.most, rep)
				}
			})
		})
	}
}
