// Package work is the context of one run under a claimed key.
package work

import (
	"context"
	"sync/atomic"
)

// Context carries what the work shares with the inbox. It hides the transaction of
// any work that it is nested in, whose rollback would undo what this run records.
type Context struct {
	context.Context

	// Tx is the transaction in which the key's record commits, or nil.
	Tx any
	// Keep asks for a commit although the answer is a rejection.
	Keep atomic.Bool
}

type key struct{}

// Name is where a framework whose own context holds values only under strings, as
// gin's does, keeps the *Context.
const Name = "saferetry/inbox/work"

// Value implements [context.Context].
func (c *Context) Value(k any) any {
	if k == (key{}) {
		return c
	}
	return c.Context.Value(k)
}

// From returns the innermost work that ctx belongs to, or nil.
func From(ctx context.Context) *Context {
	c, ok := ctx.Value(key{}).(*Context)
	if !ok {
		c, _ = ctx.Value(Name).(*Context)
	}
	return c
}
