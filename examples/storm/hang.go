package main

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// hang is the trouble of a scene of its own, in which one of five hosts stops answering.
var hang = trouble{"hang", 5, 25, 25}

// A hangTally is the record of one such scene.
type hangTally struct {
	start time.Time

	mu               sync.Mutex
	calls            group // those that began during the hang
	requests, toSick int   // those that reached a host during the hang
}

func (t *hangTally) hanging() bool { return hang.covers(time.Since(t.start)) }

// arrive counts a request, and reports whether it came during the hang.
func (t *hangTally) arrive(sick bool) bool {
	if !t.hanging() {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.requests++
	if sick {
		t.toSick++
	}
	return true
}

// sickShare returns the percentage of requests that went to the sick host.
func (t *hangTally) sickShare() float64 { return 100 * float64(t.toSick) / float64(t.requests) }

// A hangResult is the median scene, by calls served, of one spreader in one layout.
type hangResult struct {
	layout   layout
	spreader string
	median   *hangTally
}

func compareHangs(t *testing.T, runs int) (results []hangResult) {
	for _, l := range layouts {
		for _, s := range spreaders {
			results = append(results, measureHang(t, s, l, runs))
		}
	}
	return results
}

func measureHang(t *testing.T, s spreader, l layout, runs int) hangResult {
	var scenes []*hangTally
	for seed := range uint64(runs) {
		synctest.Test(t, func(*testing.T) { scenes = append(scenes, playHang(s, l, seed)) })
	}
	slices.SortFunc(scenes, func(a, b *hangTally) int { return cmp.Compare(a.calls.served(), b.calls.served()) })
	return hangResult{l, s.name, scenes[runs/2]}
}

// playHang sends keyed writes at the calm rate until the hang ends. The seed
// fixes when calls are made, so every spreader meets the same demand.
func playHang(s spreader, l layout, seed uint64) *hangTally {
	t := &hangTally{start: time.Now()}
	processes := make([]*http.Client, l.processes)
	for i := range processes {
		processes[i] = &http.Client{Transport: s.transport(fiveHosts{t}, l, i)}
	}
	var calls sync.WaitGroup
	random := rand.New(rand.NewPCG(seed, 0))
	for n := 0; time.Since(t.start) < time.Duration(hang.to)*time.Second; n++ {
		client, during := processes[random.IntN(len(processes))], t.hanging()
		calls.Go(func() {
			succeeded := write(client, "order-"+strconv.Itoa(n))
			t.mu.Lock()
			defer t.mu.Unlock()
			t.calls.add(during, succeeded)
		})
		time.Sleep(time.Duration(random.ExpFloat64() / calmDemand * float64(time.Second)))
	}
	calls.Wait()
	return t
}

func write(client *http.Client, key string) (succeeded bool) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	// Only failsafe-go's limiter that is sized by hand reads this priority.
	ctx = declareToFailsafe(ctx, caller{})
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+downstreamHost+"/charges", strings.NewReader("amount=5"))
	req.Header.Set("Idempotency-Key", key)
	resp, err := client.Do(req)
	if err != nil {
		return false
	}
	resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}
