package temporalsaga_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"

	"github.com/saferetry/saferetry/internal/testenv"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/policy/saga/temporalsaga"
)

func TestDeployments(t *testing.T) {
	together(t, map[string]func(*testing.T){
		"an old worker leaves a new step alone":      anOldWorkerLeavesANewStepAlone,
		"a step that is really gone halts":           aStepThatIsReallyGoneHalts,
		"a program without the steps answers a halt": aProgramWithoutTheStepsAnswers,
		"the longest name and id work":               theLongestNameAndIDWork,
		"a workflow with a long id keeps it":         aWorkflowWithALongIDKeepsIt,
	})
}

func withoutShipping(c saga.Config[Order]) saga.Config[Order] {
	c.Steps = c.Steps[:1]
	return c
}

func anOldWorkerLeavesANewStepAlone(t *testing.T) {
	s := newShop(t, terms{})
	s.work(t, withoutShipping(s.config())).begin(t)
	eventually(t, func() bool { return s.hasEvent(t, enumspb.EVENT_TYPE_ACTIVITY_TASK_FAILED) })
	var listed []string
	eventually(t, func() bool {
		for rep, err := range s.Running(t.Context()) {
			must(t, err)
			listed = append(listed, rep.ID)
		}
		return listed != nil
	})
	if counts, err := s.Count(t.Context()); counts != (saga.Counts{Saga: s.Name, Active: 1}) || listed[0] != "order-9" || s.api.Applied() > 0 {
		t.Errorf("listed %q, and counted %+v, %v, after %v", listed, counts, err, s.api.Arrivals())
	}
	s.want(t, s.work(t, s.config()).run(t), saga.Completed, "pay ship")
}

func aStepThatIsReallyGoneHalts(t *testing.T) {
	s := newShop(t, terms{})
	c := withoutShipping(s.config())
	c.Timeout = 500 * time.Millisecond // for which this worker waits for another
	rep := s.work(t, c).run(t)
	if s.want(t, rep, saga.Halted, "pay"); rep.Halt.Reason != saga.ReasonStepGone {
		t.Errorf("got %v", rep)
	}
}

// The program's data has a field that the worker's lacks, and lacks one that it has.
func aProgramWithoutTheStepsAnswers(t *testing.T) {
	type receipt struct{ Charge string }
	s := openShop(t, lost)
	s.run(t)
	definition, err := saga.WithoutSteps[receipt](s.Name)
	must(t, err)
	tool, err := temporalsaga.New(s.client, s.Name, definition)
	must(t, err)
	must(t, tool.Answer(t.Context(), "order-9", saga.Resolution[receipt]{Halt: 1, Note: "asked the bank"}))
	must(t, tool.Answer(t.Context(), "order-9", saga.Resolution[receipt]{Halt: 1, Finding: saga.Applied, Data: &receipt{"ch_7"}}))
	rep := s.run(t)
	s.want(t, rep, saga.Completed, "pay ship")
	if got, err := tool.Get(t.Context(), "order-9"); got.Data.Charge != "ch_7" || rep.Data.Cents != 4200 {
		t.Errorf("got %+v and %+v, %v", got.Data, rep.Data, err)
	}
}

func theLongestNameAndIDWork(t *testing.T) {
	s := newShop(t, terms{}, lost)
	c := s.config()
	c.Name += strings.Repeat("/", 255-len(c.Name)) // which escaping makes three times as long
	runner, err := temporalsaga.New(s.client, s.Name, define(t, c))
	must(t, err)
	s.work(t, c)
	id, twin := strings.Repeat("é", 127)+"a", strings.Repeat("é", 127)+"b"
	if _, err := runner.Run(t.Context(), id, Order{}); !errors.Is(err, saga.ErrHalted) {
		t.Fatal(err)
	}
	eventually(t, func() bool {
		for rep, err := range runner.Halted(t.Context()) {
			must(t, err)
			return rep.ID == id
		}
		return false
	})
	page, err := s.client.ListWorkflow(t.Context(), &workflowservice.ListWorkflowExecutionsRequest{Query: "TaskQueue = '" + s.Name + "'"})
	must(t, err)
	if info := page.GetExecutions()[0]; len(info.GetExecution().GetWorkflowId()) > 255 || len(info.GetType().GetName()) > 255 {
		t.Errorf("got %v", info)
	}
	must(t, second(runner.Resolve(t.Context(), id, answer{Halt: 1, Finding: saga.Applied})))
	must(t, runner.Cancel(t.Context(), id))
	rep, _ := runner.Run(t.Context(), twin, Order{})
	s.want(t, rep, saga.Completed, "pay ship pay ship")
}

func aWorkflowWithALongIDKeepsIt(t *testing.T) {
	s, id := newShop(t, terms{Name: strings.Repeat("n", 229)}), strings.Repeat("i", 255)
	state, err := define(t, s.config()).Start(id, Order{}, time.Now())
	must(t, err)
	text, _ := state.MarshalJSON()
	first, err := s.client.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{ID: "saga/" + s.Name + "/" + id, TaskQueue: s.Name},
		"saga/"+s.Name, json.RawMessage(fmt.Appendf(nil, `{"version":1,"state":%s}`, text)))
	must(t, err)
	s.work(t, s.config())
	must(t, first.Get(t.Context(), nil))
	rep, _ := s.Run(t.Context(), id, Order{})
	s.want(t, rep, saga.Completed, "pay ship")
}

// It is not parallel, because its build would starve the tests that have timeouts.
func TestTheFirstReleaseWorksBesideThisOne(t *testing.T) {
	const sagas = 10
	s := newShop(t, terms{}, ok, lost)
	kill := s.spawn(t, testenv.ReleasedTests(t, "policy/saga/temporalsaga"))
	s.want(t, s.run(t), saga.Halted, "pay ship")

	w := worker.New(s.client, s.Name, worker.Options{})
	temporalsaga.Register(w, define(t, s.config()))
	must(t, w.Start())
	defer w.Stop()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var callers sync.WaitGroup
	for i := range sagas {
		callers.Go(func() {
			if _, err := s.Run(ctx, fmt.Sprint(i), Order{}); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()

	kill() // so this release replays the history that the first one wrote
	must(t, second(s.Resolve(ctx, "order-9", answer{Halt: 1, Finding: saga.Applied})))
	if got := s.api.Applied(); got != 2*(sagas+1) {
		t.Errorf("%d writes for %d sagas", got, sagas+1)
	}
}
