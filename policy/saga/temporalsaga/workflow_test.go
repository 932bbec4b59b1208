package temporalsaga_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"testing"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/log"
	sdktemporal "go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/policy/saga/temporalsaga"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

var quiet = log.NewStructuredLogger(slog.New(slog.DiscardHandler))

// registry lets Register fill something other than a worker.
type registry struct {
	worker.Registry
	workflows  func(any, workflow.RegisterOptions)
	activities func(any, activity.RegisterOptions)
}

func (r registry) RegisterWorkflowWithOptions(w any, o workflow.RegisterOptions) { r.workflows(w, o) }
func (r registry) RegisterActivityWithOptions(a any, o activity.RegisterOptions) { r.activities(a, o) }

// The history was recorded by the first release, and must never be changed. It
// has a retry, a run that timed out, a halt, a signal and a cancellation.
func TestAVersion1HistoryStillReplays(t *testing.T) {
	replayer := worker.NewWorkflowReplayer()
	temporalsaga.Register(registry{
		workflows:  replayer.RegisterWorkflowWithOptions,
		activities: func(any, activity.RegisterOptions) {},
	}, define(t, terms{Name: "checkout"}.config()))
	must(t, replayer.ReplayWorkflowHistoryFromJSONFile(quiet, "testdata/history-v1.json"))
}

// simulate is for what a real server does only after a long time, or a bad worker.
func simulate(t *testing.T) (env *testsuite.TestWorkflowEnvironment, s *saga.Saga[Order], input json.RawMessage, runs *int) {
	runs = new(int)
	s = define(t, saga.Config[Order]{Name: "checkout", Steps: []saga.Step[Order]{
		{Name: "pay", Do: func(context.Context, *Order) error { *runs++; return nil }},
		{Name: "ship", Do: func(context.Context, *Order) error { *runs++; return nil }},
	}})
	state, err := s.Start("order-9", Order{}, time.Now())
	must(t, err)
	text, _ := state.MarshalJSON()
	return newEnvironment(s), s, fmt.Appendf(nil, `{"version":1,"state":%s}`, text), runs
}

func newEnvironment(s *saga.Saga[Order]) *testsuite.TestWorkflowEnvironment {
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(quiet)
	env := suite.NewTestWorkflowEnvironment()
	env.SetTestTimeout(time.Minute)
	temporalsaga.Register(registry{workflows: env.RegisterWorkflowWithOptions, activities: env.RegisterActivityWithOptions}, s)
	return env
}

func wantCompleted(t *testing.T, env *testsuite.TestWorkflowEnvironment, runs int) {
	t.Helper()
	var result struct{ State saga.State }
	must(t, env.GetWorkflowResult(&result))
	if result.State.Status() != saga.Completed || runs != 2 {
		t.Errorf("got %s after %d runs, want completed after 2", result.State.Status(), runs)
	}
}

func TestALongHistoryContinuesAsNew(t *testing.T) {
	env, s, input, runs := simulate(t)
	env.SetOnActivityCompletedListener(func(*activity.Info, converter.EncodedValue, error) { env.SetContinueAsNewSuggested(true) })
	env.ExecuteWorkflow("saga/checkout", input)
	next, ok := errors.AsType[*workflow.ContinueAsNewError](env.GetWorkflowError())
	if !ok || *runs != 1 {
		t.Fatalf("got %v after %d runs", env.GetWorkflowError(), *runs)
	}
	must(t, converter.GetDefaultDataConverter().FromPayloads(next.Input, &input))
	env = newEnvironment(s)
	env.ExecuteWorkflow(next.WorkflowType.Name, input)
	wantCompleted(t, env, *runs)
}

func TestANewerWorkersResultIsNotTakenForAFailure(t *testing.T) {
	env, _, input, _ := simulate(t)
	env.RegisterActivityWithOptions(func(context.Context, json.RawMessage) (json.RawMessage, error) {
		return json.RawMessage(`{"version":2}`), nil
	}, activity.RegisterOptions{Name: "saga/checkout/advance", DisableAlreadyRegisteredCheck: true})
	env.ExecuteWorkflow("saga/checkout", input)
	if _, panicked := errors.AsType[*sdktemporal.PanicError](env.GetWorkflowError()); !panicked {
		t.Errorf("got %v, want the workflow's task to fail", env.GetWorkflowError())
	}
}

func TestInputThatCannotBeReadRunsNothing(t *testing.T) {
	for input, waits := range map[string]bool{
		`{"version":2,"state":[]}`:            true,
		`{"version":1,"state":{"version":2}}`: true,
		`{"version":1,"state":{"version":1}}`: false,
		`{"version":1}`:                       false,
		`{}`:                                  false,
	} {
		env, _, _, runs := simulate(t)
		env.ExecuteWorkflow("saga/checkout", json.RawMessage(input))
		// On a server, a panic fails only the task, so the saga waits for a newer worker.
		err := env.GetWorkflowError()
		if _, panicked := errors.AsType[*sdktemporal.PanicError](err); err == nil || panicked != waits || *runs != 0 {
			t.Errorf("%s: got %v after %d runs", input, err, *runs)
		}
	}
}

func TestAKeyedStepRunsInTheSDKsTestEnvironment(t *testing.T) {
	api, client := transporttest.NewServer(t), &http.Client{Transport: transport.MustNew(policy.Keyed())}
	defer client.CloseIdleConnections()
	pay := func(ctx context.Context, _ *Order) error {
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, api.URL, nil)
		resp, err := client.Do(req)
		if err == nil {
			resp.Body.Close()
		}
		return err
	}
	s := define(t, saga.Config[Order]{Name: "checkout", Steps: []saga.Step[Order]{
		{Name: "pay", Do: pay, Policy: policy.Keyed()}, {Name: "ship", Do: pay, Policy: policy.Keyed()},
	}})
	state, err := s.Start("order-9", Order{}, time.Now())
	must(t, err)
	text, _ := state.MarshalJSON()
	env := newEnvironment(s)
	env.ExecuteWorkflow("saga/checkout", json.RawMessage(fmt.Appendf(nil, `{"version":1,"state":%s}`, text)))
	wantCompleted(t, env, api.Applied())
}
