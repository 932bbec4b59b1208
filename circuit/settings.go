package circuit

import (
	"cmp"
	"context"
	"time"

	"github.com/saferetry/saferetry/internal/field"
	"github.com/saferetry/saferetry/internal/hostmap"
	"github.com/saferetry/saferetry/internal/trip"
)

// Settings say when a breaker opens. A zero field means its default.
type Settings struct {
	// Failures in a row open a breaker. The default is 20.
	Failures int
	// SlowFailures among those in a row are enough, as each has cost the
	// downstream work. A slow one took at least 1s, and at least FailingFor.
	// The default is 4, or Failures if that is set.
	SlowFailures int
	// FailingFor is the least time that the failures must span, so that a blip
	// does not become an outage. The default is 1s; 1ns turns it off.
	FailingFor time.Duration
	// OpenFor is the time until one probe is let through. The default is 1s.
	OpenFor time.Duration

	// Ratio, if set, also opens a breaker when that share of at least
	// MinAttempts (default 50) fail within Window (default 30s).
	Ratio       float64
	MinAttempts int
	Window      time.Duration

	// OnChange, if set, hears of each change of state. It runs under no lock,
	// with the context of a call to that host.
	OnChange func(ctx context.Context, host string, from, to State)

	// MaxHosts bounds the breakers that are open or have counted failures. The
	// default is 100,000. Past it, some are forgotten, closed ones first.
	MaxHosts int
	// OnForget, if set, hears how many were forgotten. It runs under no lock.
	OnForget func(breakers int)
}

type settings struct {
	rule     trip.Rule
	onChange func(ctx context.Context, host string, from, to State)
}

func (s Settings) compile() (*settings, error) {
	rule := trip.Rule{
		Failures: s.Failures, SlowFailures: s.SlowFailures, FailingFor: s.FailingFor, OpenFor: s.OpenFor,
		Ratio: s.Ratio, MinAttempts: s.MinAttempts, Window: s.Window,
	}
	return &settings{rule: rule.WithDefaults(), onChange: s.OnChange}, cmp.Or(rule.Check(), field.Range("maxHosts", s.MaxHosts, 0, hostmap.HighestLimit))
}

// State is the state of one breaker.
type State string

// The states. A forced breaker stays as it is until it is released.
const (
	Closed       State = "closed"
	Open         State = "open"
	HalfOpen     State = "half-open"
	ForcedClosed State = "forced-closed"
	ForcedOpen   State = "forced-open"
)

// Result is what one piece of work says about its host's health.
type Result uint8

// The results.
const (
	Ignored Result = iota // it says nothing, as when the caller cancelled it
	Success
	Failure
)
