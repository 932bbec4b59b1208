package transport

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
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
	marks     marks
	write     sendproof.Write
	below     below
	admitted  bool
	tentative bool // a send further down is expected to take over

	req      http.Request // the copy that leaves
	keySlot  [1]string
	sent     io.ReadCloser   // the body of req
	received io.ReadCloser   // the body of the base's response, once it is marked as adopted
	ctx      context.Context // the context of req
	cancel   context.CancelCauseFunc
	alarm    deadline.Alarm
	link     link

	watch    atomic.Pointer[watch]    // nil until [attempt.witness] is called
	handover atomic.Pointer[handover] // nil until a segment further down continues it
}

// A mark is something that has happened to an attempt, on any goroutine.
type mark uint32

const (
	returned       mark = 1 << iota // the base has returned
	adopted                         // it has a response with a body
	timedBody                       // each read of that body has a timeout
	cutIsOld                        // a cut of that body is no longer news
	wroteAside                      // a layer's own write may have been applied
	declaredAside                   // a layer has made a call in an operation of its own
	sentWithoutKey                  // a layer may have built the attempt's write anew, and sent it without its key
	overruled                       // its result read as "not applied", and another request has made it Unknown
	aborted
)

// marks is a set that only grows.
type marks struct{ bits atomic.Uint32 }

func (s *marks) has(m mark) bool { return mark(s.bits.Load())&m == m }

// add reports whether m was new.
func (s *marks) add(m mark) bool { return !s.has(m) && mark(s.bits.Or(uint32(m)))&m != m }

type attemptKey struct{}

func (a *attempt) Value(key any) any {
	if key == (attemptKey{}) {
		return a
	}
	if sendproof.IsTraceKey(key) && a.isTraced() {
		return a.witness().Trace()
	}
	return a.Context.Value(key)
}

func (a *attempt) isTraced() bool { return !a.x.call.read || !a.tentative }

// Clock implements [deadline.Target].
func (a *attempt) Clock() *deadline.Clock { return &a.x.call.clock }

// reader returns the body that was sent, or nil if that is small and in memory.
func (a *attempt) reader() *replay.Reader {
	reader, _ := a.sent.(*replay.Reader)
	return reader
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
	a.write = sendproof.Describe(x.req, direct, x.call.read)
	if a.isTraced() && httptrace.ContextClientTrace(a.Context) != nil {
		a.Context = a.witness().Join(a.Context)
	}
	ctx, cancel := context.WithCancelCause(a)
	a.ctx, a.cancel = ctx, cancel

	a.req = *x.req.WithContext(ctx)
	a.req.Body, a.sent = body, body
	if !direct {
		a.req.Pattern = copyMark
	}
	if x.key.add {
		a.req.Header = x.withKey(x.req.Header, &a.keySlot)
	}
	a.req.Header = x.withFirstSent(a.req.Header, a.facts.Key)
	if x.closing {
		a.req.Header = x.withClose(a.req.Header)
	}
	if op := x.call.op; a.below == usersLayers && op != nil && op.Declared() { // a layer may change its request in place
		a.req.Header, a.req.URL = a.req.Header.Clone(), new(*a.req.URL)
	}
	if !a.tentative {
		x.kept.Free()
		if !x.call.read {
			a.req.GetBody = a.guardGetBody()
		}
	}
	if reader := a.reader(); reader != nil {
		context.AfterFunc(ctx, func() { _ = reader.Close() })
	}

	a.alarm.Set(a, a.deadline, a.deadline.Left(a.began))
	return &a.req
}

// Abort stops the attempt from another goroutine.
func (a *attempt) Abort(cause error) {
	a.marks.add(aborted)
	a.cancel(cause)
	if a.marks.has(adopted) {
		_ = a.received.Close() // the base may not watch the context
	}
}

// end releases all that the attempt holds. It may run more than once.
func (a *attempt) end() {
	a.alarm.Stop()
	a.settleLink()
	if reader := a.reader(); reader != nil {
		_ = reader.Close()
	}
	if a.cancel != nil {
		a.cancel(nil)
	}
}
