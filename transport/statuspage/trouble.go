package statuspage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/internal/budget"
)

// level says how bad things are.
type level uint8

const (
	well     level = iota
	strained       // some attempts fail, wait or are refused
	failing        // most do
)

func (l level) String() string               { return [...]string{"ok", "strained", "failing"}[l] }
func (l level) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// noter hears of one trouble. Its sentence is made only for a row that is shown.
type noter func(l level, sentence func() string)

func into(worst *level, sentences *[]string) noter {
	return func(l level, sentence func() string) {
		*worst, *sentences = max(*worst, l), append(*sentences, sentence())
	}
}

func judgeHost(s *transport.HostState, p *policy.Policy, r recent, note noter) {
	if say, l := breakerTrouble(s.Breaker); l > well {
		note(l, func() string { return say })
	}
	if s.RestsFor > 0 {
		note(failing, func() string { return "This endpoint is down. It gets a probe in " + brief(s.RestsFor) + "." })
	}
	if s.TooShort > 0 {
		note(strained, func() string {
			return "Calls that wait " + brief(s.TooShort) + " or less are refused, because they get no answer in time."
		})
	}
	if s.Limit > 0 {
		note(strained, func() string {
			return fmt.Sprintf("The host is overloaded, so the adaptive limit allows %.1f attempts in flight.", s.Limit)
		})
	}
	if s.TenantsFailing > 0 {
		note(strained, func() string { return "The breaker is open for " + count(s.TenantsFailing, "tenant") + "." })
	}
	if s.EndpointOf == "" { // the row of the caller's host speaks for what its endpoints share
		judgeLimits(s, p, note)
	}
	if s.Endpoints > 0 {
		note = atMost(strained, note) // its attempts are those of all its endpoints
	}
	judgeFailures(r, "attempt", note)
	for _, reason := range byCount(r.Reasons) {
		note(strained, func() string {
			return fmt.Sprintf("%s refused in the last minute: %s.", count(r.Reasons[reason], "attempt"), reason)
		})
	}
}

func atMost(most level, note noter) noter {
	return func(l level, sentence func() string) { note(min(l, most), sentence) }
}

func breakerTrouble(state circuit.State) (string, level) {
	switch state {
	case circuit.Open, circuit.HalfOpen:
		return "The breaker is open, so attempts are refused until a probe succeeds.", failing
	case circuit.ForcedOpen:
		return "The breaker was forced open, so attempts are refused until it is released.", failing
	case circuit.ForcedClosed:
		return "The breaker was forced closed, so it will not open until it is released.", strained
	}
	return "", well
}

func judgeLimits(s *transport.HostState, p *policy.Policy, note noter) {
	if s.HeldFor > 0 {
		note(failing, func() string { return "The downstream asked for a pause, of which " + brief(s.HeldFor) + " is left." })
	}
	if !p.Retry.Budget.Disabled && !budget.Covers(s.Budget) {
		note(strained, func() string { return "The retry budget is spent, so failures are not retried." })
	}
	if s.Queued > 0 {
		note(strained, func() string { return "The bulkhead is full, with " + count(s.Queued, "attempt") + " in its queue." })
	}
	if s.RateTokens < 0 {
		note(strained, func() string { return "Attempts are waiting for the rate limit." })
	}
	if s.TenantsLimited > 0 {
		note(strained, func() string { return "A rate limit holds back " + count(s.TenantsLimited, "tenant") + "." })
	}
}

// judgeFailures takes one failure in twenty for strain, and one in two for failing.
func judgeFailures(r recent, what string, note noter) {
	failed, all := uint64(r.Failed()), uint64(r.Ended())
	if failed == 0 || 20*failed < all {
		return
	}
	l := strained
	if 2*failed >= all {
		l = failing
	}
	note(l, func() string { return fmt.Sprintf("%d of %s failed in the last minute.", failed, count(all, what)) })
}

func judgeCalls(r recent, note noter) {
	judgeFailures(r, "call", note)
	if r.Unknown > 0 {
		note(strained, func() string { return count(r.Unknown, "call") + " ended in doubt." })
	}
	for _, reason := range byCount(r.Reasons) {
		note(well, func() string { return fmt.Sprintf("%s given up: %s.", count(r.Reasons[reason], "call"), reason) })
	}
}

func byCount(counts map[policy.Reason]uint32) []policy.Reason {
	if len(counts) == 0 {
		return nil
	}
	return slices.SortedFunc(maps.Keys(counts), func(a, b policy.Reason) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b))
	})
}

func count[N int | uint32 | uint64](n N, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}

// brief rounds a duration to two or three digits.
func brief(d time.Duration) string {
	for _, unit := range []time.Duration{time.Second, 100 * time.Millisecond, time.Millisecond, 100 * time.Microsecond} {
		if d >= 10*unit {
			return d.Round(unit).String()
		}
	}
	return d.Round(time.Microsecond).String()
}
