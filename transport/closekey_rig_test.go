package transport_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// A passage is what the network does with one request to an inbox.
type passage int

const (
	passes      passage = iota
	requestLost         // the connection breaks before the request arrives
	requestHung         // it never arrives, and the client hears nothing
	requestHeld         // it arrives only at inboxRig.deliverHeld, and the client hears nothing
	answerLost
)

// inboxRig is a client of a real inbox, over a network that fails as it is told. It
// must be made in a bubble.
type inboxRig struct {
	t      *testing.T
	rt     *transport.Transport
	client *http.Client
	server http.Handler

	// work does a charge, and returns its status. Only a 2xx is put in the ledger.
	work func(http.ResponseWriter) int
	// network decides the passage of request n, counting from 0.
	network func(n int, isClose bool) passage

	mu               sync.Mutex
	requests, closes int
	held             []*http.Request
	ledger           map[string]int // by body
}

func behindInbox(t *testing.T, p policy.Policy, script ...passage) *inboxRig {
	r := &inboxRig{t: t, ledger: map[string]int{}, work: func(http.ResponseWriter) int { return http.StatusCreated }}
	r.network = func(n int, _ bool) passage {
		if n < len(script) {
			return script[n]
		}
		return passes
	}
	r.restart()
	r.rt = over(r, p)
	r.client = &http.Client{Transport: r.rt}
	return r
}

// restart gives the server a new, empty store.
func (r *inboxRig) restart() {
	box, err := inbox.New(inbox.NewMemoryStore(), func(req *http.Request) string { return "user " + req.Header.Get("Authorization") })
	if err != nil {
		r.t.Fatal(err)
	}
	r.server = box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		status := r.work(w)
		if status/100 == 2 {
			r.mu.Lock()
			r.ledger[string(body)]++
			r.mu.Unlock()
		}
		w.WriteHeader(status)
		_, _ = w.Write(body)
	}))
}

// forgetProtocol makes the server one that knows nothing of closes or their markers.
func (r *inboxRig) forgetProtocol() {
	server := r.server
	r.server = http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		req.Header.Del("Idempotent-Close")
		answer := httptest.NewRecorder()
		server.ServeHTTP(answer, req)
		for name, values := range answer.Header() {
			if name != "Idempotent-Record" {
				w.Header()[name] = values
			}
		}
		w.WriteHeader(answer.Code)
	})
}

func (r *inboxRig) RoundTrip(req *http.Request) (*http.Response, error) {
	var body []byte
	if req.Body != nil {
		body, _ = io.ReadAll(req.Body)
		_ = req.Body.Close()
	}
	arriving := req.Clone(context.Background())
	arriving.Body = io.NopCloser(bytes.NewReader(body))
	isClose := req.Header.Get("Idempotent-Close") != ""

	r.mu.Lock()
	fate := r.network(r.requests, isClose)
	if r.requests++; isClose {
		r.closes++
	}
	if fate == requestHeld {
		r.held = append(r.held, arriving)
	}
	r.mu.Unlock()

	answer := make(chan *http.Response, 1)
	switch fate {
	case requestLost:
		return nil, io.ErrUnexpectedEOF
	case answerLost:
		_ = r.serve(arriving).Body.Close()
		return nil, io.ErrUnexpectedEOF
	case passes:
		go func() { answer <- r.serve(arriving) }() //nolint:bodyclose // it is in memory
	}
	select {
	case resp := <-answer:
		return resp, nil
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}

func (r *inboxRig) serve(req *http.Request) *http.Response {
	answer := httptest.NewRecorder()
	r.server.ServeHTTP(answer, req)
	return answer.Result()
}

// deliverHeld lets the requests that were held arrive at last.
func (r *inboxRig) deliverHeld() {
	for _, req := range r.held {
		_ = r.serve(req).Body.Close()
	}
	r.held = nil
}

func (r *inboxRig) charge(ctx context.Context) ended {
	return exchangeWith(r.client, request(ctx, http.MethodPost, apiURL, "order 9"))
}

// wantAfterAll checks the ledger once every request has arrived, and the closes sent.
func (r *inboxRig) wantAfterAll(charges, closes int) {
	r.t.Helper()
	r.deliverHeld()
	if r.ledger["order 9"] != charges || r.closes != closes {
		r.t.Errorf("%d charges and %d closes, want %d and %d", r.ledger["order 9"], r.closes, charges, closes)
	}
}

func inboxWithAttempts(n int) policy.Policy {
	p := policy.Inbox()
	p.Retry.MaxAttempts = n
	return p
}
