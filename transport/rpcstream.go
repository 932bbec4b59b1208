package transport

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
	"github.com/saferetry/saferetry/transport/internal/rpcbody"
)

// rpcStream is the body of a framed RPC, as the caller reads it.
type rpcStream struct {
	io.ReadCloser
	base, shown *http.Response // as net/http made it, and as the caller has it
	frames      *rpcbody.Body

	mu     sync.Mutex
	judge  func() *result // records the attempt; nil unless its status is awaited
	ending *result        // nil until judge has run
	then   func()         // tells of the call's end
}

func (s *rpcStream) Read(p []byte) (int, error) {
	n, err := s.ReadCloser.Read(p)
	if err == io.EOF {
		s.shown.Trailer = s.base.Trailer
	}
	if _, _, ended := s.frames.Status(); ended {
		s.end()
	}
	return n, err
}

func (s *rpcStream) Close() error {
	s.end()
	return s.ReadCloser.Close()
}

func (s *rpcStream) end() {
	s.mu.Lock()
	var then func()
	if s.judge != nil {
		s.ending, s.judge, then = s.judge(), nil, s.then
	}
	s.mu.Unlock()
	if then != nil {
		then()
	}
}

// stream returns the body of an RPC whose status was still to come when its attempt
// returned, and otherwise nil.
func (r *result) stream() *rpcStream {
	if r.rare == nil {
		return nil
	}
	return r.rare.stream
}

// awaitStatus keeps the attempt in flight, and its call open, until the stream ends.
func (a *attempt) awaitStatus(r *result, under safety.Protection) {
	s, op, late := r.stream(), a.x.call.op, *r
	status, _, _ := s.frames.Status()
	if status.Messages == 0 && r.health == circuit.Success {
		r.health = circuit.Ignored // headers alone do not show that the host is well
	}
	counted := r.health
	if op != nil {
		op.Enter()
	}
	s.judge = func() *result {
		if !a.judgeFrames(&late, s.frames) {
			late.Verdict = classify.Pending(a.facts) // the caller has left
		} else if late.health != counted {
			a.x.tellBreaker(late.health)
		}
		if op != nil {
			a.record(&late, &under, time.Now())
			late.Outcome = policy.Outcome(op.Leave(ending(&late)).Outcome)
		}
		return &late
	}
	context.AfterFunc(a.ctx, s.end)
}

// whenEnded runs then once the stream has ended, which may be now.
func (s *rpcStream) whenEnded(then func()) {
	s.mu.Lock()
	ended := s.ending != nil
	s.then = then
	s.mu.Unlock()
	if ended {
		then()
	}
}

// endedAsFailedRead reports whether the stream has ended in a way that would have made it
// a failed read, had that been known when its attempt returned. A nil stream has not.
func (s *rpcStream) endedAsFailedRead() bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ending == nil {
		return false
	}
	ended := *s.ending
	ended.rare = nil // its status is no longer awaited
	return ended.isFailedRead()
}

// amend corrects a report by the status, if that has come. A nil stream ignores it.
func (s *rpcStream) amend(rep *policy.Report) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if end := s.ending; end != nil {
		rep.Outcome, rep.Reason, rep.RetryAfter, rep.Cause = end.Outcome, end.Stop, end.RetryAfter, end.err
	}
}
