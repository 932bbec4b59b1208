package transport_test

import (
	"context"
	"io"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
)

// keyLedger is a downstream whose hosts each apply a key once. Each answer takes a second.
type keyLedger struct {
	mu      sync.Mutex
	script  string // for each request: 'd' drops it, 'l' loses its answer, '5' applies it and forgets its key
	keys    map[string]bool
	applied int
}

func (l *keyLedger) RoundTrip(req *http.Request) (*http.Response, error) {
	time.Sleep(time.Second)
	l.mu.Lock()
	defer l.mu.Unlock()
	var fault byte
	if l.script != "" {
		fault, l.script = l.script[0], l.script[1:]
	}
	if key := req.URL.Host + " " + req.Header.Get("Idempotency-Key"); fault != 'd' && !l.keys[key] {
		l.applied++
		l.keys[key] = fault != '5'
	}
	switch fault {
	case 'd', 'l':
		return nil, io.ErrUnexpectedEOF
	case '5':
		return reply(500), nil
	}
	return reply(200), nil
}

// sender returns a function that makes one attempt of the same POST.
func (l *keyLedger) sender(p policy.Policy) func(ctx context.Context, url string) ended {
	l.keys, p.Retry.MaxAttempts = map[string]bool{}, 1
	rt := over(l, p)
	return func(ctx context.Context, url string) ended {
		return callThrough(rt, request(ctx, http.MethodPost, url, "charge"))
	}
}

// inOwnBubble runs one case in virtual time, and lets the next run even if it fails.
func inOwnBubble(t *testing.T, test func(*testing.T)) {
	t.Run("", func(t *testing.T) { synctest.Test(t, test) })
}

func TestAWriteKeepsItsKeyWhileAnotherLikeItIsInDoubt(t *testing.T) {
	for name, writes := range map[string][2]struct{ key, url string }{
		"two keys":        {{uuid.NewString(), apiURL}, {uuid.NewString(), apiURL}},
		"two subscribers": {{uuid.NewString(), "http://a.test/hook"}, {uuid.NewString(), "http://b.test/hook"}},
		"one event's key": {{"event-9", "http://a.test/hook"}, {"event-9", "http://b.test/hook"}},
	} {
		for _, restored := range []bool{false, true} {
			if !restored && writes[0].key == writes[1].key {
				continue // the second is taken for the first's repeat
			}
			inOwnBubble(t, func(t *testing.T) {
				api := &keyLedger{script: "ll"}
				send := api.sender(policy.Keyed())
				job, _ := policy.Begin(t.Context(), "")
				var each [2]context.Context
				var sending sync.WaitGroup
				for i, w := range writes {
					if restored {
						ctx, op := policy.Begin(t.Context(), w.key)
						send(ctx, w.url)
						each[i], _, _ = policy.Restore(job, op.Ticket())
						continue
					}
					each[i], _ = policy.Begin(job, w.key)
					sending.Go(func() { send(each[i], w.url) })
					time.Sleep(time.Millisecond)
				}
				sending.Wait()

				api.script = "l"
				send(each[1], writes[1].url)
				for i, w := range writes {
					if got := send(each[i], w.url); got.Outcome != policy.Succeeded {
						t.Errorf("%s, restored %t, write %d: %v", name, restored, i, got.Err())
					}
				}
				if api.applied != 2 {
					t.Errorf("%s, restored %t: %d applied, want 2", name, restored, api.applied)
				}
			})
		}
	}
}

func TestAKeyThatASiblingHasSpentProtectsNoRepeat(t *testing.T) {
	p, key := policy.Keyed(), idempotencykey.Derive("order-9", "pay")
	p.Key.SuccessOnly = true
	resume := func(ctx context.Context) context.Context {
		ctx, _ = policy.Resume(ctx, key)
		return ctx
	}
	fromOldTicket := func(key string) func(context.Context, func(context.Context)) {
		return func(job context.Context, send func(context.Context)) {
			ctx, op := policy.Begin(context.Background(), key)
			send(ctx)
			ticket := op.Ticket()
			for range 3 {
				ctx, _, _ := policy.Restore(job, ticket)
				send(ctx)
			}
		}
	}
	for name, work := range map[string]func(job context.Context, send func(context.Context)){
		"after a sibling that was refused": func(job context.Context, send func(context.Context)) {
			first := resume(job)
			for _, ctx := range []context.Context{first, resume(job), resume(job), first} {
				send(ctx)
			}
		},
		"by the outer operation": func(_ context.Context, send func(context.Context)) {
			outer := resume(context.Background())
			for _, ctx := range []context.Context{outer, resume(outer), resume(outer), outer} {
				send(ctx)
			}
		},
		"by the outer operation at once": func(_ context.Context, send func(context.Context)) {
			outer := resume(context.Background())
			for _, ctx := range []context.Context{outer, resume(outer), outer} {
				send(ctx)
			}
		},
		"from an old ticket":               fromOldTicket(key),
		"from an old ticket of a made key": fromOldTicket(""),
	} {
		for script, want := range map[string]policy.Outcome{"d5": policy.Unknown, "dl": policy.Succeeded} {
			inOwnBubble(t, func(t *testing.T) {
				api := &keyLedger{script: script}
				send := api.sender(p)
				job, _ := policy.Begin(t.Context(), "")
				var last ended
				work(job, func(ctx context.Context) { last = send(ctx, apiURL) })
				if api.applied != 1 || last.Outcome != want {
					t.Errorf("%s, %s: %v with %d applied, want %v with 1", name, script, last.Outcome, api.applied, want)
				}
			})
		}
	}
}

func TestASpentKeyStaysSpentOnceItsWriteIsFoundApplied(t *testing.T) {
	p, key := policy.Keyed(), idempotencykey.Derive("order-9", "pay")
	p.Key.SuccessOnly = true
	for _, settled := range []string{"the one that spent it", "the other"} {
		inOwnBubble(t, func(t *testing.T) {
			api := &keyLedger{script: "d5"}
			send := api.sender(p)
			job, _ := policy.Begin(t.Context(), "")
			first, firstOp := policy.Resume(job, key)
			send(first, apiURL)
			second, op := policy.Resume(job, key)
			send(second, apiURL)
			if settled == "the other" {
				op = firstOp
			}
			if err := op.Settle(policy.Applied); err != nil {
				t.Fatal(err)
			}
			if send(first, apiURL); api.applied != 1 {
				t.Errorf("after settling %s: %d applied, want 1", settled, api.applied)
			}
		})
	}
}
