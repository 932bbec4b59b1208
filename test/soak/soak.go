package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

const (
	minCalls, maxCalls = 1000, 100_000_000

	workers     = 32
	maxAttempts = 4

	// patience is how long goroutines get to end before they count as leaked.
	patience = 30 * time.Second
)

// A soak is one run.
type soak struct {
	calls int
	seed  uint64

	// chain makes the client under test. Tests break it, to see the soak fail.
	chain func(p policy.Policy, base http.RoundTripper) http.RoundTripper
}

func defaultSoak() soak {
	return soak{calls: 1_000_000, seed: 1, chain: newChain}
}

func newChain(p policy.Policy, base http.RoundTripper) http.RoundTripper {
	return transport.MustNew(p, transport.WithBase(base))
}

// run prints its progress and its totals to w. The error lists all that went wrong.
func (s soak) run(w io.Writer) (totals, error) {
	if s.calls < minCalls || s.calls > maxCalls {
		return totals{}, fmt.Errorf("-calls is %d, want %d to %d", s.calls, minCalls, maxCalls)
	}
	book := newLedger(s.calls)
	var lanes []*lane
	for _, r := range routes {
		l, err := s.openLane(r, book)
		if err != nil {
			return totals{}, err
		}
		defer l.close()
		lanes = append(lanes, l)
	}

	fmt.Fprintf(w, "%d calls, seed %d\n\n", s.calls, s.seed)
	start, idle := time.Now(), runtime.NumGoroutine()
	var first, last levels
	for tenth := range 10 {
		from, to := s.calls/10*tenth, s.calls/10*(tenth+1)
		if tenth == 9 {
			to = s.calls
		}
		callAll(lanes, from, to)
		settle(lanes, idle)
		if last = measure(book.size()); tenth == 0 {
			first = last
		}
		idle = min(idle, last.goroutines) // some may have been about to end when first counted
		fmt.Fprintf(w, "%3d%%  %6s  %v\n", 10*(tenth+1), time.Since(start).Round(time.Second), last)
	}

	t := reconcile(book, lanes, s.seed)
	t.print(w)
	return t, errors.Join(t.err(), last.grownSince(first))
}

func callAll(lanes []*lane, from, to int) {
	var taken atomic.Int64
	next := func() int { return from + int(taken.Add(1)) - 1 }
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for id := next(); id < to; id = next() {
				lanes[id%len(lanes)].call(id)
			}
		})
	}
	wg.Wait()
}

// settle waits until only the idle goroutines are left. By then every request
// that was still on its way has reached the ledger, or never will.
func settle(lanes []*lane, idle int) {
	for deadline := time.Now().Add(patience); runtime.NumGoroutine() > idle && time.Now().Before(deadline); {
		for _, l := range lanes {
			l.base.CloseIdleConnections()
		}
		time.Sleep(2 * time.Millisecond)
	}
}
