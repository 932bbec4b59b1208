package statuspage

import (
	"time"

	"github.com/saferetry/saferetry/policy"
)

// A series covers five minutes. Trouble is judged by the last of them.
const (
	stepLength  = 5 * time.Second
	steps       = 60
	recentSteps = 12
)

// tally counts what ended within some time.
type tally struct {
	Succeeded uint32 `json:"succeeded"`
	Permanent uint32 `json:"permanent"`
	Transient uint32 `json:"transient"`
	Unknown   uint32 `json:"unknown"`
	Refused   uint32 `json:"refused"` // attempts that were not sent

	MeanSeconds    float32 `json:"meanSeconds"`
	SlowestSeconds float32 `json:"slowestSeconds"`
}

func one(outcome policy.Outcome, took time.Duration) tally {
	t := tally{MeanSeconds: float32(took.Seconds()), SlowestSeconds: float32(took.Seconds())}
	switch outcome {
	case policy.Succeeded:
		t.Succeeded = 1
	case policy.Permanent:
		t.Permanent = 1
	case policy.Transient:
		t.Transient = 1
	default:
		t.Unknown = 1
	}
	return t
}

// Failed leaves out Permanent outcomes, which are mostly a healthy server's 4xx.
func (t tally) Failed() uint32 { return t.Transient + t.Unknown }

// Ended counts all but the refusals.
func (t tally) Ended() uint32 { return t.Succeeded + t.Permanent + t.Failed() }

func (t *tally) add(more tally) {
	if all := t.Ended() + more.Ended(); all > 0 {
		t.MeanSeconds += (more.MeanSeconds - t.MeanSeconds) * float32(more.Ended()) / float32(all)
	}
	t.SlowestSeconds = max(t.SlowestSeconds, more.SlowestSeconds)
	t.Succeeded += more.Succeeded
	t.Permanent += more.Permanent
	t.Transient += more.Transient
	t.Unknown += more.Unknown
	t.Refused += more.Refused
}

// ring holds a value for each of the latest steps. Steps are numbered from 0.
type ring[T any] struct {
	values [steps]T
	newest int64
}

// at returns the value of the current step, for writing.
func (r *ring[T]) at(now int64) *T {
	var zero T
	for step := max(r.newest+1, now-steps+1); step <= now; step++ {
		r.values[step%steps] = zero
	}
	r.newest = max(r.newest, now)
	return &r.values[r.newest%steps]
}

// last yields the values of the n steps that end with the current one, oldest first.
func (r *ring[T]) last(n int, now int64) func(yield func(T) bool) {
	return func(yield func(T) bool) {
		for step := now - int64(n) + 1; step <= now; step++ {
			var value T
			if step >= 0 && step <= r.newest && step > r.newest-steps {
				value = r.values[step%steps]
			}
			if !yield(value) {
				return
			}
		}
	}
}

// series is the recent past of one host, or of one downstream.
type series struct {
	tallies ring[tally]
	reasons map[policy.Reason]*ring[uint32] // why attempts were refused, or calls given up

	// keepUntil is the step until which it is worth its memory. Trouble adds to that.
	keepUntil int64
}

func (s *series) add(now int64, t tally, reason policy.Reason) {
	s.tallies.at(now).add(t)
	s.keepUntil = max(s.keepUntil, keepUntil(now, t))
	if reason == "" {
		return
	}
	if s.reasons[reason] == nil {
		if s.reasons == nil {
			s.reasons = map[policy.Reason]*ring[uint32]{}
		}
		s.reasons[reason] = new(ring[uint32])
	}
	*s.reasons[reason].at(now)++
}

func keepUntil(now int64, t tally) int64 {
	if t.Failed()+t.Refused > 0 {
		return now + steps
	}
	return now
}

// recent is the last minute of a series.
type recent struct {
	tally
	Reasons map[policy.Reason]uint32 `json:"reasons,omitempty"`
}

func (s *series) recent(now int64) (r recent) {
	for t := range s.tallies.last(recentSteps, now) {
		r.add(t)
	}
	for reason, counts := range s.reasons {
		for n := range counts.last(recentSteps, now) {
			if n == 0 {
				continue
			}
			if r.Reasons == nil {
				r.Reasons = map[policy.Reason]uint32{}
			}
			r.Reasons[reason] += n
		}
	}
	return r
}
