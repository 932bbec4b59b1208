package transporttest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync"
)

// An Injector is an [http.RoundTripper] that puts a [Plan]'s faults between any
// client and any test server. A fault that applies the write really sends the
// request, and then loses or replaces the answer; the others send nothing.
//
// Under a plan with a Mix it reads each request's body before sending it, and
// refuses one over 32 MiB.
type Injector struct {
	next  http.RoundTripper
	mixed bool

	mu     sync.Mutex
	dealer *dealer
	played []Fault
}

// NewInjector returns an Injector that sends through next, or through
// [http.DefaultTransport] if next is nil. The error names what is wrong with p.
func NewInjector(next http.RoundTripper, p Plan) (*Injector, error) {
	d, err := newDealer(p)
	if err != nil {
		return nil, err
	}
	if next == nil {
		next = http.DefaultTransport
	}
	return &Injector{next: next, mixed: len(p.Mix) > 0, dealer: d}, nil
}

// Faults returns the fault that each attempt has met so far, oldest first.
func (in *Injector) Faults() []Fault {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.played)
}

// CloseIdleConnections closes those of the RoundTripper below, if it has any.
func (in *Injector) CloseIdleConnections() {
	(&http.Client{Transport: in.next}).CloseIdleConnections()
}

// RoundTrip plays the next fault on req. If the request is sent and fails by
// itself, that error is returned as it is.
func (in *Injector) RoundTrip(req *http.Request) (*http.Response, error) {
	req, fault, err := in.deal(req)
	if err != nil {
		return nil, err
	}
	ctx := req.Context()
	pause(ctx, fault.delay)
	if fault.effect == handled && ctx.Err() == nil {
		return in.send(req, fault)
	}
	if req.Body != nil {
		req.Body.Close()
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return failure(req, fault)
}

// deal returns req's fault, and the request to send in its place.
func (in *Injector) deal(req *http.Request) (*http.Request, Fault, error) {
	var request fingerprint
	if in.mixed {
		body, err := takeBody(req)
		if err != nil {
			return nil, Fault{}, fmt.Errorf("transporttest: %w", err)
		}
		request = fingerprintOf(req.Method, req.URL.RequestURI(), body)
		if req.Body != nil && req.Body != http.NoBody {
			req = req.WithContext(req.Context())
			req.Body = io.NopCloser(bytes.NewReader(body))
		}
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	fault := in.dealer.deal(request)
	in.played = append(in.played, fault)
	return req, fault, nil
}

func (in *Injector) send(req *http.Request, fault Fault) (*http.Response, error) {
	resp, err := in.next.RoundTrip(req)
	if err != nil || fault.answer == genuine {
		return resp, err
	}
	if fault.answer == truncated {
		resp.Body = &cutBody{io.LimitReader(resp.Body, resp.ContentLength/2), resp.Body}
		return resp, nil
	}
	resp.Body.Close()
	return failure(req, fault)
}

// failure is what the client gets in place of the server's answer.
func failure(req *http.Request, fault Fault) (*http.Response, error) {
	ctx := req.Context()
	switch {
	case fault.effect == unsent:
		// A connection asked for and never got is how net/http shows that nothing left.
		if trace := httptrace.ContextClientTrace(ctx); trace != nil && trace.GetConn != nil {
			trace.GetConn(req.URL.Host)
		}
		return nil, fmt.Errorf("injected fault: %w", connectionRefused("tcp"))
	case fault.answer == substituted:
		return fault.substitute().response(req), nil
	case fault.answer == withheld:
		<-ctx.Done()
		return nil, context.Cause(ctx)
	}
	return nil, fmt.Errorf("injected fault: connection dropped: %w", io.EOF)
}

// A cutBody ends in the error of a connection that broke.
type cutBody struct {
	part io.Reader
	io.Closer
}

func (b *cutBody) Read(p []byte) (int, error) {
	n, err := b.part.Read(p)
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// takeBody reads and closes req's body.
func takeBody(req *http.Request) ([]byte, error) {
	if req.Body == nil {
		return nil, nil
	}
	defer req.Body.Close()
	body, err := io.ReadAll(io.LimitReader(req.Body, maxBody+1))
	if err != nil {
		return nil, fmt.Errorf("reading the request's body: %w", err)
	}
	if len(body) > maxBody {
		return nil, errors.New("the request's body is over 32 MiB")
	}
	return body, nil
}
