package main

import (
	"context"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"
)

const (
	clients     = 200
	calmDemand  = 280 // calls a second from all clients: 70% of capacity
	surgeDemand = 560
	seconds     = 80
)

// A trouble lasts from one second to another, and its effects are watched for
// until a third.
type trouble struct {
	name              string
	from, to, watched int
}

var (
	surge  = trouble{"surge", 5, 15, 40}
	outage = trouble{"outage", 40, 50, 65}
	// A client that gives up at the first failure does well in the other two.
	// This one, in which a quarter of requests fail, shows what that costs.
	flaky = trouble{"flaky", 65, seconds, seconds}

	troubles = []trouble{surge, outage, flaky}
)

func (t trouble) covers(at time.Duration) bool {
	return t.from <= int(at/time.Second) && int(at/time.Second) < t.to
}

// A layout spreads the clients over processes. The clients of one process share
// its transport, and so its budget and its breaker.
type layout struct {
	name      string
	processes int
}

var layouts = []layout{{"200 clients in one process", 1}, {"200 clients, a process each", clients}}

// storm runs one contender through all the troubles. The seed fixes
// when calls are made, so every contender meets the same demand.
func storm(c contender, l layout, seed uint64) *tally {
	t := &tally{start: time.Now()}
	downstream := &server{tally: t, random: rand.New(rand.NewPCG(seed, clients))}
	processes := make([]http.RoundTripper, l.processes)
	for i := range processes {
		processes[i] = c.transport(downstream, l)
	}
	var calls sync.WaitGroup
	for i := range clients {
		client := &http.Client{Transport: processes[i%len(processes)]}
		random := rand.New(rand.NewPCG(seed, uint64(i)))
		calls.Go(func() {
			// Users keep coming whether or not earlier calls have ended.
			for time.Sleep(pause(random, 0)); t.now() < seconds*time.Second; time.Sleep(pause(random, t.now())) {
				who := newCaller(random, t.now())
				calls.Go(func() { call(client, c, who, t) })
			}
		})
	}
	calls.Wait()
	return t
}

func pause(random *rand.Rand, at time.Duration) time.Duration {
	demand := float64(calmDemand)
	if surge.covers(at) {
		demand = surgeDemand
	}
	return time.Duration(random.ExpFloat64() * clients / demand * float64(time.Second))
}

// A caller is one of ten tenants. A fifth of their calls are critical, and
// tenant 0 makes all the calls that the surge adds.
type caller struct {
	critical bool
	tenant   int
}

func newCaller(random *rand.Rand, at time.Duration) caller {
	c := caller{critical: random.IntN(5) == 0, tenant: random.IntN(10)}
	if surge.covers(at) && random.IntN(surgeDemand) >= calmDemand {
		c.tenant = 0
	}
	return c
}

func call(client *http.Client, c contender, who caller, t *tally) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	if c.declare != nil {
		ctx = c.declare(ctx, who)
	}
	began := t.now()
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://downstream.test/", nil)
	resp, err := client.Do(req)
	if err == nil {
		resp.Body.Close()
	}
	t.finish(who, began, err == nil && resp.StatusCode == http.StatusOK)
}
