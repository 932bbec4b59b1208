package transport

import (
	"fmt"

	"github.com/saferetry/saferetry/internal/later"
	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/transport/internal/classify"
)

var errLostContext = fmt.Errorf("%w: an outbox's message has come without its context; "+
	"a wrapper around the chain must derive its contexts from the request's", ErrOperation)

// courier returns the courier of the outbox's try that the call belongs to, or nil.
func (c *call) courier() later.Courier {
	if c.context == nil || c.context.IsLookup() {
		return nil
	}
	return later.CourierOf(c.exchange.req.Context())
}

// enterCourier lets an outbox refuse a call that would be mistaken for its message.
// It returns the call's write if it had to describe that.
func (c *call) enterCourier(x *exchange) (_ *operation.Write, err error) {
	courier := c.courier()
	if courier == nil {
		if x.req.Pattern == later.Mark && !classify.IsRead(c.method) {
			return nil, errLostContext
		}
		return nil, nil
	}
	courier.Enter()
	if classify.IsRead(c.method) {
		return nil, nil
	}
	told := later.Call{Request: x.req, Op: c.context, Read: x.onlyReads(), Settle: x.timeouts().Settle}
	if x.req.Response == nil {
		if told.Write, err = x.describeWrite(); err != nil {
			return nil, err
		}
	}
	return told.Write, courier.Admit(told)
}
