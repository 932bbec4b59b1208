package inbox

import (
	"errors"
	"fmt"
	"log/slog"
	"time"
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
	unstored       []string
	logger         *slog.Logger
}

const (
	// longest keeps sums of durations far from overflow.
	longest = 100 * 365 * 24 * time.Hour
	// largest is below the size of one value in either SQL database.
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
	)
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
// that its key counts as new, so it must outlast the sender's last retry. An SQL
// store may keep a record for up to a lease (see [WithLease]) longer.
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
