package saga_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func approval(_ *shop, c *config) {
	c.Steps[1] = saga.Step[order]{Name: "approve", Do: func(context.Context, *order) error { return saga.AskPerson("is this much all right?") }}
}

func TestResolutions(t *testing.T) {
	undoRejected := []fault{ok, rejected, rejected}
	for name, c := range map[string]struct {
		changes changes
		script  []fault
		answer  answer
		status  saga.Status
		ledger  string
	}{
		"applied":               {nil, []fault{ok, lost}, answer{Finding: saga.Applied}, saga.Completed, "pay reserve ship"},
		"applied, and cancel":   {nil, []fault{ok, lost}, answer{Finding: saga.Applied, Cancel: true}, saga.Compensated, "pay reserve release refund"},
		"failed":                {nil, []fault{ok, dropped}, answer{Finding: saga.Failed}, saga.Compensated, "pay (reserve) refund"},
		"not found":             {nil, []fault{ok, dropped}, answer{Finding: saga.NotFound}, saga.Completed, "pay (reserve) reserve ship"},
		"not found, and cancel": {nil, []fault{ok, dropped}, answer{Finding: saga.NotFound, Cancel: true}, saga.Compensated, "pay (reserve) refund"},
		"cancel is no finding":  {nil, []fault{ok, lost}, answer{Cancel: true}, saga.Halted, "pay reserve"},
		"look again":            {changes{inquiries}, []fault{lost, down, down, down}, answer{}, saga.Completed, "pay pay? pay? pay? pay? reserve ship"},
		"an undo done by hand":  {nil, undoRejected, answer{Finding: saga.Applied}, saga.Compensated, "pay (reserve) (refund)"},
		"an undo tried again":   {nil, undoRejected, answer{Finding: saga.NotFound}, saga.Compensated, "pay (reserve) (refund) refund"},
		"an undo is not waived": {nil, undoRejected, answer{Finding: saga.Failed}, saga.Compensated, "pay (reserve) (refund) refund"},
		"approved":              {changes{approval}, nil, answer{Finding: saga.Applied}, saga.Completed, "pay ship"},
		"declined":              {changes{approval}, nil, answer{Finding: saga.Failed}, saga.Compensated, "pay refund"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newShop(t, false, c.script...)
				s := define(t, api.checkout(c.changes...))
				halted := run(t, s)
				time.Sleep(48 * time.Hour) // far past the deadline, which a halt holds off
				api.want(t, resolve(t, s, halted, c.answer), c.status, c.ledger)
			})
		})
	}
}

func TestAResolutionFillsInTheResultAndLeavesANote(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := define(t, newShop(t, false, lost).checkout())
		data := order{Receipts: map[string]string{"pay": "ch_7"}}
		rep := resolve(t, s, run(t, s), answer{Finding: saga.Applied, Data: &data, Note: "seen on the statement"})
		if rep.Data.Receipts["pay"] != "ch_7" || rep.Operations[0].Note != "seen on the statement" {
			t.Errorf("got %v with %v", rep, rep.Data)
		}
	})
}

func TestRefusedResolutionsChangeNothing(t *testing.T) {
	huge := order{Receipts: map[string]string{"pay": strings.Repeat("x", 256<<10)}}
	for name, c := range map[string]struct {
		fault  fault
		answer answer
		want   string
		stale  bool
	}{
		"not halted":        {ok, answer{Halt: 1}, "it is completed", true},
		"another halt":      {lost, answer{Halt: 2}, "the saga is in halt 1", true},
		"no halt":           {lost, answer{}, "it answers halt 0", true},
		"no such finding":   {lost, answer{Halt: 1, Finding: 9}, "finding is Finding(9)", false},
		"a long note":       {lost, answer{Halt: 1, Note: strings.Repeat("x", 1001)}, "the note is 1001 bytes", false},
		"too much data":     {lost, answer{Halt: 1, Data: &huge}, "want at most 262144", false},
		"a confirmed write": {transporttest.ApplyThenTruncate, answer{Halt: 1, Finding: saga.NotFound}, "could apply it twice", false},
		"not yet settled":   {dropped, answer{Halt: 1, Finding: saga.NotFound}, "may be on its way", false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := define(t, newShop(t, false, c.fault).checkout(settling))
				before := run(t, s)
				after, err := s.Resolve(before.State, c.answer, time.Now())
				wantError(t, err, c.want)
				if errors.Is(err, saga.ErrStale) != c.stale || s.Report(after).String() != before.String() {
					t.Errorf("got %v and %v", err, s.Report(after))
				}
			})
		})
	}
}

func TestALateAnswerIsNotTakenForTheNextHalt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := define(t, newShop(t, false, lost, dropped).checkout())
		second := resolve(t, s, run(t, s), answer{Finding: saga.Applied})
		if _, err := s.Resolve(second.State, answer{Halt: 1, Finding: saga.Applied}, time.Now()); !errors.Is(err, saga.ErrStale) {
			t.Errorf("got %v, want ErrStale", err)
		}
	})
}

func TestCancellingCannotRefundWhatWasShipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := define(t, newShop(t, false, ok, ok, lost).checkout())
		_, err := s.Resolve(run(t, s).State, answer{Halt: 1, Finding: saga.Applied, Cancel: true}, time.Now())
		wantError(t, err, "the last step has no undo")
	})
}

func TestAnUndoResolvedAsFailedIsNotAppliedTwice(t *testing.T) {
	for want, undo := range map[string]fault{
		"could apply it twice": transporttest.ApplyThenTruncate,
		"may be on its way":    lost,
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := define(t, newShop(t, false, ok, rejected, undo).checkout(settling))
				_, err := s.Resolve(run(t, s).State, answer{Halt: 1, Finding: saga.Failed}, time.Now())
				wantError(t, err, want)
			})
		})
	}
}

func TestANoteSendsNothing(t *testing.T) {
	for name, c := range map[string]struct {
		changes changes
		script  []fault
		status  saga.Status
		ledger  string
	}{
		"a keyed action in doubt":    {nil, []fault{lost, down, down}, saga.Halted, "pay (pay) (pay)"},
		"a keyed undo in doubt":      {nil, []fault{ok, rejected, lost, down, down}, saga.Halted, "pay (reserve) refund (refund) (refund)"},
		"an undo that failed":        {nil, []fault{ok, rejected, rejected}, saga.Halted, "pay (reserve) (refund)"},
		"an inquiry that cannot say": {changes{paymentFound(saga.Undecided)}, []fault{lost, down, down}, saga.Halted, "pay (pay) (pay)"},
		"an inquiry that is back": {changes{inquiries}, []fault{lost, down, down, down, down, down, down, down}, saga.Completed,
			"pay pay? (pay) pay? (pay) pay? pay? pay? pay? reserve ship"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newShop(t, true, c.script...)
				s := define(t, api.checkout(c.changes...))
				rep := resolve(t, s, run(t, s), answer{Note: "asked the bank"})
				api.want(t, rep, c.status, c.ledger)
				if !strings.Contains(rep.String(), "asked the bank") {
					t.Errorf("the note is not in %v", rep)
				}
			})
		})
	}
}
