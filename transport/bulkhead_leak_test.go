package transport_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// With one slot and no queue, an attempt that waits for its own call's slot is refused.
func TestBulkheadSlotComesBackOnEveryPath(t *testing.T) {
	moved := func(status int) loadAnswer {
		return loadAnswer{status: status, header: http.Header{"Location": {"/moved"}}}
	}
	busy, lost := loadAnswer{status: http.StatusTooManyRequests}, loadAnswer{err: io.ErrUnexpectedEOF}
	for _, c := range []struct {
		name     string
		script   []loadAnswer
		outcome  policy.Outcome
		arrivals int
	}{
		{"success", nil, policy.Succeeded, 1},
		{"rejection", []loadAnswer{{status: http.StatusBadRequest}}, policy.Permanent, 1},
		{"retried status", []loadAnswer{busy, busy}, policy.Succeeded, 3},
		{"retried error", []loadAnswer{lost}, policy.Succeeded, 2},
		{"retried timeout", []loadAnswer{{after: time.Hour}}, policy.Succeeded, 2},
		{"retried long body", []loadAnswer{{status: http.StatusTooManyRequests, body: strings.NewReader(strings.Repeat("x", 1<<20))}}, policy.Succeeded, 2},
		{"no attempts left after a status", []loadAnswer{busy, busy, busy, busy}, policy.Transient, 4},
		{"no attempts left after an error", []loadAnswer{lost, lost, lost, lost}, policy.Unknown, 4},
		{"no time left", []loadAnswer{{after: time.Hour}, {after: time.Hour}, {after: time.Hour}}, policy.Unknown, 3},
		{"303", []loadAnswer{moved(http.StatusSeeOther)}, policy.Succeeded, 2},
		{"307 and a retry", []loadAnswer{moved(http.StatusTemporaryRedirect), busy}, policy.Succeeded, 3},
	} {
		loadTest(t, c.name, func(t *testing.T) {
			r := newLoadRig(t, bulkheadOf(1, 0), c.script)
			got := r.call(t.Context(), http.MethodPost, loadURL, strings.NewReader("pay"))
			if arrivals := len(r.arrived()); got.Outcome != c.outcome || arrivals != c.arrivals {
				t.Errorf("got %v after %d arrivals (%v), want %v after %d", got.Outcome, arrivals, got.err, c.outcome, c.arrivals)
			}
			r.wantEvents(transport.EventRefusal, 0)
			r.wantSlots(0, 0)
		})
	}
}

func TestBulkheadSlotOfAnAnswerWithNoBodyIsFreeAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newLoadRig(t, bulkheadOf(1, 0), []loadAnswer{{status: http.StatusNoContent, body: http.NoBody}})
		r.hold(loadURL)
		r.wantSlots(0, 0)
	})
}

func TestBulkheadSlotComesBackWhenTheRateLimitRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := bulkheadOf(1, 0)
		p.Rate.PerSecond = 0.001
		r := newLoadRig(t, p, nil)
		r.get(loadURL)
		if err := r.get(loadURL).err; !errors.Is(err, transport.ErrRateLimited) {
			t.Errorf("got %v", err)
		}
		r.wantSlots(0, 0)
	})
}

func bulkheadPanicsOn(kind transport.EventKind) transport.Option {
	return transport.WithObserver(func(_ context.Context, e transport.Event) {
		if e.Kind == kind {
			panic("the observer broke")
		}
	})
}

