package transport_test

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

const loadURL = "http://api.test/"

// loadAnswer is how a loadRig answers one attempt. The zero value is a prompt
// 200, whose body is the number of the arrival.
type loadAnswer struct {
	after  time.Duration
	deaf   bool // it takes that long even if it is cancelled
	status int
	header http.Header
	body   io.Reader
	err    error
	panics bool
}

// loadRig is a transport in virtual time, over a base that plays a script and
// counts what is left open. It serves the tests of bulkheads, hedges and limiters.
type loadRig struct {
	*transport.Transport
	t      *testing.T
	script []loadAnswer
	start  time.Time

	mu              sync.Mutex
	arrivals        []loadArrival
	live            []*loadAttempt
	mostOpen        int // of those that were live at once
	open            int // attempts that have arrived, and neither failed nor been closed
	cancelledBefore int // attempts that were cancelled before their answer
	events          []transport.Event
}

type loadAttempt struct {
	ctx             context.Context
	answered, ended bool
}

type loadArrival struct {
	at         time.Duration
	path, body string
}

// newLoadRig fails the test if a response or a slot is still held at its end.
func newLoadRig(t *testing.T, p policy.Policy, script []loadAnswer, options ...transport.Option) *loadRig {
	r := &loadRig{t: t, script: script, start: time.Now()}
	options = append([]transport.Option{transport.WithBase(loadBase{r}), transport.WithObserver(r.observe)}, options...)
	r.Transport = transport.MustNew(p, options...)
	t.Cleanup(func() {
		time.Sleep(time.Minute)
		r.locked(func() {
			if r.open != 0 {
				t.Errorf("%d responses were left open", r.open)
			}
		})
		r.wantSlots(0, 0)
	})
	return r
}

func loadTest(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func (r *loadRig) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *loadRig) observe(_ context.Context, e transport.Event) {
	r.locked(func() { r.events = append(r.events, e) })
}

type loadBase struct{ *loadRig }

func (b loadBase) RoundTrip(req *http.Request) (*http.Response, error) {
	attempt := &loadAttempt{ctx: req.Context()}
	answer, number := b.arrive(req, attempt)
	defer b.locked(func() { attempt.answered = true })
	finish := sync.OnceFunc(func() { b.locked(func() { b.open, attempt.ended = b.open-1, true }) })
	cancelled := req.Context().Done()
	if answer.deaf {
		cancelled = nil
	}
	if answer.after > 0 {
		select {
		case <-time.After(answer.after):
		case <-cancelled:
			answer = loadAnswer{err: req.Context().Err()}
			b.locked(func() { b.cancelledBefore++ })
		}
	}
	switch {
	case answer.panics:
		finish()
		panic("the base broke")
	case answer.err != nil:
		finish()
		return nil, answer.err
	case answer.body == nil:
		answer.body = strings.NewReader(strconv.Itoa(number))
	}
	resp := &http.Response{StatusCode: cmp.Or(answer.status, http.StatusOK), Header: answer.header, Request: req}
	resp.Body = loadBody{answer.body, req.Context(), finish}
	if answer.body == http.NoBody {
		resp.Body = http.NoBody
		finish()
	}
	return resp, nil
}

func (r *loadRig) arrive(req *http.Request, attempt *loadAttempt) (answer loadAnswer, number int) {
	var body []byte
	if req.Body != nil {
		body, _ = io.ReadAll(req.Body)
		req.Body.Close()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.arrivals) < len(r.script) {
		answer = r.script[len(r.arrivals)]
	}
	r.arrivals = append(r.arrivals, loadArrival{time.Since(r.start), req.URL.Path, string(body)})
	r.open++
	r.live = append(r.live, attempt)
	time.AfterFunc(time.Nanosecond, r.countLive) // once every cancellation of this instant has been seen
	return answer, len(r.arrivals)
}

// countLive leaves out an answer whose context has ended, as it can no longer be read.
func (r *loadRig) countLive() {
	r.locked(func() {
		r.live = slices.DeleteFunc(r.live, func(a *loadAttempt) bool { return a.ended || a.answered && a.ctx.Err() != nil })
		r.mostOpen = max(r.mostOpen, len(r.live))
	})
}

// loadBody breaks once its request is cancelled, as a real one does.
type loadBody struct {
	text   io.Reader
	ctx    context.Context
	finish func()
}

