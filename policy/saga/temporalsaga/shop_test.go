package temporalsaga_test

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"

	"github.com/saferetry/saferetry/internal/testenv"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/policy/saga/temporalsaga"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

type (
	fault  = transporttest.Fault
	report = saga.Report[Order]
	answer = saga.Resolution[Order]
)

var (
	ok       = transporttest.Succeed
	lost     = transporttest.ApplyThenDrop
	hung     = transporttest.ApplyThenHang
	busy     = transporttest.Refuse(http.StatusTooManyRequests)
	rejected = transporttest.Refuse(http.StatusUnprocessableEntity)
)

type Order struct{ Cents int }

// terms are all that a worker needs to define the checkout. Name is also its task queue.
type terms struct {
	Name, API string
	Keyed     bool
	Limit     time.Duration
}

func (terms terms) config() saga.Config[Order] {
	p := policy.Policy{
		Keyed:   terms.Keyed,
		Retry:   policy.Retries{MaxAttempts: 2, Backoff: policy.Fixed(time.Millisecond)},
		Timeout: policy.Timeouts{Attempt: terms.Limit},
	}
	api := &http.Client{Transport: transport.MustNew(policy.Policy{Keyed: terms.Keyed, Retry: policy.Retries{MaxAttempts: 1}})}
	post := func(path string) func(context.Context, *Order) error {
		return func(ctx context.Context, _ *Order) error {
			req, err := http.NewRequestWithContext(ctx, http.MethodPost, terms.API+path, nil)
			if err != nil {
				return err
			}
			resp, err := api.Do(req)
			if err != nil {
				return err
			}
			return resp.Body.Close()
		}
	}
	return saga.Config[Order]{Name: terms.Name, Steps: []saga.Step[Order]{
		{Name: "pay", Do: post("/pay"), Undo: post("/refund"), Policy: p},
		{Name: "ship", Do: post("/ship"), Policy: p},
	}}
}

// shop is a downstream with a ledger, and a saga of a name that no other test has.
type shop struct {
	terms
	*temporalsaga.Runner[Order]
	api    *transporttest.Server
	client client.Client
}

func dial(address string) (client.Client, error) {
	return client.Dial(client.Options{HostPort: address, Identity: "test", Logger: log.NewStructuredLogger(slog.New(slog.DiscardHandler))})
}

func newShop(t *testing.T, terms terms, script ...fault) *shop {
	c, err := dial(testenv.Address(t, "SAFERETRY_TEMPORAL"))
	must(t, err)
	t.Cleanup(c.Close)
	s := &shop{terms: terms, client: c}
	s.api = transporttest.Config{IgnoreKeys: !terms.Keyed, Plan: transporttest.Plan{Script: script}}.NewServer(t)
	s.Name, s.API = terms.Name+rand.Text(), s.api.URL
	s.Runner, err = temporalsaga.New(c, s.Name, define(t, s.config()))
	must(t, err)
	return s
}

func define(t *testing.T, c saga.Config[Order]) *saga.Saga[Order] {
	s, err := saga.New(c)
	must(t, err)
	return s
}

// work starts a worker in this process.
func (s *shop) work(t *testing.T, c saga.Config[Order]) *shop {
	w := worker.New(s.client, s.Name, worker.Options{})
	temporalsaga.Register(w, define(t, c))
	must(t, w.Start())
	t.Cleanup(w.Stop)
	return s
}

func openShop(t *testing.T, script ...fault) *shop {
	s := newShop(t, terms{}, script...)
	return s.work(t, s.config())
}

func (s *shop) run(t *testing.T) report {
	t.Helper()
	rep, err := s.Run(t.Context(), "order-9", Order{Cents: 4200})
	if rep.Status == "" {
		t.Fatal(err)
	}
	return rep
}

// begin returns once the saga's workflow exists.
func (s *shop) begin(t *testing.T) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var caller sync.WaitGroup
	caller.Go(func() { _, _ = s.Run(ctx, "order-9", Order{}) })
	defer caller.Wait()
	defer cancel()
	eventually(t, func() bool {
		_, err := s.client.DescribeWorkflow(ctx, s.workflowID(), "")
		return err == nil
	})
}

func (s *shop) workflowID() string { return "saga/" + s.Name + "/order-9" }

func (s *shop) hasEvent(t *testing.T, kind enumspb.EventType) bool {
	history := s.client.GetWorkflowHistory(t.Context(), s.workflowID(), "", false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT)
	for history.HasNext() {
		event, err := history.Next()
		must(t, err)
		if event.GetEventType() == kind {
			return true
		}
	}
	return false
}

func (s *shop) want(t *testing.T, rep report, status saga.Status, applied string) {
	t.Helper()
	var paths []string
	for _, a := range s.api.Arrivals() {
		if a.Applied {
			paths = append(paths, a.Path[1:])
		}
	}
	if got := strings.Join(paths, " "); rep.Status != status || got != applied {
		t.Fatalf("got %q with %q applied, want %s with %q\n%v", rep.Status, got, status, applied, rep)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, done func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatal("it did not happen within a minute")
		}
	}
}

// together runs tests all at once. They mostly wait for the server, so -parallel
// would hold them back for nothing.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	t.Parallel()
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, test) })
	}
	all.Wait()
}
