package transport_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/saferetry/saferetry/policy"
)

// withinMemory runs call, and fails if a run allocates more than limit, on both sides of the socket.
func withinMemory(b *testing.B, limit uint64, call func()) {
	b.ReportAllocs()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for b.Loop() {
		call()
	}
	runtime.ReadMemStats(&after)
	if each := (after.TotalAlloc - before.TotalAlloc) / uint64(b.N); each > limit {
		b.Errorf("a call allocates %d bytes, want at most %d", each, limit)
	}
}

func BenchmarkUpload256MiB(b *testing.B) {
	const size = 256 << 20
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n, _ := io.Copy(io.Discard, r.Body); n != size {
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	defer api.Close()
	rt := over(api.Client().Transport, policy.Keyed())
	upload := func(b *testing.B, body io.Reader) {
		if got := callThrough(rt, requestFrom(b.Context(), "POST", api.URL, body)); got.Outcome != policy.Succeeded {
			b.Fatal(got.Err())
		}
	}

	b.Run("stream", func(b *testing.B) {
		withinMemory(b, 4<<20, func() { upload(b, io.LimitReader(&endless{}, size)) })
	})
	b.Run("file", func(b *testing.B) {
		name := filepath.Join(b.TempDir(), "upload")
		withinMemory(b, 1<<20, func() {
			f, err := os.Create(name)
			if err != nil || f.Truncate(size) != nil {
				b.Fatal("cannot make the file: ", err)
			}
			upload(b, f)
		})
	})
}

func BenchmarkEndlessResponseIsRetried(b *testing.B) {
	p := policy.Unkeyed()
	p.Retry.MaxAttempts, p.Retry.Backoff, p.Retry.Budget.Disabled, p.Breaker.Disabled = 2, policy.Fixed(0), true, true
	rt := over(baseFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusServiceUnavailable, Body: &endless{}}, nil
	}), p)
	withinMemory(b, 512<<10, func() {
		resp, err := rt.RoundTrip(request(b.Context(), "GET", apiURL, ""))
		if err != nil {
			b.Fatal(err)
		}
		_ = resp.Body.Close()
	})
}
