package sdk_test

import (
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// reply is what a mock does with one arrival.
type reply struct {
	status  int
	body    string
	header  http.Header
	applies bool
	lost    bool
	atEdge  bool // it comes before the key is looked at
}

func applied(body string) reply             { return reply{status: http.StatusOK, body: body, applies: true} }
func failure(status int, body string) reply { return reply{status: status, body: body} }

func (r reply) thenLost() reply      { r.lost = true; return r }
func (r reply) afterApplying() reply { r.applies = true; return r }
func (r reply) fromTheEdge() reply   { r.atEdge = true; return r }

func (r reply) with(name, value string) reply {
	header := http.Header{}
	maps.Copy(header, r.header)
	header.Set(name, value)
	r.header = header
	return r
}

type arrival struct {
	request, body string
	header        http.Header
}

// mock plays its script, whose last reply repeats. It replays the answer to a
// POST whose key it has seen, as Stripe does.
type mock struct {
	*httptest.Server

	mu       sync.Mutex
	script   []reply
	stored   map[string]reply
	arrivals []arrival
	applied  int
}

func newMock(t *testing.T, script ...reply) *mock {
	m := &mock{script: script, stored: map[string]reply{}}
	m.Server = httptest.NewServer(m)
	t.Cleanup(m.Close)
	return m
}

func (m *mock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	answer := m.play(r, string(body))
	if answer.lost {
		panic(http.ErrAbortHandler)
	}
	w.Header().Set("Content-Type", "application/json")
	maps.Copy(w.Header(), answer.header)
	w.WriteHeader(answer.status)
	_, _ = io.WriteString(w, answer.body)
}

func (m *mock) play(r *http.Request, body string) reply {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := m.script[min(len(m.arrivals), len(m.script)-1)]
	m.arrivals = append(m.arrivals, arrival{request: r.Method + " " + r.URL.Path, body: body, header: r.Header})
	if key := r.Header.Get("Idempotency-Key"); key != "" && r.Method == http.MethodPost && !next.atEdge {
		if first, seen := m.stored[key]; seen {
			first.lost = false
			return first.with("Idempotent-Replayed", "true")
		}
		m.stored[key] = next
	}
	if next.applies {
		m.applied++
	}
	return next
}

func (m *mock) ledger() []arrival {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.arrivals)
}

func (m *mock) want(t *testing.T, arrivals, applied int) {
	t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.arrivals) != arrivals || m.applied != applied {
		t.Fatalf("%d arrivals, %d applied; want %d and %d\n%+v", len(m.arrivals), m.applied, arrivals, applied, m.arrivals)
	}
}

func wantOutcome(t *testing.T, rep policy.Report, want policy.Outcome) {
	t.Helper()
	if rep.Outcome != want {
		t.Errorf("the outcome is %v, want %v: %v", rep.Outcome, want, rep.Err())
	}
}

// chain is the transport under test, with no waits to speak of, and the given
// faults between it and the network.
func chain(t *testing.T, p policy.Policy, faults ...transporttest.Fault) *transport.Transport {
	base, err := transporttest.NewInjector(&http.Transport{}, transporttest.Plan{Script: faults})
	if err != nil {
		t.Fatal(err)
	}
	p.Retry.Backoff = policy.Fixed(time.Millisecond)
	rt := transport.MustNew(p, transport.WithBase(base))
	t.Cleanup(rt.CloseIdleConnections)
	return rt
}
