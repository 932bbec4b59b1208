package transport

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/transport/internal/classify"
	"github.com/saferetry/saferetry/transport/internal/deadline"
	"github.com/saferetry/saferetry/transport/internal/replay"
	"github.com/saferetry/saferetry/transport/internal/sendproof"
)

// attempt is one send. It is also the context that segments further down find it in.
type attempt struct {
	context.Context
	x        *exchange
	began    time.Duration
	deadline deadline.Deadline
	result   result

	facts     classify.Attempt
	number    int32
	below     below
	admitted  bool
	tentative bool // a send further down is expected to take over

	req     http.Request // the copy that leaves
	keySlot [1]string
	sent    io.ReadCloser   // the body of req
	reader  *replay.Reader  // the same body, or nil if it is small and in memory
	ctx     context.Context // the context of req
	cancel  context.CancelCauseFunc
	alarm   deadline.Alarm
	witness sendproof.Witness
	body    responseBody
	link    link

	handover atomic.Pointer[handover] // nil until a segment further down continues it
}

type attemptKey struct{}

func (a *attempt) Value(key any) any {
	if key == (attemptKey{}) {
		return a
	}
	if trace, ok := a.witness.Value(key); ok {
		return trace
	}
	return a.Context.Value(key)
}

// AttemptNumber returns the number of the attempt that ctx belongs to, for a
// layer given to [WithAttemptLayers]. It counts from 1, across retries, hedges
// and redirects, and is 0 outside an attempt.
func AttemptNumber(ctx context.Context) int {
	if a, ok := ctx.Value(attemptKey{}).(*attempt); ok {
		return int(a.number)
	}
	return 0
}

// start arms the attempt, and returns its request.
func (a *attempt) start(body io.ReadCloser) *http.Request {
	x, direct := a.x, a.below == netHTTP
	a.Context = x.req.Context()
	if !x.call.read || !a.tentative {
		write := sendproof.Describe(x.req, direct, x.call.read)
		if traced := a.witness.Watch(a.Context, a, write); traced != nil {
			a.Context = traced
		}
	}
	ctx, cancel := context.WithCancelCause(a)
	a.ctx, a.cancel = ctx, cancel

	a.req = *x.req.WithContext(ctx)
	a.req.Body, a.sent = body, body
	if !direct {
		a.req.Pattern = copyMark
	}
	if x.key.add {
		a.req.Header = x.key.addTo(x.req.Header, &a.keySlot)
	}
	a.req.Header = x.withFirstSent(a.req.Header, a.facts.Key)
	if x.closing {
		a.req.Header = x.withClose(a.req.Header)
	}
	if !a.tentative {
		x.kept.Free()
		if !x.call.read {
			a.req.GetBody = a.guardGetBody()
		}
	}
	if reader, ok := body.(*replay.Reader); ok {
		a.reader = reader
		context.AfterFunc(ctx, func() { _ = reader.Close() })
	}

	a.alarm.Init(&x.call.clock, a)
	a.alarm.Set(a.deadline, a.deadline.Left(a.began))
	return &a.req
}

// Abort stops the attempt from another goroutine.
func (a *attempt) Abort(cause error) {
	a.body.aborted.Store(true)
	a.cancel(cause)
	a.body.abort()
}

// end releases all that the attempt holds. It may run more than once.
func (a *attempt) end() {
	a.alarm.Stop()
	a.link.settle()
	if a.reader != nil {
		_ = a.reader.Close()
	}
	if a.cancel != nil {
		a.cancel(nil)
	}
}
