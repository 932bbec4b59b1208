package transport_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a client of one faulty server.
type rig struct {
	t      *testing.T
	api    *transporttest.Server
	rt     *transport.Transport
	client *http.Client
}

// onSockets returns a rig on loopback, whose server honours keys if p says so.
func onSockets(t *testing.T, p policy.Policy, script ...transporttest.Fault) *rig {
	return newRig(t, transporttest.Config{IgnoreKeys: !p.Keyed, Plan: transporttest.Plan{Script: script}}, briefly(p))
}

// inBubble returns a rig for virtual time, whose server honours keys if p says so.
func inBubble(t *testing.T, p policy.Policy, script ...transporttest.Fault) *rig {
	return newRig(t, transporttest.Config{InMemory: true, IgnoreKeys: !p.Keyed, Plan: transporttest.Plan{Script: script}}, p)
}

func newRig(t *testing.T, server transporttest.Config, p policy.Policy, options ...transport.Option) *rig {
	t.Helper()
	api := server.NewServer(t)
	rt := transport.MustNew(p, append(options, transport.WithBase(api.Base()))...)
	t.Cleanup(rt.CloseIdleConnections)
	return &rig{t: t, api: api, rt: rt, client: &http.Client{Transport: rt}}
}

func (r *rig) post(ctx context.Context) ended {
	return exchangeWith(r.client, request(ctx, http.MethodPost, r.api.URL+"/charges", "amount=5"))
}

func (r *rig) wantLedger(arrivals, applied int) {
	r.t.Helper()
	if got := r.api.Arrivals(); len(got) != arrivals || r.api.Applied() != applied {
		r.t.Errorf("ledger: %d arrivals and %d applied, want %d and %d: %v", len(got), r.api.Applied(), arrivals, applied, got)
	}
}

func (r *rig) wantOneKey(key string) {
	r.t.Helper()
	for _, a := range r.api.Arrivals() {
		if a.Key != key || key == "" {
			r.t.Errorf("an arrival has key %q, want %q", a.Key, key)
		}
	}
}

func briefly(p policy.Policy) policy.Policy {
	p.Retry.Backoff = policy.Fixed(time.Millisecond)
	return p
}

func request(ctx context.Context, method, url, body string) *http.Request {
	var reader io.Reader
	if body != "" {
		reader = strings.NewReader(body)
	}
	return requestFrom(ctx, method, url, reader)
}

func requestFrom(ctx context.Context, method, url string, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err)
	}
	return req
}

// ended is a call whose response has been read and closed.
type ended struct {
	policy.Report
	err, readErr error
	body         string
}

func exchangeWith(client *http.Client, req *http.Request) ended {
	resp, err := client.Do(req)
	e := ended{Report: transport.ReportOf(resp, err), err: err}
	if resp != nil {
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		e.body, e.readErr = string(body), err
	}
	return e
}

func callThrough(rt http.RoundTripper, req *http.Request) ended {
	return exchangeWith(&http.Client{Transport: rt}, req)
}

func (e ended) want(t *testing.T, outcome policy.Outcome, attempts int) {
	t.Helper()
	if e.Outcome != outcome || e.Attempts != attempts {
		t.Errorf("%v after %d attempts, want %v after %d: %v", e.Outcome, e.Attempts, outcome, attempts, e.Err())
	}
}

func (e ended) wantReason(t *testing.T, reason policy.Reason) {
	t.Helper()
	if e.Reason != reason {
		t.Errorf("reason is %q, want %q", e.Reason, reason)
	}
}

type baseFunc func(*http.Request) (*http.Response, error)

func (f baseFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// reply returns a response with a body and the given header names and values.
func reply(status int, header ...string) *http.Response {
	resp := &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader("answer"))}
	for i := 0; i < len(header); i += 2 {
		resp.Header.Set(header[i], header[i+1])
	}
	return resp
}

// scripted is a base that gives its replies in turn, and repeats the last.
type scripted struct {
	mu       sync.Mutex
	replies  []*http.Response
	requests []*http.Request
}

func answering(replies ...*http.Response) *scripted { return &scripted{replies: replies} }

func (s *scripted) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		_, _ = io.Copy(io.Discard, req.Body)
		_ = req.Body.Close()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.replies[min(len(s.requests), len(s.replies)-1)]
	s.requests = append(s.requests, req)
	resp := reply(next.StatusCode)
	resp.Header = next.Header.Clone()
	return resp, nil
}

func (s *scripted) sent() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.requests)
}

func over(base http.RoundTripper, p policy.Policy, options ...transport.Option) *transport.Transport {
	return transport.MustNew(p, append(options, transport.WithBase(base))...)
}

// trackedBody is a stream that counts its closes.
type trackedBody struct {
	io.Reader
	closes atomic.Int32
}

func (b *trackedBody) Close() error {
	b.closes.Add(1)
	return nil
}

const apiURL = "http://api.test/charges"
