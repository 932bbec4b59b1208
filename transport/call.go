package transport

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
	"github.com/saferetry/saferetry/transport/internal/deadline"
	"github.com/saferetry/saferetry/transport/internal/replay"
)

// call is one RoundTrip by the user. It holds by value all that a call with one
// attempt needs, which makes that one allocation.
type call struct {
	method   string
	read     bool
	declared *declarations
	context  *operation.Op // the operation of the request's context, if any
	op       *operation.Op // a write's record: context, bare, or that of the hop before
	before   *receipt      // of the hop that redirected here, if any

	clock deadline.Clock
	sends atomic.Int32 // attempts handed to the base

	// latest is the newest response, until the call has a result to deliver.
	latest atomic.Pointer[http.Response]

	exchange  exchange
	bare      operation.Op
	body      replay.Source
	receipt   receipt
	first     attempt
	firstUsed atomic.Bool
}

func newCall(req *http.Request, around *attempt) *call {
	ctx := req.Context()
	c := &call{method: cmp.Or(req.Method, http.MethodGet), declared: declarationsOf(ctx), context: operation.From(ctx)}
	if around != nil {
		// What the context says was said of the call around this one.
		if c.context == operation.From(around) {
			c.context = nil
		}
		if c.declared == declarationsOf(around) {
			c.declared = &undeclared
		}
	}
	c.read = c.declared.read || classify.IsRead(c.method)
	c.clock.Start()
	return c
}

// enter joins a write to its operation, which may refuse it.
func (c *call) enter(x *exchange) error {
	req := x.req
	if req.Response != nil {
		return c.enterRedirect(req)
	}
	if c.read {
		return nil
	}
	if c.context == nil {
		c.op = &c.bare
		return c.op.Enter(nil)
	}

	write := &operation.Write{Method: c.method, URL: req.Host + " " + req.URL.String(), Label: redact.Label(c.method, req.URL)}
	if req.Host == req.URL.Host {
		write.URL = " " + req.URL.String()
	}
	var unreadable error
	write.Digest, write.Digested, unreadable = c.body.Digest(req.Context(), deadline.After(0, x.timeouts().Total))
	c.op = c.context
	if err := c.op.Enter(write); err != nil || unreadable == nil {
		return err
	}
	return fmt.Errorf("reading the request's body: %w", cmp.Or(interruption(req), redact.Error(unreadable, req.URL)))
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
		into.outcome, into.key, into.attempts = policy.Outcome(s.Outcome), s.Key, int32(s.Attempts)
	case c.followsWrite():
		into.outcome, into.key, into.attempts = c.before.outcome, c.before.key, c.before.attempts
	default:
		into.outcome, into.attempts = r.Outcome, into.sends
	}
}

func ending(r *result) operation.Ending {
	end := operation.Ending{Outcome: operation.Outcome(r.Outcome), Status: r.status(), Cause: r.err, RetryAfter: r.RetryAfter}
	if r.Outcome != policy.Succeeded {
		end.Reason = string(r.Stop)
	}
	return end
}

// release ends the call. After a panic in a user's hook, it also closes the
// response, which would otherwise hold a connection and a slot for ever.
func (c *call) release() {
	c.body.Release()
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
