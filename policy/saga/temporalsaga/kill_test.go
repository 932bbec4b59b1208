package temporalsaga_test

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"os"
	"os/exec"
	"testing"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/worker"
	"go.uber.org/goleak"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/policy/saga/temporalsaga"
)

const termsVariable = "TEMPORALSAGA_TERMS"

func TestMain(m *testing.M) {
	if text := os.Getenv(termsVariable); text != "" {
		log.Fatal(workUntilKilled(text))
	}
	// The SDK's cache keeps the coroutines of a workflow that is unfinished.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("go.temporal.io/sdk/internal.(*coroutineState).run"))
}

func workUntilKilled(text string) error {
	var terms terms
	if err := json.Unmarshal([]byte(text), &terms); err != nil {
		return err
	}
	s, err := saga.New(terms.config())
	if err != nil {
		return err
	}
	c, err := dial(os.Getenv("SAFERETRY_TEMPORAL"))
	if err != nil {
		return err
	}
	w := worker.New(c, terms.Name, worker.Options{StickyScheduleToStartTimeout: time.Second})
	temporalsaga.Register(w, s)
	if err := w.Start(); err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	return io.EOF // the test has gone
}

// spawn starts a worker in a process of its own, from a binary of these tests.
func (s *shop) spawn(t *testing.T, program string) (kill func()) {
	text, _ := json.Marshal(s.terms)
	doomed := exec.Command(program)
	doomed.Env, doomed.Stderr = append(os.Environ(), termsVariable+"="+string(text)), os.Stderr
	_, err := doomed.StdinPipe()
	must(t, err)
	must(t, doomed.Start())
	kill = func() { _, _ = doomed.Process.Kill(), doomed.Wait() }
	t.Cleanup(kill)
	return kill
}

func TestAWorkerIsKilledMidStep(t *testing.T) {
	tests := map[string]func(*testing.T){}
	for name, c := range map[string]struct {
		keyed, inquires bool
		script          []fault
		killAfter       int // writes applied
		status          saga.Status
		applied         string
	}{
		"a keyed payment is repeated":     {true, false, []fault{hung}, 1, saga.Completed, "pay ship"},
		"an unkeyed payment is looked up": {false, true, []fault{hung}, 1, saga.Completed, "pay ship"},
		"an unkeyed shipment halts":       {false, false, []fault{ok, hung}, 2, saga.Halted, "pay ship"},
		"a refund is finished":            {true, false, []fault{ok, rejected, hung}, 2, saga.Compensated, "pay refund"},
	} {
		tests[name] = func(t *testing.T) {
			s := newShop(t, terms{Keyed: c.keyed, Limit: 3 * time.Second}, c.script...)
			kill := s.spawn(t, os.Args[0])
			s.begin(t)
			eventually(t, func() bool { return s.api.Applied() == c.killAfter })
			kill()

			config := s.config()
			if c.inquires {
				config.Steps[0].Inquire = func(ctx context.Context, _ *Order) (saga.Finding, error) {
					if first := s.api.Arrivals()[0]; first.Applied && first.Key == policy.KeyOf(ctx) {
						return saga.Applied, nil
					}
					return saga.NotFound, nil
				}
			}
			rep := s.work(t, config).run(t)
			s.want(t, rep, c.status, c.applied)
			if !s.hasEvent(t, enumspb.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT) {
				t.Error("the worker was not killed mid-step")
			}
			if rep.Halt != nil {
				rep, _ = s.Resolve(t.Context(), "order-9", answer{Halt: rep.Halt.Number, Finding: saga.Applied})
				s.want(t, rep, saga.Completed, c.applied)
			}
		}
	}
	tests["a write stays with its key store"] = func(t *testing.T) {
		s, other := newShop(t, terms{Keyed: true, Limit: 3 * time.Second}, hung), newShop(t, terms{Keyed: true})
		kill := s.spawn(t, os.Args[0])
		s.begin(t)
		eventually(t, func() bool { return s.api.Applied() == 1 })
		kill()
		s.API = other.API
		other.want(t, s.work(t, s.config()).run(t), saga.Halted, "")
	}
	together(t, tests)
}
