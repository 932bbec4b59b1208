package transporttest

import (
	"cmp"
	"context"
	"net/http/httptrace"
	"sync"
	"time"
)

const (
	copies = 8

	// gatePatience is how long a request waits at a gate for the other copies.
	gatePatience = 2 * time.Second
)

// volley sends copies of w as nearly at once as a client can, and reports
// whether at least two of them were under way together.
//
// The copies wait for each other twice: once connected, which lines them up for
// a handler that acts on the headers, and before the body, which holds open the
// race of a handler that checks the key and then reads the payload.
func (p *prober) volley(ctx context.Context, w write) (answers []heard, together bool, err error) {
	answers, errs := make([]heard, copies), make([]error, copies)
	connected, bodyWanted := newGate(), newGate()
	var wg sync.WaitGroup
	for i := range copies {
		wg.Go(func() {
			defer connected.skip(i)
			defer bodyWanted.skip(i)
			traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
				GotConn: func(httptrace.GotConnInfo) { connected.wait(ctx, i) },
			})
			answers[i], errs[i] = p.send(traced, w, func() { bodyWanted.wait(ctx, i) })
		})
	}
	wg.Wait()
	return answers, connected.held() > 1 || bodyWanted.held() > 1, cmp.Or(errs...)
}

// A gate holds the copies of a volley until each has reached it or finished.
type gate struct {
	mu      sync.Mutex
	missing map[int]bool
	waiting int
	open    chan struct{}
}

func newGate() *gate {
	g := &gate{missing: map[int]bool{}, open: make(chan struct{})}
	for i := range copies {
		g.missing[i] = true
	}
	return g
}

func (g *gate) wait(ctx context.Context, i int) {
	g.arrive(i, 1)
	select {
	case <-g.open:
	case <-ctx.Done():
	case <-time.After(gatePatience):
		for other := range copies {
			g.skip(other)
		}
	}
}

func (g *gate) skip(i int) { g.arrive(i, 0) }

func (g *gate) arrive(i, waiting int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.missing[i] {
		return
	}
	delete(g.missing, i)
	g.waiting += waiting
	if len(g.missing) == 0 {
		close(g.open)
	}
}

// held returns how many copies were let through together.
func (g *gate) held() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.waiting
}
