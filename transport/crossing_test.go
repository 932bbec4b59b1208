package transport_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport"
)

// crossing is one server that keeps a ledger for each Host. The first write belongs at
// first, and all else at later. Writes get 504 until a read has been answered.
type crossing struct {
	way, first, later string
	applies, job      bool

	mu           sync.Mutex
	wrote, asked bool
	ledger       map[string]int
	keys         map[string]bool
	log          []string
}

func (c *crossing) callerMoves() bool {
	return strings.HasPrefix(c.way, "loop") || c.way == "new base URL"
}

func (c *crossing) due() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.wrote {
		return c.later
	}
	return c.first
}

func (c *crossing) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	due := c.due()
	c.mu.Lock()
	defer c.mu.Unlock()
	answer := func(status int, body string) {
		c.log = append(c.log, fmt.Sprint(r.Method, " ", r.Host, " ", status))
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
	if c.way == "endpoints" && !c.wrote {
		c.first = r.Host
	}
	switch key := r.Host + r.Header.Get("Idempotency-Key"); {
	case strings.HasSuffix(c.way, "redirect") && r.Host != due && (r.Host == "a.test" || r.Host == "gw.test"):
		w.Header().Set("Location", "http://"+due+r.URL.Path)
		answer(307, "")
	case c.way == "loop, tried there first" && !c.wrote && r.Host != due:
		answer(429, "")
	case r.Method == http.MethodGet && c.job:
		answer(200, map[bool]string{true: `{"status":"succeeded"}`, false: `{"status":"failed"}`}[c.applies == (r.Host == c.first)])
	case r.Method == http.MethodGet:
		c.asked = true
		answer(map[bool]int{true: 200, false: 404}[c.ledger[r.Host] > 0], "{}")
	default:
		if (c.applies || c.asked) && !c.keys[key] {
			c.ledger[r.Host]++
			c.keys[key] = key != r.Host
		}
		c.wrote = true
		if c.job {
			w.Header().Set("Operation-Location", "/jobs/1")
			answer(202, "")
		} else {
			answer(map[bool]int{true: 200, false: 504}[c.asked], "{}")
		}
	}
}

func served(h http.Handler) http.RoundTripper {
	return baseFunc(func(req *http.Request) (*http.Response, error) {
		answer, arrived := httptest.NewRecorder(), req.Clone(req.Context())
		arrived.Host = cmp.Or(req.Host, req.URL.Host)
		h.ServeHTTP(answer, arrived)
		return answer.Result(), nil
	})
}

func movingTo(host func(*http.Request) string) transport.Layer {
	return func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.URL.Host = host(req)
			req.Host = req.URL.Host
			return next.RoundTrip(req)
		})
	}
}

