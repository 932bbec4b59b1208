package limitheader_test

import (
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saferetry/saferetry/transport/internal/limitheader"
)

// now is 1767225600 in epoch seconds.
var now = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

const (
	absent  = time.Duration(-1)
	longest = time.Duration(math.MaxInt64)
)

var retryAfters = map[string]time.Duration{
	"":                  absent,
	"Retry-After: 0":    0,
	"Retry-After: 120":  2 * time.Minute,
	"Retry-After: 0.25": 250 * time.Millisecond,
	"Retry-After: -1":   absent,
	"Retry-After: 1e3":  absent,
	"Retry-After: NaN":  absent,
	"Retry-After: .":    absent,
	"Retry-After: soon": absent,

	"Retry-After: 9999999999999":               longest,
	"Retry-After: " + strings.Repeat("9", 400): longest,

	"Retry-After-Ms: 1.5\nRetry-After: 9": 1500 * time.Microsecond,
	"Retry-After-Ms: -5\nRetry-After: 9":  9 * time.Second,

	"Retry-After: Thu, 01 Jan 2026 00:00:30 GMT":    30 * time.Second,
	"Retry-After: Thursday, 01-Jan-26 00:00:30 GMT": 30 * time.Second,
	"Retry-After: Thu Jan  1 00:00:30 2026":         30 * time.Second,
	"Retry-After: Wed, 31 Dec 2025 23:59:59 GMT":    absent,
	"Retry-After: Fri, 31 Dec 9999 23:59:59 GMT":    longest,

	"Retry-After: Thu, 01 Jan 2026 00:00:30 UTC":   30 * time.Second,
	"Retry-After: Thu, 1 Jan 2026 00:00:30 GMT":    30 * time.Second,
	"Retry-After: Thu, 01 Jan 2026 01:00:30 +0100": 30 * time.Second,
	"Retry-After: 2026-01-01T00:00:30Z":            30 * time.Second,
	"Retry-After: Thu, 01 Jan 2026 01:00:30 CET":   absent,
	"X-Amz-Retry-After: 1500":                      1500 * time.Millisecond,

	// The server's clock is an hour ahead of ours, then an hour behind.
	"Retry-After: Thu, 01 Jan 2026 01:00:30 GMT\nDate: Thu, 01 Jan 2026 01:00:00 GMT": 30 * time.Second,
	"Retry-After: Wed, 31 Dec 2025 23:00:30 GMT\nDate: Wed, 31 Dec 2025 23:00:00 GMT": 30 * time.Second,
}

