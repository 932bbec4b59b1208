package inbox_test

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
)

func award(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Location", "/awards/1")
	w.WriteHeader(http.StatusCreated)
	_, _ = io.WriteString(w, `{"id":1,"account":"account-1","points":10,"balance":120}`)
}

// discard is a response writer that costs next to nothing.
type discard http.Header

func (d discard) Header() http.Header       { return http.Header(d) }
func (discard) WriteHeader(int)             {}
func (discard) Write(p []byte) (int, error) { return len(p), nil }

// sender returns a function that sends h a small JSON request with the nth key.
func sender(tb testing.TB, h http.Handler) func(n int) {
	const body = `{"account":"account-1","order":"order-9","points":10}`
	r := post("", body)
	return func(n int) {
		r.Header["Idempotency-Key"][0] = "5b0c1d2e-8f3a-4b6c-9d7e-" + strconv.Itoa(1e11+n)
		r.Body = io.NopCloser(strings.NewReader(body))
		w := discard{}
		if h.ServeHTTP(w, r); w["Location"] == nil {
			tb.Fatal("the request was refused")
		}
	}
}

func roomy(tb testing.TB, options ...inbox.Option) http.Handler {
	return wrapOn(tb, inbox.NewMemoryStore(inbox.WithMemoryLimit(1<<40)), award, options...)
}

func TestMemoryInboxAllocatesLittle(t *testing.T) {
	allocations := func(h http.Handler, step int) float64 {
		send, n := sender(t, h), 0
		return testing.AllocsPerRun(500, func() { send(n); n += step })
	}
	bare := allocations(http.HandlerFunc(award), 1)
	if first, replay := allocations(roomy(t), 1)-bare, allocations(roomy(t), 0)-bare; first > 22 || replay > 8 {
		t.Errorf("the inbox adds %v allocations to a first request and %v to a replay, want at most 22 and 8", first, replay)
	}
}

// The inbox's cost is the difference from "bare".
func BenchmarkMemory(b *testing.B) {
	run := func(name string, h func(*testing.B) http.Handler, step int) {
		b.Run(name, func(b *testing.B) {
			send := sender(b, h(b))
			b.ReportAllocs()
			for n := 0; b.Loop(); n += step {
				send(n)
			}
		})
	}
	run("bare", func(*testing.B) http.Handler { return http.HandlerFunc(award) }, 1)
	run("first", func(b *testing.B) http.Handler { return roomy(b) }, 1)
	run("replay", func(b *testing.B) http.Handler { return roomy(b) }, 0)
	run("first with canonical JSON", func(b *testing.B) http.Handler { return roomy(b, inbox.WithCanonicalJSON()) }, 1)
}

// Each size has the heap to itself, and so pays for its own garbage collection.
// Run it with -benchtime 100000x, or the store outgrows its name.
func BenchmarkMemoryGrowth(b *testing.B) {
	for _, size := range []int{100_000, 1_000_000} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			send := sender(b, roomy(b))
			for n := range size {
				send(n)
			}
			for n := size; b.Loop(); n++ {
				send(n)
			}
		})
	}
}
