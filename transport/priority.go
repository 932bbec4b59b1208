package transport

import (
	"context"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/queue"
)

type priorityKey struct{}

// Prioritize sets the priority of the calls made with the returned context.
// Where calls wait for a rate limit or a bulkhead, a higher priority goes first.
// Where the adaptive limit refuses calls, it refuses the lower priorities first.
func Prioritize(ctx context.Context, p policy.Priority) context.Context {
	return context.WithValue(ctx, priorityKey{}, min(max(p, policy.Background), policy.Critical))
}

func (x *exchange) priority() policy.Priority {
	p, _ := x.req.Context().Value(priorityKey{}).(policy.Priority)
	return p
}

// caller says where x belongs in a queue.
func (x *exchange) caller() queue.Caller {
	c := queue.Caller{Tenant: x.tenantHash()}
	switch p := x.priority(); {
	case x.nested():
		c.Rank = queue.Nested
	case p == policy.Critical:
		c.Rank = queue.Critical
	case p == policy.Background:
		c.Rank = queue.Background
	}
	return c
}
