package transport_test

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// clerk is a base that takes a while over each request, and notes when each arrived.
type clerk struct {
	start  time.Time
	answer func(*http.Request) (takes time.Duration, resp *http.Response)

	mu       sync.Mutex
	arrivals []time.Duration
}

func clerkTaking(takes time.Duration) *clerk {
	return &clerk{start: time.Now(), answer: func(*http.Request) (time.Duration, *http.Response) { return takes, reply(200) }}
}

func (c *clerk) RoundTrip(req *http.Request) (*http.Response, error) {
	c.mu.Lock()
	c.arrivals = append(c.arrivals, time.Since(c.start))
	takes, resp := c.answer(req)
	c.mu.Unlock()
	if takes == 0 {
		return resp, nil
	}
	select {
	case <-time.After(takes):
		return resp, nil
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}

// between counts the arrivals from one time up to another.
func (c *clerk) between(from, to time.Duration) (n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, at := range c.arrivals {
		if from <= at && at < to {
			n++
		}
	}
	return n
}

// crowd makes calls at a steady pace, whether or not earlier ones have ended.
type crowd struct {
	method    string
	perSecond float64
	lasts     time.Duration
	context   func(context.Context) (context.Context, context.CancelFunc) // nil for none
}

func deadlineIn(d time.Duration) func(context.Context) (context.Context, context.CancelFunc) {
	return func(ctx context.Context) (context.Context, context.CancelFunc) { return context.WithTimeout(ctx, d) }
}

func cancelledAfter(d time.Duration) func(context.Context) (context.Context, context.CancelFunc) {
	return func(ctx context.Context) (context.Context, context.CancelFunc) {
		ctx, cancel := context.WithCancel(ctx)
		timer := time.AfterFunc(d, cancel)
		return ctx, func() { timer.Stop(); cancel() }
	}
}

type outcomes map[policy.Outcome]int

func (o outcomes) succeededShare() float64 {
	return float64(o[policy.Succeeded]) / float64(o[policy.Succeeded]+o[policy.Transient]+o[policy.Unknown]+o[policy.Permanent])
}

// start returns a function that waits for the last call to end.
func (c crowd) start(ctx context.Context, rt http.RoundTripper) (wait func() outcomes) {
	var mu sync.Mutex
	var calls sync.WaitGroup
	got := outcomes{}
	calls.Go(func() {
		for range int(c.perSecond * c.lasts.Seconds()) {
			calls.Go(func() {
				ctx, cancel := ctx, context.CancelFunc(func() {})
				if c.context != nil {
					ctx, cancel = c.context(ctx)
				}
				defer cancel()
				resp, err := rt.RoundTrip(request(ctx, c.method, apiURL, ""))
				if err == nil {
					_, _ = io.Copy(io.Discard, resp.Body)
					_ = resp.Body.Close()
				}
				mu.Lock()
				defer mu.Unlock()
				got[transport.ReportOf(resp, err).Outcome]++
			})
			time.Sleep(time.Duration(float64(time.Second) / c.perSecond))
		}
	})
	return func() outcomes {
		calls.Wait()
		return got
	}
}

func (c crowd) run(ctx context.Context, rt http.RoundTripper) outcomes { return c.start(ctx, rt)() }
