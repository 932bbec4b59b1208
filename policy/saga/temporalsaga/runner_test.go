package temporalsaga_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/policy/saga/temporalsaga"
)

func TestRunner(t *testing.T) {
	together(t, map[string]func(*testing.T){
		"an id runs once":                       anIDRunsOnce,
		"a rejection compensates":               aRejectionCompensates,
		"a halt waits for a signal":             aHaltWaitsForASignal,
		"only one of several answers is taken":  onlyOneAnswerIsTaken,
		"a worker may refuse an answer":         aWorkerMayRefuseAnAnswer,
		"halted sagas are listed":               haltedSagasAreListed,
		"cancelling lets the running step end":  cancellingLetsTheRunningStepEnd,
		"a halted saga shows its cancellation":  aHaltedSagaShowsItsCancellation,
		"cancelling cuts a wait short":          cancellingCutsAWaitShort,
		"time in the queue leaves no doubt":     timeInTheQueueLeavesNoDoubt,
		"an activity that fails leaves a doubt": aFailedActivityLeavesDoubt,
		"a worker without the saga is harmless": aWorkerWithoutTheSagaLeavesNoDoubt,
		"errors name their cause":               errorsNameTheirCause,
	})
}

func anIDRunsOnce(t *testing.T) {
	s := openShop(t, busy)
	s.begin(t)
	s.want(t, s.run(t), saga.Completed, "pay ship")
	must(t, s.Cancel(t.Context(), "order-9"))
	rep, err := s.Run(t.Context(), "order-9", Order{Cents: 1})
	s.want(t, rep, saga.Completed, "pay ship")
	if err != nil || rep.Data.Cents != 0 {
		t.Errorf("got %v and %v, want the first data", err, rep.Data)
	}
}

func aRejectionCompensates(t *testing.T) {
	s := openShop(t, ok, rejected)
	rep, err := s.Run(t.Context(), "order-9", Order{})
	s.want(t, rep, saga.Compensated, "pay refund")
	if !errors.Is(err, saga.ErrCompensated) {
		t.Errorf("got %v", err)
	}
}

// The signals are those that a person would type into Temporal's CLI.
func aHaltWaitsForASignal(t *testing.T) {
	s := openShop(t, lost)
	s.want(t, s.run(t), saga.Halted, "pay")
	for _, text := range []string{
		`"applied"`,
		`{"halt":7,"finding":"failed"}`,
		`{"halt":1,"finding":"applied","cancle":true}`,
		`{"halt":1,"finding":"applied","cancel":true,"note":"the customer rang"}`,
	} {
		must(t, s.client.SignalWorkflow(t.Context(), s.workflowID(), "", "resolve", json.RawMessage(text)))
	}
	must(t, s.client.GetWorkflow(t.Context(), s.workflowID(), "").Get(t.Context(), nil))
	s.want(t, s.run(t), saga.Compensated, "pay refund")
}

func onlyOneAnswerIsTaken(t *testing.T) {
	s := openShop(t, lost, lost)
	s.run(t)
	var people sync.WaitGroup
	var stale, halted atomic.Int32
	for range 3 {
		people.Go(func() {
			switch _, err := s.Resolve(t.Context(), "order-9", answer{Halt: 1, Finding: saga.Applied}); {
			case errors.Is(err, saga.ErrStale):
				stale.Add(1)
			case errors.Is(err, saga.ErrHalted):
				halted.Add(1)
			}
		})
	}
	people.Wait()
	rep := s.run(t)
	s.want(t, rep, saga.Halted, "pay ship")
	if stale.Load() != 2 || halted.Load() != 1 || rep.Halt.Number != 2 {
		t.Errorf("%d answers were stale and %d met the next halt, want 2 and 1: %v", stale.Load(), halted.Load(), rep)
	}
}

func aWorkerMayRefuseAnAnswer(t *testing.T) {
	s := newShop(t, terms{}, lost)
	c := s.config()
	c.Steps[0].Settle = time.Hour // which the runner's definition does not have
	s.work(t, c).run(t)
	rep, err := s.Resolve(t.Context(), "order-9", answer{Halt: 1, Finding: saga.NotFound})
	s.want(t, rep, saga.Halted, "pay")
	wantError(t, err, "may be on its way")
}

