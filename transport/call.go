package transport

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/parts"
	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/internal/rpcstatus"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
	"github.com/saferetry/saferetry/transport/internal/deadline"
	"github.com/saferetry/saferetry/transport/internal/replay"
)

// call is one RoundTrip by the user. It holds by value all that a call with one
// attempt needs, which makes that one allocation. Its size decides much of a
// call's cost, so what only a few calls need goes behind a pointer.
type call struct {
	method   string
	declared *declarations
	top      *segment      // where it began
	context  *operation.Op // the operation of the request's context, if any
	op       *operation.Op // a write's operation: the context's, its own, or that of the hop before
	before   *receipt      // the receipt of the hop that redirected here, if any

	read        bool
	rpc         rpcstatus.Protocol
	sendsStream bool         // it is an RPC whose request is a stream of messages
	onlyCloses  bool         // it closes the key of an operation that has been given up
	closed      atomic.Bool  // a retry layer has tried to close its key
	firstUsed   atomic.Bool  // an attempt has taken the field first
	sends       atomic.Int32 // attempts handed to the base

	clock deadline.Clock

	// latest is the newest response, until the call has a result to deliver.
	latest atomic.Pointer[http.Response]

	exchange exchange
	body     replay.Source
	receipt  receipt
	first    attempt
}

// bareCall is a write whose context has no operation, with one of its own.
type bareCall struct {
	call
	own operation.Op
}

func newCall(req *http.Request, around *attempt) (c *call) {
	ctx, method := req.Context(), cmp.Or(req.Method, http.MethodGet)
	scope, declared := operation.ScopeOf(ctx), declarationsOf(ctx)
	op, onlyCloses := scope.Op(), false
	if around != nil {
		// What the context says was said of the call around this one.
		if op == operation.From(around) {
			op = nil
		}
		declared = declared.without(declarationsOf(around))
	}
	if scope != nil {
		if order, ok := ctx.Value(closeOrderKey{}).(*closeOrder); ok && order.req == req {
			op, onlyCloses = order.op, true
		}
	}

	read := declared.reads(req, scope, "") || classify.IsRead(method)
	if read || op != nil || req.Response != nil {
		c = new(call)
	} else {
		bare := new(bareCall)
		c, bare.op = &bare.call, &bare.own
	}
	c.method, c.declared, c.context, c.read, c.onlyCloses = method, declared, op, read, onlyCloses
	c.rpc = rpcstatus.Of(req)
	c.sendsStream = c.rpc.SendsStream(req)
	c.clock.Start()
	return c
}

// enter joins a write to its operation, which may refuse it.
func (c *call) enter(x *exchange) error {
	req := x.req
	if c.read && c.context != nil && !classify.IsRead(c.method) {
		c.read = c.declared.reads(req, operation.ScopeOf(req.Context()), x.contract().Key.Header)
	}
	write, err := c.enterCourier(x)
	if err != nil {
		c.op = nil // it has not been entered
		return err
	}
	switch {
	case req.Response != nil:
		c.enterRedirect(req)
		return nil
	case x.onlyReads():
		c.read, c.op = true, nil
		return nil
	case c.context == nil:
		c.op.Enter()
		return nil
	}

	var unreadable error
	if write == nil {
		write, unreadable = x.describeWrite()
	}
	if c.op, err = c.context.Bind(req.Context(), write); err != nil {
		return err
	}
	return unreadable
}

// onlyReads reports whether the call's method, its context or its route makes it a read.
func (x *exchange) onlyReads() bool { return x.call.read || x.routeReads && !x.call.declared.keyedSet }

// describeWrite returns the write even if its body cannot be read.
func (x *exchange) describeWrite() (_ *operation.Write, err error) {
	c, req := x.call, x.req
	write := &operation.Write{
		Method: c.method, Host: hostHeader(req), Path: cmp.Or(req.URL.Opaque, req.URL.EscapedPath(), "/"), Query: req.URL.RawQuery,
		Store: x.storeName(), Label: redact.Label(c.method, req.URL),
	}
	if found, invalid := findKey(req.Header, &x.to.policy.Key, ""); invalid == nil { // the key step reports that
		write.Key = found.value
	}
	var also io.Writer
	form := parts.Of(req.Header.Get("Content-Type"))
	if form != nil {
		also = form
	}
	if write.Digest, write.Digested, err = c.body.Digest(req.Context(), deadline.After(0, x.timeouts().Total), also); err != nil {
		err = fmt.Errorf("reading the request's body: %w", cmp.Or(interruption(req), redact.Error(err, req.URL)))
	}
	if write.Content = write.Digest; form != nil && write.Digested {
		write.Content = form.Sum()
	}
	return write, err
}

func (x *exchange) refuseEntry(err error) *result {
	if errors.Is(err, ErrOperation) {
		return x.refuse(policy.Permanent, policy.ReasonOperation, err)
	}
	return x.refuse(policy.Transient, policy.ReasonBody, err)
}

// finish writes the receipt of the call as it stands. summarise tells a write's
// operation how it ended, and returns what the operation makes of that.
func (c *call) finish(x *exchange, r *result, into *receipt, summarise func(operation.Ending) operation.Summary) {
	into.write(x, r)
	switch {
	case c.op != nil:
		s := summarise(ending(r))
		into.standing = standing{
			outcome: policy.Outcome(s.Outcome), replayed: s.Replayed, attempts: int32(s.Attempts),
			key: s.Key, settledBy: s.SettledBy,
		}
	case c.followsWrite():
		into.standing = c.before.standing
	default:
		into.outcome, into.attempts = r.Outcome, int32(c.earlierAttempts())+c.sends.Load()
	}
	into.ofWrite = !c.read || c.followsWrite()
}

func ending(r *result) operation.Ending {
	end := operation.Ending{Outcome: safety.Outcome(r.Outcome), Status: r.status(), Cause: r.explained(r.err), RetryAfter: r.RetryAfter}
	if r.Outcome != policy.Succeeded {
		end.Reason, end.Rejected = string(r.Stop), r.resp != nil && r.status()/100 != 3 && r.looksUnapplied()
	}
	return end
}

// release ends the call. After a panic in a user's hook, it also closes the
// response, which would otherwise hold a connection and a slot for ever.
func (c *call) release() {
	c.body.Release()
	if courier := c.courier(); courier != nil {
		courier.Leave()
	}
	if resp := c.latest.Load(); resp != nil {
		_ = resp.Body.Close()
	}
}

func (c *call) newAttempt() *attempt {
	if c.firstUsed.CompareAndSwap(false, true) {
		return &c.first
	}
	return new(attempt)
}
