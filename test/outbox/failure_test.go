package outbox_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport/transporttest"
)

var errDeclined = policy.Mark(errors.New("declined"), policy.Permanent)

// enqueueIn commits the one message of the work on ctx.
func (s *shop) enqueueIn(ctx context.Context) {
	s.add(outbox.Message{Request: post(ctx, "http://127.0.0.1/charges", "charge"), Key: "order-9"})
}

func TestWorkThatEnqueuesAndThenFailsIsUnknown(t *testing.T) {
	s := openShop(t, sqlite(t), config{})
	_, err := policy.Do(t.Context(), policy.Keyed(), func(ctx context.Context) (struct{}, error) {
		s.enqueueIn(ctx)
		return struct{}{}, errDeclined
	})
	ctx, outer := policy.Begin(t.Context(), "")
	ctx, inner := policy.Begin(ctx, "")
	s.enqueueIn(ctx)
	for name, got := range map[string]policy.Outcome{
		"Do": policy.OutcomeOf(err), "the operation": inner.Report(errDeclined).Outcome, "the one around it": outer.Report(errDeclined).Outcome,
	} {
		if got != policy.Unknown {
			t.Errorf("%s ended %v, want Unknown", name, got)
		}
	}
}

func TestStepThatHasEnqueuedIsNeverTakenForNotApplied(t *testing.T) {
	busy := policy.Mark(errors.New("busy"), policy.Transient)
	t.Parallel()
	for name, c := range map[string]struct {
		errs    []error // of each run; the last stands for any more
		writes  bool    // it goes on to a write that is declined
		finding saga.Finding
		want    saga.Status
	}{
		"it fails":                    {errs: []error{errDeclined}, want: saga.Halted},
		"it overlooks a decline":      {errs: []error{nil}, writes: true, finding: saga.Failed, want: saga.Halted},
		"a later run fails":           {errs: []error{busy, errDeclined}, want: saga.Halted},
		"the inquiry finds no trace":  {errs: []error{errDeclined}, finding: saga.NotFound, want: saga.Halted},
		"a later run gets to the end": {errs: []error{busy, nil}, want: saga.Completed},
	} {
		t.Run(name, func(t *testing.T) {
			s, runs := openShop(t, sqlite(t), config{}), 0
			server, chain := transporttest.NewServer(t, transporttest.Refuse(422)), client(t, policy.Keyed())
			checkout, err := saga.New(saga.Config[int]{Name: "checkout", Steps: []saga.Step[int]{{
				Name: "pay", Policy: policy.Policy{Keyed: true, Retry: policy.Retries{Backoff: policy.Fixed(time.Millisecond)}}, Settle: time.Millisecond,
				Do: func(ctx context.Context, _ *int) error {
					if runs++; runs == 1 {
						s.enqueueIn(ctx)
					}
					if c.writes {
						if resp, err := chain.Do(post(ctx, server.URL, "hold")); err == nil {
							resp.Body.Close()
						}
					}
					return c.errs[min(runs, len(c.errs))-1]
				},
				Inquire: func(context.Context, *int) (saga.Finding, error) { return c.finding, nil },
			}}})
			must(t, err)
			if rep, _ := checkout.Run(t.Context(), "order-9", 0); rep.Status != c.want {
				t.Errorf("got %v, want it %s", rep, c.want)
			}
		})
	}
}