func haltedSagasAreListed(t *testing.T) {
	s := newShop(t, terms{Name: `it's "a/b" `}, lost, busy.WithRetryAfter(time.Minute))
	s.work(t, s.config())
	_, _ = s.Run(t.Context(), "é/b %41", Order{})
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		for len(s.api.Arrivals()) < 2 && ctx.Err() == nil {
			time.Sleep(20 * time.Millisecond)
		}
		cancel()
	}()
	if _, err := s.Run(ctx, "waiting", Order{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
	var listed []string
	eventually(t, func() bool {
		for rep, err := range s.Halted(t.Context()) {
			must(t, err)
			listed = append(listed, rep.ID, rep.Halt.Operation.Step)
		}
		return listed != nil
	})
	if got := strings.Join(listed, " at "); got != "é/b %41 at pay" {
		t.Errorf("listed %q", got)
	}
	must(t, s.Cancel(t.Context(), "waiting"))
}

func aHaltedSagaShowsItsCancellation(t *testing.T) {
	s := openShop(t, lost)
	s.want(t, s.run(t), saga.Halted, "pay")
	must(t, s.Cancel(t.Context(), "order-9"))
	eventually(t, func() bool {
		rep, err := s.Get(t.Context(), "order-9")
		return err == nil && rep.Status == saga.Halted && rep.Cancelled
	})
	rep, _ := s.Resolve(t.Context(), "order-9", answer{Halt: 1, Finding: saga.Applied})
	s.want(t, rep, saga.Compensated, "pay refund")
}

func cancellingLetsTheRunningStepEnd(t *testing.T) {
	s := newShop(t, terms{})
	c := s.config()
	pay := c.Steps[0].Do
	var during report
	c.Steps[0].Do = func(ctx context.Context, o *Order) (err error) {
		if during, err = s.Get(ctx, "order-9"); err != nil {
			return err
		}
		return errors.Join(s.Cancel(ctx, "order-9"), pay(ctx, o))
	}
	c.OnEvent = func(e saga.Event) {
		if !e.Operation.Undo && (len(during.Operations) != 1 || during.Operations[0].Outcome != policy.Unknown) {
			t.Errorf("during the payment, got %v", during)
		}
	}
	s.want(t, s.work(t, c).run(t), saga.Compensated, "pay refund")
}

func cancellingCutsAWaitShort(t *testing.T) {
	s := newShop(t, terms{}, ok, busy.WithRetryAfter(30*time.Minute))
	c := s.config()
	c.Steps[1].Policy.Retry.MaxRetryAfter, c.Steps[1].Policy.Timeout.Total = time.Hour, time.Hour
	s.work(t, c).begin(t)
	eventually(t, func() bool {
		rep, _ := s.Get(t.Context(), "order-9")
		return len(rep.Operations) == 2 && rep.Operations[1].Outcome == policy.Transient
	})
	must(t, s.Cancel(t.Context(), "order-9"))
	s.want(t, s.run(t), saga.Compensated, "pay refund")
}

func timeInTheQueueLeavesNoDoubt(t *testing.T) {
	s := newShop(t, terms{Limit: 2 * time.Second})
	w := worker.New(s.client, s.Name, worker.Options{LocalActivityWorkerOnly: true})
	temporalsaga.Register(w, define(t, s.config()))
	must(t, w.Start())
	defer w.Stop()
	s.begin(t)
	eventually(t, func() bool {
		rep, _ := s.Get(t.Context(), "order-9")
		return len(rep.Operations) == 1 && time.Now().After(rep.State.Due())
	})
	s.want(t, s.work(t, s.config()).run(t), saga.Completed, "pay ship")
}

func aWorkerWithoutTheSagaLeavesNoDoubt(t *testing.T) {
	s := newShop(t, terms{})
	w := worker.New(s.client, s.Name, worker.Options{})
	w.RegisterActivityWithOptions(func(context.Context) error { return nil }, activity.RegisterOptions{Name: "other"})
	temporalsaga.Register(registry{workflows: w.RegisterWorkflowWithOptions, activities: func(any, activity.RegisterOptions) {}}, define(t, s.config()))
	must(t, w.Start())
	defer w.Stop()
	s.begin(t)
	eventually(t, func() bool { return s.hasEvent(t, enumspb.EVENT_TYPE_ACTIVITY_TASK_FAILED) })
	temporalsaga.Register(registry{workflows: func(any, workflow.RegisterOptions) {}, activities: w.RegisterActivityWithOptions}, define(t, s.config()))
	s.want(t, s.run(t), saga.Completed, "pay ship")
}

func aFailedActivityLeavesDoubt(t *testing.T) {
	s := newShop(t, terms{Limit: 2 * time.Second})
	c := s.config()
	var once sync.Once
	c.OnEvent = func(saga.Event) { once.Do(func() { panic("boom") }) }
	s.want(t, s.work(t, c).run(t), saga.Halted, "pay")
}

func errorsNameTheirCause(t *testing.T) {
	s, ctx := newShop(t, terms{}), t.Context()
	for _, id := range []string{"x", "\xff"} {
		for _, err := range []error{second(s.Get(ctx, id)), second(s.Resolve(ctx, id, answer{})), s.Cancel(ctx, id)} {
			if !errors.Is(err, temporalsaga.ErrNotFound) {
				t.Errorf("%q: got %v, want ErrNotFound", id, err)
			}
		}
	}
	wantError(t, second(s.Run(ctx, "", Order{})), "id is 0 bytes")
	wantError(t, second(temporalsaga.New(nil, "q", define(t, s.config()))), "is nil")
	wantError(t, second(temporalsaga.New(s.client, "", define(t, s.config()))), "no name")

	s.begin(t)
	must(t, s.client.TerminateWorkflow(ctx, s.workflowID(), "", ""))
	_, err := s.Run(ctx, "order-9", Order{})
	wantError(t, err, "Terminated")
	if policy.OutcomeOf(err) != policy.Unknown {
		t.Errorf("a terminated saga is %v", policy.OutcomeOf(err))
	}
}

func second[T any](_ T, err error) error { return err }

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}
