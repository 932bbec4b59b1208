package later

import (
	"context"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/internal/operation"
)

// Mark is the Pattern of a stored request as it is given to a client. Clients ignore
// that field, and every copy of the request keeps it.
const Mark = "saferetry message"

// Courier follows a stored request through a client. A chain tells it of each call
// that is made with that request's context, other than those of its layers.
type Courier interface {
	// Enter and Leave begin and end every call.
	Enter()
	Leave()
	// Admit comes between them if the call's method can write. Its error refuses the call.
	Admit(Call) error
}

// Call describes a call to a [Courier].
type Call struct {
	Request *http.Request
	Write   *operation.Write // nil for a redirect's next hop
	Op      *operation.Op    // of the request's context
	Read    bool             // it is declared to change nothing
	Settle  time.Duration    // the policy's Timeout.Settle
}

type courierKey struct{}

// WithCourier returns a context whose calls are told to c.
func WithCourier(ctx context.Context, c Courier) context.Context {
	return context.WithValue(ctx, courierKey{}, c)
}

// CourierOf returns the courier of ctx, or nil.
func CourierOf(ctx context.Context) Courier {
	c, _ := ctx.Value(courierKey{}).(Courier)
	return c
}
