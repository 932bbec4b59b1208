// Package limitheader reads the headers in which a server says when to come
// back. A malformed value reads as absent, and a huge one saturates; capping
// it is left to the caller. Nothing allocates when the headers are absent.
package limitheader

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// RetryAfter returns the wait that a response asks for. A header in milliseconds
// comes first, and then Retry-After as seconds or as a date. It reports false
// for a date in the past, a negative value and anything malformed.
func RetryAfter(h http.Header, now time.Time) (time.Duration, bool) {
	for _, name := range inMilliseconds {
		if ms, ok := number(first(h, name)); ok {
			return scale(ms, time.Millisecond), true
		}
	}
	value := first(h, "Retry-After")
	if value == "" {
		return 0, false
	}
	if seconds, ok := number(value); ok {
		return scale(seconds, time.Second), true
	}
	date, ok := parseDate(value)
	if !ok {
		return 0, false
	}
	return until(date, h, now)
}

// inMilliseconds lists the headers of OpenAI and Anthropic, Azure, AWS and gRPC.
var inMilliseconds = []string{"Retry-After-Ms", "X-Ms-Retry-After-Ms", "X-Amz-Retry-After", "Grpc-Retry-Pushback-Ms"}

// otherDates are the layouts that servers write in place of an HTTP date. A zone
// such as CET is not among them, since its name does not give its offset.
var otherDates = []string{"Mon, 2 Jan 2006 15:04:05 UTC", "Mon, 2 Jan 2006 15:04:05 GMT", "Mon, 2 Jan 2006 15:04:05 -0700", time.RFC3339}

func parseDate(value string) (time.Time, bool) {
	if value == "" {
		return time.Time{}, false
	}
	date, err := http.ParseTime(value)
	for i := 0; err != nil && i < len(otherDates); i++ {
		date, err = time.Parse(otherDates[i], value)
	}
	return date, err == nil
}

// first takes a name in canonical form, which spares Header.Get's scan of it.
func first(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return strings.TrimSpace(values[0])
	}
	return ""
}

// number reads digits with an optional fraction. ParseFloat alone would also
// take signs, exponents, hexadecimal, NaN and Inf.
func number(s string) (float64, bool) {
	whole, fraction, _ := strings.Cut(s, ".")
	if len(whole)+len(fraction) == 0 || !digits(whole) || !digits(fraction) {
		return 0, false
	}
	n, _ := strconv.ParseFloat(s, 64) // out of range gives +Inf, which scale saturates
	return n, true
}

func digits(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r < '0' || r > '9' })
}

func scale(n float64, unit time.Duration) time.Duration {
	nanoseconds := math.Round(n * float64(unit))
	if nanoseconds >= math.MaxInt64 {
		return math.MaxInt64
	}
	return time.Duration(nanoseconds)
}

// tolerableSkew covers the Date header's whole seconds and the time in transit.
const tolerableSkew = 2 * time.Second

// until measures the wait for an instant on the server's clock. Where the Date
// header shows that ours disagrees, the server's is the one that counts.
func until(instant time.Time, h http.Header, now time.Time) (time.Duration, bool) {
	if date, ok := parseDate(first(h, "Date")); ok && !cached(h) && now.Sub(date).Abs() > tolerableSkew {
		now = date
	}
	if instant.Before(now) {
		return 0, false
	}
	return instant.Sub(now), true
}

func cached(h http.Header) bool {
	age, _ := number(first(h, "Age"))
	return age > 0
}
