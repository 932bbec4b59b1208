package transporttest

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
)

// maxBody bounds the bodies that this package holds in memory.
const maxBody = 32 << 20

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if _, tooLong := errors.AsType[*http.MaxBytesError](err); tooLong {
		refusal := problem(http.StatusRequestEntityTooLarge, "the body is over 32 MiB")
		refusal.send(w, len(refusal.body))
		return
	} else if err != nil {
		panic(http.ErrAbortHandler)
	}

	a := &Arrival{Method: r.Method, Path: r.URL.RequestURI(), Proto: r.Proto, Header: r.Header.Clone(), Body: string(body)}
	var keyErr error
	a.Key, keyErr = idempotencykey.FromHeader(http.Header{idempotencykey.Header: r.Header.Values(s.config.KeyHeader)})
	request := fingerprintOf(a.Method, a.Path, body)
	s.ledger.arrive(a, request)

	var answer reply
	if a.Fault.effect == handled {
		answer = s.handle(a, request, keyErr)
	}
	s.deliver(r.Context(), w, a, answer)
}

// handle does what a correct downstream would, and returns its answer.
func (s *Server) handle(a *Arrival, request fingerprint, keyErr error) reply {
	claimed := new(record)
	switch {
	case isRead(a.Method):
		pause(s.closing, a.Fault.delay)
		return jsonReply(http.StatusOK, "{}")
	case s.config.IgnoreKeys || errors.Is(keyErr, idempotencykey.ErrMissing):
	case keyErr != nil:
		return problem(http.StatusBadRequest, keyErr.Error())
	default:
		var answer reply
		if claimed, answer = s.ledger.claim(a, request); claimed == nil {
			return answer
		}
	}
	pause(s.closing, a.Fault.delay)
	return s.ledger.apply(a, claimed)
}

// deliver lets the arrival's fault befall its answer.
func (s *Server) deliver(ctx context.Context, w http.ResponseWriter, a *Arrival, answer reply) {
	switch a.Fault.answer {
	case substituted:
		answer = a.Fault.substitute()
		fallthrough
	case genuine:
		s.ledger.answer(a, answer.status)
		answer.send(w, len(answer.body))
		return
	case truncated:
		s.ledger.answer(a, answer.status)
		answer.send(w, len(answer.body)/2)
		_ = http.NewResponseController(w).Flush() // the connection is dropped either way
	case withheld:
		select {
		case <-ctx.Done():
		case <-s.closing.Done():
		}
	case dropped:
	}
	panic(http.ErrAbortHandler)
}

func isRead(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY":
		return true
	}
	return false
}

// pause waits for d, or until ctx ends.
func pause(ctx context.Context, d time.Duration) {
	if d <= 0 {
		return
	}
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
