package transport

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/saferetry/saferetry/policy"
)

// Option adjusts [New]. What is plain data belongs in a [policy.Policy] instead.
type Option func(*config)

type config struct {
	base                      http.RoundTripper
	routes                    []policy.Route
	callLayers, attemptLayers []Layer
	limiters                  map[string]Limiter
	endpoints                 map[string][]policy.Endpoint
	hooks                     *hooks
	hasTokens                 bool
	invalid                   error // what an option was given that is wrong
}

func configure(options []Option) (*config, error) {
	cfg := &config{hooks: &hooks{}, limiters: map[string]Limiter{}}
	for _, option := range options {
		if option == nil {
			return nil, errors.New("an option is nil")
		}
		option(cfg)
	}
	if slices.ContainsFunc(slices.Concat(cfg.callLayers, cfg.attemptLayers), func(l Layer) bool { return l == nil }) {
		return nil, errNilLayer
	}
	if cfg.base == nil {
		cfg.base = newBase()
	}
	return cfg, cmp.Or(cfg.invalid, checkBase(cfg.base))
}

// WithBase sends attempts through base, which must not retry. The default
// honours the proxy environment, speaks HTTP/2 and keeps idle connections for
// many callers. Prefer a bare [*http.Transport], with its wrappers given to
// [WithAttemptLayers]: only then can the chain retire a dead HTTP/2 connection.
//
// A base must not change a write's key or its Host: the chain has checked both
// by then, so a retry could be applied twice.
//
// An error from the base leaves a write Unknown, unless net/http's client trace
// proves that it was not sent, or the base says so with [policy.Mark].
func WithBase(base http.RoundTripper) Option {
	return func(c *config) { c.base = base }
}

// WithRoutes gives some requests a policy of their own.
func WithRoutes(routes ...policy.Route) Option {
	return func(c *config) { c.routes = append(c.routes, routes...) }
}

// WithCallLayers adds layers, outermost first, that see each call once: with its
// key attached, within its total timeout, and around its retries.
func WithCallLayers(layers ...Layer) Option {
	return func(c *config) { c.callLayers = append(c.callLayers, layers...) }
}

// WithAttemptLayers adds layers, outermost first, that see each attempt, within
// its timeout and just above the base. Signing and tracing go here.
func WithAttemptLayers(layers ...Layer) Option {
	return func(c *config) { c.attemptLayers = append(c.attemptLayers, layers...) }
}

// Limiter is a rate limit kept outside the transport, such as one that a fleet shares.
type Limiter interface {
	// Wait blocks until one attempt may leave. The context carries the call's
	// deadline. An error refuses the attempt.
	Wait(ctx context.Context) error
}

// WithLimiter makes every attempt to the named downstream wait for l, in place
// of its policy's Rate.PerSecond. The name of the default policy is "".
func WithLimiter(downstream string, l Limiter) Option {
	return func(c *config) { c.limiters[downstream] = l }
}

// WithCheckRetry takes a go-retryablehttp CheckRetry function. It may veto a
// retry, or ask for one that is safe, but it never changes an outcome or repeats
// a write unsafely. It reads the body as a classifier does. Its error is not used.
func WithCheckRetry(check func(ctx context.Context, resp *http.Response, err error) (bool, error)) Option {
	return func(c *config) { c.hooks.checkRetry = check }
}

// WithBackoff takes a go-retryablehttp Backoff function, and gives it the bounds
// of the policy's backoff and the number of retries so far. Retry-After is still a floor.
func WithBackoff(backoff func(base, limit time.Duration, retries int, resp *http.Response) time.Duration) Option {
	return func(c *config) { c.hooks.backoff = backoff }
}

// WithObserver adds a function that hears each [Event], with the request's
// context. It runs on the caller's time, perhaps on many goroutines at once.
// [LogTo] makes one that logs.
func WithObserver(observe func(context.Context, Event)) Option {
	return func(c *config) {
		if observe != nil {
			c.hooks.observers.add(observe)
		}
	}
}
