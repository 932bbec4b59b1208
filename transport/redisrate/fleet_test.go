package redisrate_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/saferetry/saferetry/internal/testenv"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/redisrate"
)

const (
	processes  = 4
	fleetLimit = 200
	fleetBurst = 4

	memberVariable = "REDISRATE_TEST_MEMBER" // Redis's address and the downstream's URL
)

func TestMain(m *testing.M) {
	if redisAddress, url, ok := strings.Cut(os.Getenv(memberVariable), " "); ok {
		member(redisAddress, url)
		return
	}
	goleak.VerifyTestMain(m)
}

// member is one process of the fleet. It calls as fast as it may until its
// standard input closes, and prints its log and every call that fails.
func member(redisAddress, url string) {
	shared, err := redisrate.New(redis.NewClient(&redis.Options{Addr: redisAddress}), redisrate.Config{
		Key: "fleet", PerSecond: fleetLimit, Burst: fleetBurst, LocalPerSecond: fleetLimit / processes,
		Timeout: 500 * time.Millisecond, // a loaded machine must not pass for a slow Redis
		Logger:  slog.New(slog.NewTextHandler(os.Stdout, nil)),
	})
	if err != nil {
		panic(err)
	}
	p := policy.Keyed()
	p.Retry.MaxAttempts = 1 // a retry would hide a failure
	client := &http.Client{Transport: transport.MustNew(p, transport.WithLimiter("", shared))}
	for range 16 {
		go func() {
			for {
				if resp, err := client.Post(url, "", nil); err != nil {
					fmt.Println("call failed:", err)
				} else {
					resp.Body.Close()
				}
			}
		}()
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// A fleet is four processes, a Redis of their own, and a downstream that counts.
type fleet struct {
	tb      testing.TB
	address string
	redis   *exec.Cmd

	mu       sync.Mutex
	arrivals [processes]int
	away     [processes]bool
	warnings int
}

func startFleet(tb testing.TB) *fleet {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	f := &fleet{tb: tb, address: free.Addr().String()}
	downstream := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.arrivals[r.URL.Path[1]-'0']++
	}))
	tb.Cleanup(downstream.Close)
	free.Close()
	f.startRedis()
	for i := range processes {
		f.startMember(i, downstream.URL)
	}
	f.awaitCalls(5)
	return f
}

func (f *fleet) startRedis() {
	_, port, _ := net.SplitHostPort(f.address)
	server := exec.CommandContext(f.tb.Context(), testenv.Program(f.tb, "redis-server"),
		"--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", f.tb.TempDir())
	if err := server.Start(); err != nil {
		f.tb.Fatal(err)
	}
	f.tb.Cleanup(func() { _ = server.Wait() })
	f.redis = server
	f.await("Redis to listen", func() bool {
		conn, err := net.Dial("tcp", f.address)
		return err == nil && conn.Close() == nil
	})
}

func (f *fleet) startMember(i int, url string) {
	cmd := exec.CommandContext(f.tb.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%s %s/%d", memberVariable, f.address, url, i))
	_, _ = cmd.StdinPipe() // closes if this process dies, which ends the member
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		f.tb.Fatal(err)
	}
	var reader sync.WaitGroup
	reader.Go(func() {
		for lines := bufio.NewScanner(out); lines.Scan(); {
			f.note(i, lines.Text())
		}
	})
	f.tb.Cleanup(func() {
		reader.Wait()
		_ = cmd.Wait()
	})
}

func (f *fleet) note(i int, line string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case strings.Contains(line, "Redis is away"):
		f.away[i] = true
		f.warnings++
	case strings.Contains(line, "Redis is back"):
		f.away[i] = false
	default:
		f.tb.Errorf("process %d: %s", i, line)
	}
}

func (f *fleet) await(what string, done func() bool) {
	ctx, cancel := context.WithTimeout(f.tb.Context(), 30*time.Second)
	defer cancel()
	for tick := time.Tick(5 * time.Millisecond); ; <-tick {
		f.mu.Lock()
		ok := done()
		f.mu.Unlock()
		if ok {
			return
		}
		if ctx.Err() != nil {
			f.tb.Fatal("gave up waiting for", what)
		}
	}
}

func (f *fleet) awaitAway(away bool) {
	f.await("every process to notice", func() bool { return f.away == [processes]bool{away, away, away, away} })
}

// awaitCalls waits until each process has made n more calls.
func (f *fleet) awaitCalls(n int) {
	before := f.counts()
	f.await("every process to be served", func() bool {
		for i, count := range f.arrivals {
			if count-before[i] < n {
				return false
			}
		}
		return true
	})
}

func (f *fleet) counts() [processes]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.arrivals
}

// measure returns the fleet's rate, as a percentage of the limit, through a
// change and then n more calls by each process.
func (f *fleet) measure(n int, change func()) float64 {
	before, start := f.counts(), time.Now()
	change()
	f.awaitCalls(n)
	total := 0
	for i, count := range f.counts() {
		total += count - before[i]
	}
	return 100 * float64(total) / time.Since(start).Seconds() / fleetLimit
}

// outage measures the fleet with Redis, through its death, and through its
// return. The warnings are those given while Redis was well.
func outage(tb testing.TB, calls int) (percent map[string]float64, warnings int) {
	f := startFleet(tb)
	percent = map[string]float64{"shared": f.measure(calls, func() {})}
	f.mu.Lock()
	warnings = f.warnings
	f.mu.Unlock()
	percent["killed"] = f.measure(calls, func() {
		if err := f.redis.Process.Kill(); err != nil {
			tb.Fatal(err)
		}
		f.awaitAway(true)
	})
	percent["back"] = f.measure(calls, func() {
		f.startRedis()
		f.awaitAway(false)
	})
	return percent, warnings
}

// A loaded machine can lower the rate, or bunch calls that were already let
// through, so the test leaves the close figures to the benchmark. Processes
// that each took the whole limit would reach 400%.
func TestKillingRedisFailsNoCall(t *testing.T) {
	percent, _ := outage(t, 25)
	for phase, got := range percent {
		if got > 150 {
			t.Errorf("%s: the fleet sent %.0f%% of its limit", phase, got)
		}
	}
}

func BenchmarkFleet(b *testing.B) {
	percent, warnings := outage(b, 500)
	if warnings > 0 {
		b.Error("a process fell back while Redis was well, so the shared limit was not measured")
	}
	for phase, got := range percent {
		b.ReportMetric(got, "%limit-"+phase)
		if got < 95 || got > 105 {
			b.Errorf("%s: the fleet sent %.1f%% of its limit, want within 5%%", phase, got)
		}
	}
	b.ReportMetric(0, "ns/op")
}