// net/http recovers a handler's panic, so the process lives on with whatever leaked.
func TestBulkheadSlotComesBackAfterAPanic(t *testing.T) {
	busy := loadAnswer{status: http.StatusServiceUnavailable}
	for _, c := range []struct {
		name   string
		answer loadAnswer
		option transport.Option
	}{
		{"base", loadAnswer{panics: true}, transport.WithRoutes()},
		{"classifier", busy, transport.WithClassifier(func(*http.Response, policy.Outcome) policy.Outcome { panic("broke") })},
		{"CheckRetry", busy, transport.WithCheckRetry(func(context.Context, *http.Response, error) (bool, error) { panic("broke") })},
		{"Backoff", busy, transport.WithBackoff(func(_, _ time.Duration, _ int, _ *http.Response) time.Duration { panic("broke") })},
		{"observer of an attempt", busy, bulkheadPanicsOn(transport.EventAttempt)},
		{"observer of a retry", busy, bulkheadPanicsOn(transport.EventRetry)},
		{"observer of a call", loadAnswer{}, bulkheadPanicsOn(transport.EventCall)},
	} {
		loadTest(t, c.name, func(t *testing.T) {
			r := newLoadRig(t, bulkheadOf(1, 0), []loadAnswer{c.answer}, c.option)
			r.wantPanic()
			r.wantSlots(0, 0)
		})
	}
	loadTest(t, "observer of a wait", func(t *testing.T) {
		r := newLoadRig(t, bulkheadOf(1, 1), nil, bulkheadPanicsOn(transport.EventWait))
		r.hold(loadURL)
		r.wantPanic()
		r.wantSlots(1, 0)
	})
	loadTest(t, "observer of a breaker", func(t *testing.T) {
		p := bulkheadOf(1, 0)
		p.Breaker.Failures, p.Breaker.FailingFor = 1, time.Nanosecond
		r := newLoadRig(t, p, []loadAnswer{busy}, bulkheadPanicsOn(transport.EventBreaker))
		r.wantPanic()
		r.wantSlots(0, 0)
	})
	loadTest(t, "observer of a hedge", func(t *testing.T) {
		p := bulkheadOf(2, 0)
		p.Hedge.After = time.Second
		r := newLoadRig(t, p, []loadAnswer{{after: 2 * time.Second}}, bulkheadPanicsOn(transport.EventHedge))
		r.wantPanic()
	})
}

func TestBulkheadHoldsASlotForAnUpgradedConnection(t *testing.T) {
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		_, _ = io.Copy(conn, buffered)
	}))
	defer echo.Close()
	p := bulkheadOf(1, 0)
	p.Hedge.After = time.Hour // its wrapping must keep the body writable too
	rt := transport.MustNew(p, transport.WithBase(echo.Client().Transport))
	req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, echo.URL, nil)
	req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}

	for range 2 { // the second needs the slot of the first
		resp, err := rt.RoundTrip(req)
		if err != nil {
			t.Fatal(err)
		}
		conn, ok := resp.Body.(io.ReadWriteCloser)
		if !ok {
			t.Fatalf("the body of a %d is not writable", resp.StatusCode)
		}
		_, _ = io.WriteString(conn, "ping\n")
		if line, err := bufio.NewReader(conn).ReadString('\n'); line != "ping\n" {
			t.Errorf("got %q, %v", line, err)
		}
		if _, err := rt.RoundTrip(req); !errors.Is(err, transport.ErrBulkheadFull) {
			t.Errorf("beside an open connection, got %v", err)
		}
		conn.Close()
	}
}

// Whole milliseconds make grants, cancellations and timeouts fall on one instant.
func TestBulkheadBoundHoldsUnderAMixOfEverything(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(7, 7))
		upTo := func(n int) time.Duration { return time.Duration(random.IntN(n)) * time.Millisecond }
		script := make([]loadAnswer, 4000)
		for i := range script {
			script[i] = []loadAnswer{{}, {}, {}, {status: http.StatusServiceUnavailable}, {err: io.EOF}}[random.IntN(5)]
			script[i].after, script[i].deaf = upTo(12), random.IntN(4) == 0
		}
		p := bulkheadOf(5, 4)
		p.Retry.Backoff, p.Retry.Budget.Disabled = policy.Fixed(time.Millisecond), true
		p.Timeout.Attempt, p.Hedge.After = 10*time.Millisecond, 5*time.Millisecond
		r := newLoadRig(t, p, script)

		var calls sync.WaitGroup
		for i := range 1000 {
			time.Sleep(upTo(5))
			ctx, cancel := context.WithTimeout(t.Context(), upTo(40))
			calls.Go(func() {
				defer cancel()
				req, _ := http.NewRequestWithContext(ctx, []string{http.MethodGet, http.MethodPost}[i%2], loadURL, nil)
				if resp, err := r.RoundTrip(req); err == nil {
					time.Sleep(time.Millisecond)
					resp.Body.Close()
				}
			})
		}
		calls.Wait()
		r.locked(func() {
			if r.mostOpen != 5 {
				t.Errorf("at most %d attempts were in flight, want 5", r.mostOpen)
			}
		})
	})
}
