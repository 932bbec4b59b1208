package inbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	syntax "github.com/saferetry/saferetry/internal/field"
)

// Option changes a default of [New] or [NewConsumer]. A consumer has no use for
// the options that speak of requests or responses.
type Option func(*settings)

type settings struct {
	retention      time.Duration
	lease          time.Duration
	timeout        time.Duration
	maxRequest     int64
	maxResponse    int64
	optionalKey    bool
	canonicalJSON  bool
	rerunAbandoned bool
	keepUnknown    bool
	unstored       []string
	methods        []string
	keyOf          func(*http.Request, []byte) string
	compared       func(*http.Request, []byte) []byte
	observers      []func(context.Context, Event)
	logger         *slog.Logger
}

const (
	// longest keeps sums of durations far from overflow.
	longest = 100 * 365 * 24 * time.Hour
	// largest is below the size of one value in any of our stores.
	largest = 512 << 20
)

func newSettings(options []Option) (settings, error) {
	s := settings{
		retention:   24 * time.Hour,
		lease:       30 * time.Second,
		timeout:     5 * time.Minute,
		maxRequest:  1 << 20,
		maxResponse: 1 << 20,
	}
	for _, option := range options {
		if option != nil {
			option(&s)
		}
	}
	return s, errors.Join(
		checkDuration("retention", s.retention),
		checkDuration("lease", s.lease),
		checkDuration("timeout", s.timeout),
		checkSize("request limit", s.maxRequest),
		checkSize("response limit", s.maxResponse),
		checkMethods(s.methods),
	)
}

func checkMethods(methods []string) error {
	for _, method := range methods {
		if !syntax.IsToken(method) {
			return fmt.Errorf("inbox: the method is %q, want one such as PUT", method)
		}
	}
	return nil
}

func checkDuration(name string, d time.Duration) error {
	if d < time.Millisecond || d > longest {
		return fmt.Errorf("inbox: the %s is %v, want 1ms to 100 years", name, d)
	}
	return nil
}

func checkSize(name string, n int64) error {
	if n < 1 || n > largest {
		return fmt.Errorf("inbox: the %s is %d bytes, want 1 to %d", name, n, largest)
	}
	return nil
}

// WithRetention sets how long a record is kept; the default is 24 hours. After
// that its key counts as new, even if its outcome is unknown (see [WithKeepUnknown]),
// so it must outlast the sender's last retry. A store may keep a record for up to a
// lease (see [WithLease]) longer.
func WithRetention(d time.Duration) Option {
	return func(s *settings) { s.retention = d }
}

// WithLease sets how long a claim without a shared transaction outlives its
// process before it counts as abandoned; the default is 30 seconds. The lease is
// renewed while the work runs, so it does not limit the work.
func WithLease(d time.Duration) Option {
	return func(s *settings) { s.lease = d }
}

// WithRerunAbandoned runs the work again when its claim was abandoned, in place
// of answering that the outcome is unknown. The work may then run twice, so it
// must be safe to repeat, as a call with a key of its own is. Only a success of
// the second run settles the outcome.
func WithRerunAbandoned() Option {
	return func(s *settings) { s.rerunAbandoned = true }
}

// WithKeepUnknown keeps a key whose outcome is unknown until a person has called
// [SettleClaim], [ReleaseClaim] or [Release]. Without it such a key expires with the
// retention, and a repeat then runs again.
//
// So that [ListUnknown] can say what to look up, the scope, key, method and path of
// each run are stored in the clear until its outcome is known.
func WithKeepUnknown() Option {
	return func(s *settings) { s.keepUnknown = true }
}

// WithMethods has more methods treated as POST is: a request must have a key, and runs
// once. Use it for a PUT or DELETE that is not idempotent, or whose answer must be replayed.
func WithMethods(methods ...string) Option {
	return func(s *settings) {
		for _, method := range methods {
			s.methods = append(s.methods, strings.ToUpper(strings.TrimSpace(method)))
		}
	}
}

// WithKey takes the key from somewhere other than the Idempotency-Key header, such as
// a webhook's id. key returns "" if the request has none. It gets the whole body, which
// it must not change, and the handler can still read that.
func WithKey(key func(r *http.Request, body []byte) string) Option {
	return func(s *settings) { s.keyOf = key }
}

// WithCompared chooses what a repeat must share with the first request, in place of
// its method, path, query and body. If compared returns nil, the key alone decides,
// which suits a webhook whose body may change between deliveries.
//
// After this option is added or removed, repeats of earlier requests get 422.
func WithCompared(compared func(r *http.Request, body []byte) []byte) Option {
	return func(s *settings) { s.compared = compared }
}

// WithLogger sets where a store's failures and unknown outcomes are logged; the
// default is [slog.Default]. An entry names the key, never the scope or a body. One
// about an outcome also has the "claim" that [ReleaseClaim] takes.
func WithLogger(logger *slog.Logger) Option {
	return func(s *settings) { s.logger = logger }
}

// WithTimeout sets when a request's context ends for its handler; the default is
// 5 minutes. An earlier deadline on the request is kept.
func WithTimeout(d time.Duration) Option {
	return func(s *settings) { s.timeout = d }
}

// WithMaxRequestBytes sets the size above which a request's body is refused with
// 413; the default is 1 MiB.
func WithMaxRequestBytes(n int64) Option {
	return func(s *settings) { s.maxRequest = n }
}

// WithMaxResponseBytes sets the size of the largest response body that is stored;
// the default is 1 MiB. The first caller still gets a larger one. A repeat gets
// its status and headers, no body, and "Idempotent-Body-Omitted: true".
func WithMaxResponseBytes(n int64) Option {
	return func(s *settings) { s.maxResponse = n }
}

// WithOptionalKey lets a request without a key run, every time it arrives. Its
// handler still gets a transaction if the store shares one.
func WithOptionalKey() Option {
	return func(s *settings) { s.optionalKey = true }
}

// WithCanonicalJSON takes two JSON request bodies as the same if they differ only
// in the order of members, white space and string escapes. Numbers are compared
// as written, and any other body byte for byte.
func WithCanonicalJSON() Option {
	return func(s *settings) { s.canonicalJSON = true }
}

// WithUnstoredHeaders names response headers that are never stored or replayed,
// beside those whose names show that they carry a credential or belong to one
// exchange.
func WithUnstoredHeaders(names ...string) Option {
	return func(s *settings) { s.unstored = append(s.unstored, names...) }
}
