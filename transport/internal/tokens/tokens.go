// Package tokens keeps the access token of one downstream.
package tokens

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"
)

// Token is an access token.
type Token struct {
	Header http.Header // what a request must carry
	Valid  func() bool
}

// Cache fetches a token when one is needed, once for all the callers that wait.
type Cache struct {
	Fetch func(context.Context) (*Token, error)

	mu       sync.Mutex
	current  *Token
	fetching *fetch // nil while none is running
}

type fetch struct {
	done  chan struct{}
	token *Token
	err   error
}

type fetchKey struct{}

// IsFetching reports whether ctx belongs to a fetch by this cache. A request made
// with it must not wait for the token that it is fetching.
func (c *Cache) IsFetching(ctx context.Context) bool { return ctx.Value(fetchKey{}) == c }

// Current returns the token if there is a valid one, and otherwise nil.
func (c *Cache) Current() *Token {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.valid()
}

func (c *Cache) valid() *Token {
	if c.current == nil || !c.current.Valid() {
		return nil
	}
	return c.current
}

// Reject forgets a token that the downstream has refused. A newer one is kept, so
// many refusals of one token cause one fetch.
func (c *Cache) Reject(t *Token) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == t {
		c.current = nil
	}
}

// Await returns a token, or an error when the fetch fails or ctx ends.
//
// The fetch has a context of its own, which ends after limit. It serves other
// callers too, and it must not join the operation that ctx may hold.
func (c *Cache) Await(ctx context.Context, limit time.Duration) (*Token, error) {
	token, f := c.join(limit)
	if token != nil {
		return token, nil
	}
	select {
	case <-f.done:
		return f.token, f.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *Cache) join(limit time.Duration) (*Token, *fetch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	token := c.valid()
	if token == nil && c.fetching == nil {
		c.fetching = &fetch{done: make(chan struct{})}
		go c.run(c.fetching, limit)
	}
	return token, c.fetching
}

func (c *Cache) run(f *fetch, limit time.Duration) {
	ctx, cancel := context.WithTimeout(context.WithValue(context.Background(), fetchKey{}, c), limit)
	defer cancel()
	context.AfterFunc(ctx, func() { c.finish(f, nil, ctx.Err()) }) // Fetch may not heed its context
	defer func() {
		if cause := recover(); cause != nil { // no caller could recover it on this goroutine
			c.finish(f, nil, fmt.Errorf("the function that fetches it panicked: %v", cause))
		}
	}()
	token, err := c.Fetch(ctx)
	c.finish(f, token, err)
}

// finish ends a fetch, unless it has ended already.
func (c *Cache) finish(f *fetch, token *Token, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fetching == f {
		f.token, f.err = token, err
		c.current, c.fetching = token, nil
		close(f.done)
	}
}
