package saga_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	fault  = transporttest.Fault
	config = saga.Config[order]
	report = saga.Report[order]
	answer = saga.Resolution[order]
)

var (
	ok       = transporttest.Succeed
	lost     = transporttest.ApplyThenDrop
	dropped  = transporttest.Drop
	busy     = transporttest.Refuse(http.StatusTooManyRequests)
	rejected = transporttest.Refuse(http.StatusUnprocessableEntity)
	down     = transporttest.Refuse(http.StatusServiceUnavailable)
)

// order collects a receipt for each write, by path.
type order struct {
	Receipts map[string]string `json:"receipts,omitempty"`
}

func (o *order) note(path, receipt string) {
	if o.Receipts == nil {
		o.Receipts = map[string]string{}
	}
	o.Receipts[path] = receipt
}

// shop is one downstream for every step, so that its ledger gives their order.
// It needs a synctest bubble.
type shop struct {
	*transporttest.Server
	client *http.Client
	keyed  bool
}

// newShop gives the chain one attempt, so that each retry is the saga's.
func newShop(t *testing.T, keyed bool, script ...fault) *shop {
	s := &shop{keyed: keyed}
	s.Server = transporttest.Config{InMemory: true, IgnoreKeys: !keyed, Plan: transporttest.Plan{Script: script}}.NewServer(t)
	s.setChainAttempts(1)
	return s
}

func (s *shop) setChainAttempts(n int) {
	p := policy.Policy{Keyed: s.keyed, Retry: policy.Retries{MaxAttempts: n}, Breaker: policy.Breaker{Disabled: true}}
	s.client = &http.Client{Transport: transport.MustNew(p, transport.WithBase(s.Base()))}
}

// checkout pays, reserves and ships, with three attempts each and no inquiry.
func (s *shop) checkout(changes ...func(*shop, *config)) config {
	p := policy.Policy{Keyed: s.keyed, Retry: policy.Retries{MaxAttempts: 3, Backoff: policy.Fixed(time.Second)}}
	c := config{Name: "checkout", Steps: []saga.Step[order]{
		{Name: "pay", Do: s.post("pay"), Undo: s.post("refund"), Policy: p},
		{Name: "reserve", Do: s.post("reserve"), Undo: s.post("release"), Policy: p},
		{Name: "ship", Do: s.post("ship"), Policy: p},
	}}
	for _, change := range changes {
		change(s, &c)
	}
	return c
}

func inquiries(s *shop, c *config) {
	c.Steps[0].Inquire, c.Steps[0].InquireUndo = s.inquire("pay"), s.inquire("refund")
	c.Steps[1].Inquire, c.Steps[1].InquireUndo = s.inquire("reserve"), s.inquire("release")
	c.Steps[2].Inquire = s.inquire("ship")
}

func settling(_ *shop, c *config) {
	for i := range c.Steps {
		c.Steps[i].Settle = time.Minute
	}
}

func (s *shop) call(ctx context.Context, method, path string) (id int, err error) {
	req, err := http.NewRequestWithContext(ctx, method, s.URL+"/"+path, nil)
	if err != nil {
		return 0, err
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	if err := transport.ReportOf(resp, nil).Err(); err != nil || method == http.MethodGet {
		return 0, err
	}
	var body struct{ ID int }
	err = json.NewDecoder(resp.Body).Decode(&body)
	return body.ID, err
}

func (s *shop) post(path string) func(context.Context, *order) error {
	return func(ctx context.Context, o *order) error {
		id, err := s.call(ctx, http.MethodPost, path)
		o.note(path, fmt.Sprint(id))
		return err
	}
}

// inquire answers from the ledger, if its request gets through.
func (s *shop) inquire(path string) func(context.Context, *order) (saga.Finding, error) {
	return func(ctx context.Context, o *order) (saga.Finding, error) {
		if _, err := s.call(ctx, http.MethodGet, path); err != nil {
			return saga.Undecided, err
		}
		o.note(path, "found")
		return s.truth(policy.KeyOf(ctx)), nil
	}
}

func (s *shop) truth(key string) saga.Finding {
	for _, a := range s.Arrivals() {
		if a.Key == key && a.Applied {
			return saga.Applied
		}
	}
	return saga.NotFound
}

// ledger lists each arrival: "pay" was applied, "(pay)" was not, "pay?" asked.
func (s *shop) ledger() string {
	var words []string
	for _, a := range s.Arrivals() {
		switch path := a.Path[1:]; {
		case a.Method == http.MethodGet:
			words = append(words, path+"?")
		case a.Applied:
			words = append(words, path)
		default:
			words = append(words, "("+path+")")
		}
	}
	return strings.Join(words, " ")
}

func (s *shop) want(t *testing.T, rep report, status saga.Status, ledger string) {
	t.Helper()
	if got := s.ledger(); rep.Status != status || got != ledger {
		t.Fatalf("got %s with ledger %q, want %s with %q\n%v", rep.Status, got, status, ledger, rep)
	}
}

func define(t testing.TB, c config) *saga.Saga[order] {
	t.Helper()
	s, err := saga.New(c)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func start(t testing.TB, s *saga.Saga[order]) saga.State {
	t.Helper()
	state, err := s.Start("order-9", order{}, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	return state
}

func run(t *testing.T, s *saga.Saga[order]) report {
	t.Helper()
	return resume(t, s, start(t, s))
}

func resume(t *testing.T, s *saga.Saga[order], state saga.State) report {
	rep, _ := s.Resume(t.Context(), state)
	return rep
}

func resolve(t *testing.T, s *saga.Saga[order], halted report, a answer) report {
	t.Helper()
	a.Halt = halted.Halt.Number
	state, err := s.Resolve(stored(t, halted.State), a, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	return resume(t, s, stored(t, state))
}

// stored returns a state as another process would read it.
func stored(t testing.TB, state saga.State) (read saga.State) {
	t.Helper()
	text, err := json.Marshal(state)
	if err == nil {
		err = json.Unmarshal(text, &read)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return read
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}
