package limitheader

import (
	"cmp"
	"net/http"
	"time"
)

// Quota is one limit of the server's, as a response shows it.
type Quota struct {
	Name      string        // "" if the server gives it none
	Exhausted bool          // nothing remains, and the time of the reset is known
	Reset     time.Duration // the time until then
}

// pairs lists the quotas that are spread over two headers. Of a pair's reset
// headers, the first that is valid counts.
//
// Anthropic's headers are left out on purpose. Their reset is the time of a full
// refill, and their counts of tokens are rounded, so a zero is not exhaustion.
var pairs = []struct {
	remaining string
	resets    []string
}{
	{"Ratelimit-Remaining", []string{"Ratelimit-Reset"}},
	{"X-Ratelimit-Remaining", []string{"X-Ratelimit-Reset-After", "X-Ratelimit-Reset"}},
	{"X-Rate-Limit-Remaining", []string{"X-Rate-Limit-Reset"}},
	{"X-Ratelimit-Remaining-Requests", []string{"X-Ratelimit-Reset-Requests"}},
	{"X-Ratelimit-Remaining-Tokens", []string{"X-Ratelimit-Reset-Tokens"}},
}

// Quotas returns the quotas that the headers name, and the unnamed ones that are
// exhausted. A response from a cache shows none, because its figures are stale.
func Quotas(h http.Header, now time.Time) []Quota {
	if cached(h) {
		return nil
	}
	quotas := structuredQuotas(h["Ratelimit"])
	resource := first(h, "X-Ratelimit-Resource") // GitHub's name for its one pair
	if resource != "" {
		quotas = append(quotas, Quota{Name: resource})
	}
	for _, pair := range pairs {
		if !zero(first(h, pair.remaining)) {
			continue
		}
		for _, name := range pair.resets {
			if wait, ok := reset(first(h, name), h, now); ok {
				quotas = append(quotas, Quota{Name: cmp.Or(resource, onlyExhausted(quotas)), Exhausted: true, Reset: wait})
				break
			}
		}
	}
	return quotas
}

// onlyExhausted returns the name of the one exhausted quota, or "". A server
// that sends both kinds of header describes that quota again in the older kind.
func onlyExhausted(quotas []Quota) (name string) {
	for _, q := range quotas {
		if q.Exhausted && name != "" && q.Name != name {
			return ""
		} else if q.Exhausted {
			name = q.Name
		}
	}
	return name
}

// Exhausted returns how long it is until every exhausted quota is reset. It
// reports false if the headers show none.
func Exhausted(h http.Header, now time.Time) (longest time.Duration, found bool) {
	for _, q := range Quotas(h, now) {
		if q.Exhausted {
			longest, found = max(longest, q.Reset), true
		}
	}
	return longest, found
}

func zero(s string) bool {
	n, ok := number(s)
	return ok && n == 0
}

// A bare number does not say what it counts, so its size decides: no quota
// lasts the 28 years of the smallest value that is read as an epoch time.
const (
	epochSeconds      = 9e8
	epochMilliseconds = 9e11
)

// reset reads seconds from now, epoch seconds or milliseconds, a duration such
// as 6m0s, an HTTP date or an RFC 3339 time.
func reset(value string, h http.Header, now time.Time) (time.Duration, bool) {
	if n, ok := number(value); ok {
		switch {
		case n >= epochMilliseconds:
			return until(time.Unix(0, 0).Add(scale(n, time.Millisecond)), h, now)
		case n >= epochSeconds:
			return until(time.Unix(0, 0).Add(scale(n, time.Second)), h, now)
		}
		return scale(n, time.Second), true
	}
	if wait, err := time.ParseDuration(value); err == nil {
		return max(wait, 0), wait >= 0
	}
	instant, ok := parseDate(value)
	if !ok {
		return 0, false
	}
	return until(instant, h, now)
}
