// Package batch joins calls that overlap in time, so that they share one round
// trip to the database and one commit.
package batch

import (
	"slices"
	"sync"
)

// MaxSize is the most calls in one batch.
const MaxSize = 256

// Group runs one batch at a time. A call never waits for company: a batch is
// whatever arrived while the one before it ran.
type Group[In, Out any] struct {
	// Run returns one result for each input, in the same order.
	Run func([]In) ([]Out, error)

	mu      sync.Mutex
	waiting []*call[In, Out]
	running bool
}

type call[In, Out any] struct {
	in   In
	out  Out
	err  error
	done chan struct{}
}

// Do returns the result for in, or the error of its batch.
func (g *Group[In, Out]) Do(in In) (Out, error) {
	c := &call[In, Out]{in: in, done: make(chan struct{})}
	g.mu.Lock()
	g.waiting = append(g.waiting, c)
	if !g.running {
		g.running = true
		go g.drain()
	}
	g.mu.Unlock()
	<-c.done
	return c.out, c.err
}

func (g *Group[In, Out]) drain() {
	for calls := g.take(); len(calls) > 0; calls = g.take() {
		ins := make([]In, len(calls))
		for i, c := range calls {
			ins[i] = c.in
		}
		outs, err := g.Run(ins)
		for i, c := range calls {
			if c.err = err; err == nil {
				c.out = outs[i]
			}
			close(c.done)
		}
	}
}

func (g *Group[In, Out]) take() []*call[In, Out] {
	g.mu.Lock()
	defer g.mu.Unlock()
	n := min(len(g.waiting), MaxSize)
	calls := slices.Clone(g.waiting[:n])
	g.waiting, g.running = slices.Delete(g.waiting, 0, n), n > 0
	return calls
}
