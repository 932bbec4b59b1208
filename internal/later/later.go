// Package later is what the chain offers to code that stores a request now and
// sends it later, as the outbox does.
package later

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/internal/operation"
)

// Declared is what a request's context says about a write, as far as that must
// outlive the context.
type Declared struct {
	Tenant string
	Keyed  *bool // nil if the policy decides

	// These are the fields of policy.Timeouts.
	Total, Attempt, BodyIdle, Settle time.Duration
}

// Key is the context key of the transport's declarations, which are a [Source].
type Key struct{}

// Source is the value that a context holds under [Key].
type Source interface {
	// ForWrite returns what holds for a write in an operation of its own.
	ForWrite(*operation.Scope) Declared
}

// DeclaredIn returns what ctx says about a write.
func DeclaredIn(ctx context.Context) Declared {
	if source, ok := ctx.Value(Key{}).(Source); ok {
		return source.ForWrite(operation.ScopeOf(ctx))
	}
	return Declared{}
}

// ProbeMethod is the method of a request that only asks whether a client leads to
// a chain. It is not a valid method, so net/http never sends it.
const ProbeMethod = "saferetry probe"

var errProbed = errors.New("the probe has reached the chain")

type probeKey struct{}

// Probe returns the context for a probe, and a function that reports whether the
// probe has reached a chain with that context.
func Probe(ctx context.Context) (_ context.Context, arrived func() bool) {
	ctx, _ = operation.Begin(operation.Detach(ctx), "")
	reached := new(atomic.Bool)
	return context.WithValue(ctx, probeKey{}, reached), reached.Load
}

// AnswerProbe is the chain's answer to a probe with the given context.
func AnswerProbe(ctx context.Context) error {
	if reached, ok := ctx.Value(probeKey{}).(*atomic.Bool); ok {
		reached.Store(true)
	}
	return errProbed
}