var quotas = map[string]time.Duration{
	"":                             absent,
	`RateLimit: "burst";r=0;t=30`:  30 * time.Second,
	`RateLimit: "burst";r=50;t=30`: absent,
	`RateLimit: "burst";r=0`:       absent,
	`RateLimit: "burst";r=0;t=-3`:  absent,
	`RateLimit: "burst";r=-1;t=3`:  absent,

	`RateLimit: "burst";a=0;w=7`:         7 * time.Second,
	`RateLimit: "burst";a=1;w=7`:         absent,
	`RateLimit: "burst";r=0;t=7,`:        absent,
	`RateLimit: "burst" ;r=0;t=7`:        absent,
	`RateLimit: "burst";r=0;t=7;X=1`:     absent,
	`RateLimit: "burst";r=0;t="7"`:       absent,
	`RateLimit: "burst";r=0;t=7;pk=:a`:   absent,
	`RateLimit: "bürst";r=0;t=7`:         absent,
	`RateLimit: "a";r=0;t=7, "b`:         absent,
	`RateLimit: ("a");r=0;t=7`:           absent,
	`RateLimit: 1;r=0;t=7`:               absent,
	`RateLimit: remaining=0, reset=5, !`: absent,

	`RateLimit: "a";r=0;t=7` + strings.Repeat(", b", 3000): absent,

	`RateLimit: "burst";r=0;t=1, "daily";r=9;t=900`:      time.Second,
	`RateLimit: "burst";r=0, "daily";r=9;t=900`:          absent,
	"RateLimit: a;r=0;t=1\nRateLimit: b; r=0; t=900":     900 * time.Second,
	`RateLimit: "a\",;r=0;t=7,";r=1;t=2`:                 absent,
	`RateLimit: "a,b";r=0;t=2;pk=:YQ==:`:                 2 * time.Second,
	"RateLimit: limit=100, remaining=0, reset=5":         5 * time.Second,
	"RateLimit: limit=100, remaining=1, reset=5":         absent,
	"RateLimit-Remaining: 0\nRateLimit-Reset: 5":         5 * time.Second,
	"RateLimit-Remaining: 0\nRateLimit-Reset: 5\nAge: 3": absent,
	"RateLimit-Reset: 5":                                 absent,

	"RateLimit-Remaining: 0\nRateLimit-Reset: Thu, 01 Jan 2026 00:00:30 GMT": 30 * time.Second,

	"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1767225660":                      time.Minute,
	"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1767225660000":                   time.Minute,
	"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1767225599":                      absent,
	"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 2026-01-01T01:00:09+01:00":       9 * time.Second,
	"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: -5s":                             absent,
	"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 9\nX-RateLimit-Reset-After: 1.5": 1500 * time.Millisecond,
	"X-Rate-Limit-Remaining: 0.0\nX-Rate-Limit-Reset: 7":                           7 * time.Second,

	"X-RateLimit-Remaining-Requests: 0\nX-RateLimit-Reset-Requests: 20ms\nX-RateLimit-Remaining-Tokens: 9\nX-RateLimit-Reset-Tokens: 6m0s": 20 * time.Millisecond,
	"X-RateLimit-Remaining-Requests: 0\nX-RateLimit-Reset-Requests: 20ms\nX-RateLimit-Remaining-Tokens: 0\nX-RateLimit-Reset-Tokens: 6m0s": 6 * time.Minute,
}

func header(text string) http.Header {
	h := http.Header{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(line, ":")
		h.Add(name, strings.TrimSpace(value))
	}
	return h
}

func check(t *testing.T, read func(http.Header, time.Time) (time.Duration, bool), cases map[string]time.Duration) {
	for text, want := range cases {
		if got, ok := read(header(text), now); ok != (want != absent) || got != max(want, 0) {
			t.Errorf("%q: got %v, %v; want %v", text, got, ok, want)
		}
	}
	plain := header("Content-Type: text/plain\nX-RateLimit-Remaining: 7")
	if n := testing.AllocsPerRun(10, func() { read(plain, now) }); n != 0 {
		t.Errorf("%v allocations for a response that names no time", n)
	}
}

func TestRetryAfter(t *testing.T) { check(t, limitheader.RetryAfter, retryAfters) }
func TestExhausted(t *testing.T)  { check(t, limitheader.Exhausted, quotas) }

func TestQuotasKeepTheirNames(t *testing.T) {
	for text, want := range map[string][]limitheader.Quota{
		`RateLimit: "get";r=0;t=2, "all";a=5;w=9`:                                      {{Name: "get", Exhausted: true, Reset: 2 * time.Second}, {Name: "all"}},
		"RateLimit: remaining=0, reset=5":                                              {{Name: "", Exhausted: true, Reset: 5 * time.Second}},
		"X-RateLimit-Resource: core\nX-RateLimit-Remaining: 4":                         {{Name: "core"}},
		"X-RateLimit-Resource: search\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1": {{Name: "search"}, {Name: "search", Exhausted: true, Reset: time.Second}},
		"RateLimit: get;r=0;t=1\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1":       {{Name: "get", Exhausted: true, Reset: time.Second}, {Name: "get", Exhausted: true, Reset: time.Second}},
	} {
		if got := limitheader.Quotas(header(text), now); !slices.Equal(got, want) {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}

func fuzz(f *testing.F, read func(http.Header, time.Time) (time.Duration, bool), seeds map[string]time.Duration) {
	for text := range seeds {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if wait, ok := read(header(text), now); wait < 0 || !ok && wait != 0 {
			t.Errorf("%q: got %v, %v", text, wait, ok)
		}
	})
}

func FuzzRetryAfter(f *testing.F) { fuzz(f, limitheader.RetryAfter, retryAfters) }
func FuzzExhausted(f *testing.F)  { fuzz(f, limitheader.Exhausted, quotas) }