func (b loadBody) Read(p []byte) (int, error) {
	if err := b.ctx.Err(); err != nil {
		return 0, err
	}
	return b.text.Read(p)
}

func (b loadBody) Close() error {
	b.finish()
	return nil
}

// loadCall is a call that has ended, with its response read and closed.
type loadCall struct {
	policy.Report
	body string
	err  error
	took time.Duration
}

func (r *loadRig) get(url string) loadCall {
	return r.call(r.t.Context(), http.MethodGet, url, nil)
}

func (r *loadRig) call(ctx context.Context, method, url string, body io.Reader) loadCall {
	began := time.Now()
	req, _ := http.NewRequestWithContext(ctx, method, url, body)
	resp, err := (&http.Client{Transport: r}).Do(req)
	c := loadCall{Report: transport.ReportOf(resp, err), err: err, took: time.Since(began)}
	if err == nil {
		defer resp.Body.Close()
		text, err := io.ReadAll(resp.Body)
		if c.body = string(text); err != nil {
			r.t.Errorf("reading the response: %v", err)
		}
	}
	return c
}

// inBackground returns once the call has ended or is blocked.
func (r *loadRig) inBackground(ctx context.Context, url string) <-chan loadCall {
	done := make(chan loadCall, 1)
	go func() { done <- r.call(ctx, http.MethodGet, url, nil) }()
	synctest.Wait()
	return done
}

// hold makes a call and leaves its body open, until the test ends at the latest.
func (r *loadRig) hold(url string) io.ReadCloser {
	r.t.Helper()
	resp, err := (&http.Client{Transport: r}).Get(url)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { resp.Body.Close() })
	return resp.Body
}

func (r *loadRig) want(c loadCall, outcome policy.Outcome, attempts int, took time.Duration) {
	r.t.Helper()
	if c.Outcome != outcome || c.Attempts != attempts || c.took != took {
		r.t.Errorf("got %v after %d attempts and %v (%v), want %v after %d and %v", c.Outcome, c.Attempts, c.took, c.err, outcome, attempts, took)
	}
}

func (r *loadRig) wantSlots(inFlight, queued int) {
	r.t.Helper()
	synctest.Wait()
	for _, s := range r.Snapshot() {
		if s.InFlight != inFlight || s.Queued != queued {
			r.t.Errorf("%s has %d in flight and %d queued, want %d and %d", s.Host, s.InFlight, s.Queued, inFlight, queued)
		}
	}
}

func (r *loadRig) wantArrivals(times ...time.Duration) {
	r.t.Helper()
	var got []time.Duration
	for _, a := range r.arrived() {
		got = append(got, a.at)
	}
	if !slices.Equal(got, times) {
		r.t.Errorf("attempts arrived at %v, want %v", got, times)
	}
}

func (r *loadRig) arrived() (arrivals []loadArrival) {
	synctest.Wait()
	r.locked(func() { arrivals = slices.Clone(r.arrivals) })
	return arrivals
}

// wantEvents returns the events of one kind, and stops the test unless there are n.
func (r *loadRig) wantEvents(kind transport.EventKind, n int) (events []transport.Event) {
	r.t.Helper()
	synctest.Wait()
	r.locked(func() {
		events = slices.DeleteFunc(slices.Clone(r.events), func(e transport.Event) bool { return e.Kind != kind })
	})
	if len(events) != n {
		r.t.Fatalf("want %d %s events, got %+v", n, kind, events)
	}
	return events
}

// wantPanic makes a call that must panic on the caller's goroutine.
func (r *loadRig) wantPanic() {
	r.t.Helper()
	defer func() {
		if recover() == nil {
			r.t.Error("the panic did not reach the caller")
		}
	}()
	r.get(loadURL)
}

// loadUpload is a request body that can be sent only as a stream.
type loadUpload struct {
	io.Reader
	closed chan struct{}
}

func newLoadUpload(text string) *loadUpload {
	return &loadUpload{strings.NewReader(text), make(chan struct{}, 1)}
}

func (u *loadUpload) Close() error {
	select {
	case u.closed <- struct{}{}:
	default:
	}
	return nil
}

func (u *loadUpload) isClosed() bool {
	synctest.Wait()
	return len(u.closed) > 0
}