func (c *crossing) run(t *testing.T, asker string, keyed bool) policy.Outcome {
	p := policy.Unkeyed()
	if keyed {
		p = policy.Keyed()
	}
	p.Timeout.Settle, p.Retry.Backoff, p.Answers.FollowAccepted = 5*time.Millisecond, policy.Exponential(time.Millisecond, time.Millisecond), c.job
	client := &http.Client{}
	do := func(ctx context.Context, method, host string) policy.Report {
		resp, err := client.Do(request(ctx, method, "http://"+host+"/charges", map[string]string{"POST": "x"}[method]))
		if err == nil {
			defer resp.Body.Close()
		}
		return transport.ReportOf(resp, err)
	}
	called := func() string { return map[bool]string{true: c.due(), false: "a.test"}[c.callerMoves()] }
	charge := func(ctx context.Context) (int, error) {
		if c.way == "loop, tried there first" && c.due() != c.later && do(ctx, "POST", c.later).Err() == nil {
			return 0, nil
		}
		err := do(ctx, "POST", called()).Err()
		if err != nil && c.way == "loop, tried there next" {
			err = do(ctx, "POST", called()).Err()
		}
		return 0, err
	}
	find := func(ctx context.Context) (policy.Finding, int, error) {
		if strings.Contains(asker, "stray") {
			ctx = context.Background()
		}
		return map[int]policy.Finding{200: policy.Applied, 404: policy.NotFound}[do(ctx, "GET", called()).Status], 0, nil
	}
	var opts []transport.Option
	if strings.HasPrefix(asker, "WithLookup") {
		opts = append(opts, transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
			f, _, err := find(ctx)
			return f, reply(200), err
		}))
	}
	base, layer := served(c), movingTo(func(*http.Request) string { return c.due() })
	start := func() {
		base, opts := base, opts
		switch c.way {
		case "call layer":
			opts = append(opts, transport.WithCallLayers(layer))
		case "attempt layer":
			opts = append(opts, transport.WithAttemptLayers(layer))
		case "between chains":
			base = layer(over(base, p))
		case "gateway layer and redirect":
			opts = append(opts, transport.WithAttemptLayers(movingTo(func(r *http.Request) string {
				if r.Response == nil {
					return "gw.test"
				}
				return r.URL.Host
			})))
		case "endpoints":
			opts = append(opts, transport.WithEndpoints("a.test", policy.Endpoint{Host: "b.test"}, policy.Endpoint{Host: "c.test"}))
		case "endpoint and redirect":
			opts = append(opts, transport.WithEndpoints("a.test", policy.Endpoint{Host: "gw.test"}))
		}
		client.Transport = over(base, p, opts...)
	}
	start()

	ctx := t.Context()
	if strings.HasSuffix(asker, "Restore") {
		var job ticketedJob
		lookups := opts
		opts = nil
		start()
		_, _ = charge(job.deliver(t))
		opts = lookups
		start()
		ctx = job.deliver(t)
	}
	switch {
	case asker == "saga":
		s, err := saga.New(saga.Config[int]{Name: "s", Steps: []saga.Step[int]{{
			Name: "pay", Policy: p,
			Do: func(ctx context.Context, _ *int) error { _, err := charge(ctx); return err },
			Inquire: func(ctx context.Context, _ *int) (saga.Finding, error) {
				f, _, err := find(ctx)
				return saga.Finding(f), err
			},
		}}})
		if err != nil {
			t.Fatal(err)
		}
		if _, err = s.Run(ctx, "9", 0); err == nil {
			return policy.Succeeded
		} else if strings.Contains(err.Error(), "halted") {
			return policy.Unknown
		}
		return policy.Permanent
	case asker == "Do twice under Begins":
		ctx, _ = policy.Begin(ctx, "")
		once, _ := policy.Begin(ctx, "order-9")
		_, _ = policy.Do(once, p, charge)
		again, _ := policy.Begin(ctx, "order-9")
		_, err := policy.Do(again, p, charge, policy.Lookup(find))
		return policy.OutcomeOf(err)
	case asker == "Do under a second Begin":
		ctx, _ = policy.Begin(ctx, "")
		once, _ := policy.Begin(ctx, "order-9")
		_, _ = charge(once)
		ctx, _ = policy.Begin(ctx, "order-9")
		fallthrough
	case strings.HasPrefix(asker, "Do"):
		_, err := policy.Do(ctx, p, charge, policy.Lookup(find))
		return policy.OutcomeOf(err)
	case c.callerMoves() && ctx == t.Context():
		ctx, _ = policy.Begin(ctx, "")
	}
	_, err := charge(ctx)
	return policy.OutcomeOf(err)
}

// undetectable reports whether the read is one that the manual lists as a limit. An
// inquiry may ask a search API, and a read without a context may be anybody's.
func (c *crossing) undetectable(asker string) bool {
	unseenHost := c.way == "new base URL" && asker == "saga"
	return c.first != c.later && (unseenHost || c.callerMoves() && strings.Contains(asker, "stray"))
}

// mustSettle reports whether the write and its lookup go the same way, and can be seen to.
func (c *crossing) mustSettle(asker string) bool {
	movedBeforeRestart := asker == "WithLookup Restore" && !c.callerMoves() && c.way != "endpoints" && (c.first != "a.test" || strings.Contains(c.way, "gateway"))
	return c.first == c.later && !strings.Contains(asker, "stray") && !movedBeforeRestart && (!c.job || !strings.HasSuffix(c.way, "redirect"))
}

