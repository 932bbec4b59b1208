package limitheader

import (
	"iter"
	"net/http"
	"strings"
	"time"
)

// pairs lists the quotas that are spread over two headers. Of a pair's reset
// headers, the first that is valid counts.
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

// Exhausted returns how long it is until every quota that the headers show at
// zero is reset. It reports false if none is at zero with a valid reset, and
// for a response from a cache, whose figures are stale.
func Exhausted(h http.Header, now time.Time) (time.Duration, bool) {
	var longest time.Duration
	found := false
	note := func(wait time.Duration, ok bool) bool {
		if ok {
			longest, found = max(longest, wait), true
		}
		return ok
	}
	for _, line := range h["Ratelimit"] {
		note(spent(line, "remaining", "reset"))
		for item := range split(line, ',') {
			note(spent(item, "r", "t"))
		}
	}
	for _, pair := range pairs {
		if !zero(first(h, pair.remaining)) {
			continue
		}
		for _, name := range pair.resets {
			if note(reset(first(h, name), h, now)) {
				break
			}
		}
	}
	if !found || cached(h) {
		return 0, false
	}
	return longest, true
}

// spent reads one quota of the RateLimit header, in either of its forms:
// `"burst";r=0;t=30` or `limit=100, remaining=0, reset=30`.
func spent(quota, remainingKey, resetKey string) (time.Duration, bool) {
	var remaining, after string
	for member := range split(quota, ',') {
		for field := range split(member, ';') {
			switch key, value, _ := strings.Cut(strings.TrimSpace(field), "="); key {
			case remainingKey:
				remaining = value
			case resetKey:
				after = value
			}
		}
	}
	if !zero(remaining) {
		return 0, false
	}
	seconds, ok := number(after)
	return scale(seconds, time.Second), ok
}

// split cuts s at each separator that is outside a quoted string.
func split(s string, separator byte) iter.Seq[string] {
	return func(yield func(string) bool) {
		start, quoted := 0, false
		for i := 0; i < len(s); i++ {
			switch {
			case quoted && s[i] == '\\':
				i++
			case s[i] == '"':
				quoted = !quoted
			case !quoted && s[i] == separator:
				if !yield(s[start:i]) {
					return
				}
				start = i + 1
			}
		}
		yield(s[start:])
	}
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
	instant, err := http.ParseTime(value)
	if err != nil {
		instant, err = time.Parse(time.RFC3339, value)
	}
	if err != nil {
		return 0, false
	}
	return until(instant, h, now)
}
