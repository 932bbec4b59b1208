package differential_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
)

// A difference shows one row of the manual's table. It is true of the chain under
// its policy, and false of net/http.
type difference struct {
	policy policy.Policy
	serve  func(n int32, w http.ResponseWriter, r *http.Request) // n counts from 1
	holds  func(send func(probe) sight, arrivals func() int32) bool
}

var (
	read  = probe{method: http.MethodGet}
	write = probe{method: http.MethodPost, body: small}
)

func with(change func(*policy.Policy)) policy.Policy {
	p := quick(policy.Unkeyed())
	change(&p)
	return p
}

func always(status int) func(int32, http.ResponseWriter, *http.Request) {
	return func(_ int32, w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
}

func hangUp(int32, http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func half(w http.ResponseWriter) {
	w.Header().Set("Content-Length", "8")
	_, _ = io.WriteString(w, "half")
	_ = http.NewResponseController(w).Flush()
}

func timesOut(send func(probe) sight, _ func() int32) bool {
	return errors.Is(send(read).err, context.DeadlineExceeded)
}

var differences = map[string]difference{
	"A write carries a key": {
		quick(policy.Unkeyed()),
		func(_ int32, w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Idempotency-Key") != "" {
				_, _ = io.WriteString(w, "keyed")
			}
		},
		func(send func(probe) sight, _ func() int32) bool { return strings.Contains(send(write).text, "keyed") },
	},
	"A failure is retried": {
		quick(policy.Unkeyed()), always(http.StatusServiceUnavailable),
		func(send func(probe) sight, arrivals func() int32) bool { send(read); return arrivals() == 4 },
	},
	"A write in doubt is not resent": {
		quick(policy.Unkeyed()),
		func(n int32, w http.ResponseWriter, r *http.Request) {
			if n == 2 {
				hangUp(n, w, r)
			}
		},
		func(send func(probe) sight, arrivals func() int32) bool {
			send(read)
			return send(probe{http.MethodPost, "", small, withHeader("Idempotency-Key", "k")}).err != nil && arrivals() == 2
		},
	},
	"A rejection after doubt is an error": {
		quick(policy.Keyed()),
		func(n int32, w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(map[bool]int{true: http.StatusBadGateway, false: http.StatusUnauthorized}[n == 1])
		},
		func(send func(probe) sight, _ func() int32) bool { return send(write).err != nil },
	},
	"An answer has a time limit": {
		with(func(p *policy.Policy) { p.Timeout.Total = 20 * time.Millisecond }),
		func(int32, http.ResponseWriter, *http.Request) { time.Sleep(300 * time.Millisecond) },
		timesOut,
	},
	"A request that can be retried is cut at 10 s an attempt": {
		with(func(p *policy.Policy) { p.Timeout.Attempt = 20 * time.Millisecond }),
		func(int32, http.ResponseWriter, *http.Request) { time.Sleep(300 * time.Millisecond) },
		timesOut,
	},
	"A body that stalls fails": {
		with(func(p *policy.Policy) { p.Timeout.BodyIdle = 20 * time.Millisecond }),
		func(_ int32, w http.ResponseWriter, _ *http.Request) {
			half(w)
			time.Sleep(300 * time.Millisecond)
			half(w)
		},
		timesOut,
	},
	"A read that is cut goes on": {
		quick(policy.Unkeyed()),
		func(n int32, w http.ResponseWriter, _ *http.Request) {
			if half(w); n > 1 {
				half(w)
			}
		},
		func(send func(probe) sight, _ func() int32) bool { return send(read).err == nil },
	},
	"A failing host is refused": {
		with(func(p *policy.Policy) { p.Breaker.Failures, p.Breaker.FailingFor, p.Breaker.OpenFor = 2, 1, time.Hour }), always(http.StatusInternalServerError),
		func(send func(probe) sight, _ func() int32) bool {
			send(read)
			return errors.Is(send(read).err, circuit.ErrOpen)
		},
	},
	"An error is wrapped": {
		quick(policy.Unkeyed()), hangUp,
		func(send func(probe) sight, _ func() int32) bool {
			outer, _ := errors.AsType[*url.Error](send(write).err)
			return errors.Is(outer, io.EOF) && outer.Err != io.EOF //nolint:errorlint // the very difference
		},
	},
}

func TestEachIntendedDifferenceIsRealAndInTheManual(t *testing.T) {
	page, err := os.ReadFile("../../docs/net-http.md")
	if err != nil {
		t.Fatal(err)
	}
	rows := regexp.MustCompile(`(?m)^\| \*\*(.+?)\.\*\*`).FindAllStringSubmatch(string(page), -1)
	if len(rows) != len(differences) {
		t.Errorf("the manual lists %d differences, and this test %d", len(rows), len(differences))
	}
	for _, row := range rows {
		t.Run(row[1], func(t *testing.T) {
			t.Parallel()
			d, ok := differences[row[1]]
			if !ok {
				t.Fatal("no test shows it")
			}
			holds := func(around chain) bool {
				var arrivals atomic.Int32
				s := newSite(t, false, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					_, _ = io.Copy(io.Discard, r.Body)
					d.serve(arrivals.Add(1), w, r)
				}))
				client, _ := s.client(t, around)
				return d.holds(func(p probe) sight { return see(client, p.request(t.Context(), s.URL)) }, arrivals.Load)
			}
			if ofChain, ofPlain := holds(under(d.policy)), holds(plain); !ofChain || ofPlain {
				t.Errorf("it is %v of the chain and %v of net/http", ofChain, ofPlain)
			}
		})
	}
}