func TestNoWayOfChangingHostsMisleadsAnyAsker(t *testing.T) {
	askers := []string{"WithLookup", "WithLookup stray", "WithLookup Restore", "Do", "Do stray", "Do Restore", "Do under a second Begin", "Do twice under Begins", "saga", "poll"}
	ways := []string{
		"call layer", "attempt layer", "between chains", "redirect", "gateway layer and redirect", "endpoints", "endpoint and redirect",
		"loop, tried there first", "loop, tried there next", "new base URL",
	}
	for _, way := range ways {
		for _, asker := range askers {
			for _, hosts := range []string{"aa", "bb", "ab", "ba", "bc"} {
				if way == "endpoints" && hosts != "bb" || way == "endpoint and redirect" && strings.Contains(hosts, "a") ||
					way == "loop, tried there next" && asker == "poll" {
					continue
				}
				for _, write := range []struct{ keyed, applies bool }{{false, false}, {false, true}, {true, false}, {true, true}} {
					c := &crossing{
						way: way, first: hosts[:1] + ".test", later: hosts[1:] + ".test", applies: write.applies, job: asker == "poll",
						ledger: map[string]int{}, keys: map[string]bool{},
					}
					if c.undetectable(asker) {
						continue
					}
					mustSettle := c.mustSettle(asker)
					synctest.Test(t, func(t *testing.T) {
						got, charges := c.run(t, asker, write.keyed), 0
						for _, n := range c.ledger {
							charges += n
						}
						if unknown := got == policy.Unknown; charges > 1 || !unknown && (got == policy.Succeeded) != (charges == 1) || unknown && mustSettle {
							t.Errorf("%s, %s, %s, %+v: %v with the ledger %v, after %q", way, asker, hosts, write, got, c.ledger, c.log)
						}
					})
				}
			}
		}
	}
}

// Each host numbers its own jobs and payouts. Job 1 at b.test is somebody else's.
func TestAnotherHosts303DoesNotEndAJob(t *testing.T) {
	base := served(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case r.Method == http.MethodPost: // the job fails, so nothing is paid
			w.Header().Set("Location", "/jobs/1")
			w.WriteHeader(http.StatusAccepted)
		case r.URL.Path == "/jobs/1" && r.Host == "a.test":
			_, _ = io.WriteString(w, `{"status":"failed"}`)
		case r.URL.Path == "/jobs/1":
			http.Redirect(w, r, "/payouts/7", http.StatusSeeOther)
		default:
			_, _ = io.WriteString(w, `{"id":7}`)
		}
	}))
	p, n := policy.Keyed(), 1
	p.Answers.FollowAccepted = true
	roundRobin := movingTo(func(*http.Request) string { n++; return []string{"a.test", "b.test"}[n%2] })
	synctest.Test(t, func(t *testing.T) {
		callThrough(over(base, p, transport.WithAttemptLayers(roundRobin)), request(t.Context(), "POST", "http://a.test/payouts", "x")).want(t, policy.Unknown, 1)
	})
}

func TestALayerThatOnlyAddsAHeaderKeepsTheLookupAfterRestore(t *testing.T) {
	signing := func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.Header.Set("X-Api-Key", "secret")
			return next.RoundTrip(req)
		})
	}
	for kind, layer := range map[string]transport.Option{"call": transport.WithCallLayers(signing), "attempt": transport.WithAttemptLayers(signing)} {
		c := &crossing{first: "a.test", later: "a.test", applies: true, ledger: map[string]int{}, keys: map[string]bool{}}
		base, p, asked := served(c), settlingIn(time.Millisecond), 0
		var job ticketedJob
		callThrough(over(base, p, layer), request(job.deliver(t), "POST", "http://a.test/charges", "x"))
		rt := over(base, p, layer, transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
			asked++
			return policy.Applied, reply(200), nil
		}))
		if got := callThrough(rt, request(job.deliver(t), "POST", "http://a.test/charges", "x")); got.Outcome != policy.Succeeded {
			t.Errorf("%s layer: asked %d times, ledger %v, got %v", kind, asked, c.ledger, got.Err())
		}
	}
}

func TestALookupMayAskEveryHostThatALoopHasTried(t *testing.T) { synctest.Test(t, lookupAtEveryHost) }

func lookupAtEveryHost(t *testing.T) {
	for _, reads := range [][]string{{"b.test", "a.test"}, {"a.test", "b.test"}} {
		c := &crossing{way: "loop, tried there first", first: "a.test", later: "b.test", ledger: map[string]int{}, keys: map[string]bool{}}
		p := settlingIn(time.Millisecond)
		p.Retry.Backoff = policy.Exponential(time.Millisecond, time.Millisecond)
		rt := over(served(c), p)
		_, err := policy.Do(t.Context(), p, func(ctx context.Context) (int, error) {
			if callThrough(rt, request(ctx, "POST", "http://b.test/charges", "x")).Err() == nil {
				return 0, nil
			}
			return 0, callThrough(rt, request(ctx, "POST", "http://a.test/charges", "x")).Err()
		}, policy.Lookup(func(ctx context.Context) (policy.Finding, int, error) {
			for _, host := range reads {
				callThrough(rt, request(ctx, "GET", "http://"+host+"/charges", ""))
			}
			return policy.NotFound, 0, nil
		}))
		if err != nil || len(c.ledger) != 1 {
			t.Errorf("%q: ledger %v, got %v", reads, c.ledger, err)
		}
	}
}
