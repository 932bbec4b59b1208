package transport_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func serveWith(t *testing.T, h http.HandlerFunc) *httptest.Server {
	s := httptest.NewServer(h)
	t.Cleanup(s.Close)
	return s
}

func sendText(ctx context.Context, c *http.Client, method, url, body string, header ...string) (int, error) {
	req, _ := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := c.Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, resp.Body)
	if resp.StatusCode >= 300 {
		return resp.StatusCode, fmt.Errorf("status %d", resp.StatusCode)
	}
	return resp.StatusCode, nil
}

func quickClient(p policy.Policy, o ...transport.Option) *http.Client {
	p.Retry.Backoff = policy.Fixed(time.Millisecond)
	return &http.Client{Transport: transport.MustNew(p, o...)}
}

func TestAResumedContextServesQueriesButNoSecondWrite(t *testing.T) {
	r := onSockets(t, policy.Keyed())
	ctx, op := policy.Resume(t.Context(), "order-9")
	r.post(ctx)
	ran, err := policy.Do(ctx, policy.Keyed(), func(context.Context) (bool, error) { return true, nil })
	if ran || !strings.Contains(err.Error(), "its own policy.Resume") {
		t.Errorf("the second write ran: %t, %v", ran, err)
	}
	if ran, err = policy.Do(ctx, policy.Idempotent(), func(context.Context) (bool, error) { return true, nil }); !ran || err != nil {
		t.Errorf("the query ran: %t, %v", ran, err)
	}
	wantOutcome(t, op, nil, policy.Succeeded)
}

func TestASecondWriteDoesNotGetTheFirstsKeyAfterARestart(t *testing.T) {
	r := onSockets(t, policy.Keyed())
	var ticket string
	var keys []string
	publish := func(ctx context.Context) (int, error) { keys = append(keys, policy.KeyOf(ctx)); return 0, io.EOF }
	ctx, op := policy.Begin(t.Context(), "")
	op.OnTicket(func(_ context.Context, newest string) error { ticket = newest; return nil })
	r.post(ctx)
	_, _ = policy.Do(ctx, once(policy.Keyed()), publish)

	ctx, _, _ = policy.Restore(t.Context(), ticket) // the work knows that it has paid, and skips that
	if _, err := policy.Do(ctx, once(policy.Keyed()), publish); len(keys) != 1 || policy.OutcomeOf(err) != policy.Unknown {
		t.Errorf("published under %q: %v", keys, err)
	}
}

func TestAQueryRunsWhileAnUnkeyedWriteIsInDoubt(t *testing.T) {
	ctx, op := policy.Begin(t.Context(), "order-9")
	paying := callThrough(over(answering(reply(502)), policy.Unkeyed()), request(ctx, "POST", apiURL, "x"))
	key, err := policy.Do(ctx, policy.Idempotent(), func(ctx context.Context) (string, error) { return policy.KeyOf(ctx), nil })
	if key != "order-9" || err != nil {
		t.Errorf("the query got the key %q, and %v", key, err)
	}
	wantOutcome(t, op, paying.Err(), policy.Unknown)
}

func TestAPostAfterAFunctionInDoubtLeavesOnlyUnderItsKey(t *testing.T) {
	for _, function := range []policy.Policy{policy.Keyed(), policy.Unkeyed()} {
		for _, chain := range []policy.Policy{policy.Keyed(), policy.Unkeyed()} {
			ctx, op := policy.Begin(t.Context(), "")
			_, lost := policy.Do(ctx, once(function), func(ctx context.Context) (string, error) { return policy.KeyOf(ctx), io.EOF })
			base := answering(reply(201))
			posted := callThrough(over(base, chain), request(ctx, "POST", apiURL, "x"))
			if leaves := function.Keyed && chain.Keyed; leaves != (base.sent() == 1) || leaves != (posted.Outcome == policy.Succeeded) {
				t.Errorf("keyed %t and %t: %d sent, %v", function.Keyed, chain.Keyed, base.sent(), posted.Err())
			}
			wantOutcome(t, op, lost, policy.Unknown)
		}
	}
}

func TestAQueryThatFailedDoesNotHoldUpAPost(t *testing.T) {
	for _, p := range []policy.Policy{policy.Keyed(), policy.Idempotent()} {
		ctx, _ := policy.Begin(t.Context(), "")
		_, _ = policy.Do(ctx, once(p), func(context.Context) (int, error) { return 0, io.EOF })
		callThrough(over(answering(reply(201)), policy.Unkeyed()), request(ctx, "POST", apiURL, "x")).want(t, policy.Succeeded, 1)
	}
}

func TestAMarkedDoubtOutlastsTheChainsRefusal(t *testing.T) {
	ctx, _ := policy.Begin(t.Context(), "")
	runs := 0
	for range 2 {
		_, _ = policy.Do(ctx, policy.Unkeyed(), func(ctx context.Context) (int, error) {
			runs++ // it has written by other means
			return 0, policy.Mark(callThrough(over(answering(reply(429)), once(policy.Keyed())), request(ctx, "POST", apiURL, "x")).Err(), policy.Unknown)
		})
	}
	if runs != 1 {
		t.Errorf("%d runs", runs)
	}
}

func TestAQueryUnderResumeCannotSendASecondWrite(t *testing.T) {
	base := answering(reply(201), reply(201))
	rt := over(base, policy.Keyed())
	ctx, _ := policy.Resume(t.Context(), "order-9")
	callThrough(rt, request(ctx, "POST", apiURL, "x"))
	_, err := policy.Do(ctx, policy.Idempotent(), func(ctx context.Context) (int, error) {
		return 0, callThrough(rt, request(ctx, "POST", apiURL+"/ship", "x")).Err()
	})
	if base.sent() != 1 || !errors.Is(err, transport.ErrOperation) || policy.OutcomeOf(err) != policy.Unknown {
		t.Errorf("%d sent: %v", base.sent(), err)
	}
}

func TestAWriteBesideARunningFunctionDoesNotDecideIt(t *testing.T) {
	for status, result := range map[int]error{201: io.EOF, 402: nil, 429: io.EOF} {
		outer, _ := policy.Begin(t.Context(), "")
		runs := 0
		publish := func(context.Context) (int, error) {
			runs++
			callThrough(over(answering(reply(status)), policy.Keyed()), request(outer, "POST", apiURL, "x")) // as another goroutine might
			return 0, result
		}
		for range 2 {
			if _, err := policy.Do(outer, policy.Unkeyed(), publish); runs != 1 || policy.OutcomeOf(err) != policy.Unknown {
				t.Errorf("beside a %d: %d runs, %v", status, runs, err)
			}
		}
	}
}

func TestAFunctionThatStartsOverKeepsItsKey(t *testing.T) {
	for _, where := range []string{"path", "header", "body"} {
		t.Run(where, func(t *testing.T) {
			var mu sync.Mutex
			made := map[string]bool{}
			s := serveWith(t, func(_ http.ResponseWriter, r *http.Request) {
				b, _ := io.ReadAll(r.Body)
				mu.Lock()
				defer mu.Unlock()
				made[r.URL.Path+r.Header.Get("Idempotency-Key")+string(b)] = true
			})
			c := quickClient(policy.Keyed())
			ctx, op := policy.Begin(t.Context(), "order-9")
			for i := range 2 { // a later step failed, so the caller starts over
				_, err := policy.Do(ctx, policy.Keyed(), func(ctx context.Context) (int, error) {
					switch k := policy.KeyOf(ctx); where {
					case "path":
						return sendText(ctx, c, "PUT", s.URL+"/payments/"+k, "10")
					case "header":
						return sendText(ctx, c, "POST", s.URL+"/payments", "10", "Idempotency-Key", k)
					default:
						return sendText(ctx, c, "POST", s.URL+"/payments", k)
					}
				})
				if err != nil {
					t.Errorf("Do %d: %v", i, err)
				}
			}
			if o := op.Report(nil).Outcome; len(made) != 1 || o != policy.Succeeded {
				t.Errorf("payments %v, outcome %v", made, o)
			}
		})
	}
}

func TestALaterDoUnderResumeStartsInDoubt(t *testing.T) {
	pay := serveWith(t, func(http.ResponseWriter, *http.Request) {})
	payc := quickClient(policy.Keyed())
	deliver := func(p policy.Policy, c *http.Client, url string) error {
		ctx, _ := policy.Resume(t.Context(), "order-9")
		if _, err := sendText(ctx, payc, "POST", pay.URL+"/pay", "10"); err != nil {
			t.Fatal(err)
		}
		_, err := policy.Do(ctx, p, func(ctx context.Context) (int, error) { return sendText(ctx, c, "POST", url+"/ship", "x") })
		return err
	}
	var n atomic.Int32
	ship := serveWith(t, func(http.ResponseWriter, *http.Request) { n.Add(1) })
	for range 2 {
		t.Log(deliver(policy.Unkeyed(), quickClient(policy.Unkeyed()), ship.URL))
	}
	if n.Load() > 1 {
		t.Errorf("unkeyed: shipped %d times", n.Load())
	}
	n.Store(0)
	keyed := serveWith(t, func(w http.ResponseWriter, _ *http.Request) {
		if n.Add(1) > 1 {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	_ = deliver(policy.Keyed(), quickClient(policy.Keyed()), keyed.URL)
	if err := deliver(policy.Keyed(), quickClient(policy.Keyed()), keyed.URL); n.Load() > 0 && policy.OutcomeOf(err) != policy.Unknown {
		t.Errorf("keyed: shipped by delivery 1, delivery 2 says %v", err)
	}
}

func TestFunctionsThatRunAtOnceGetKeysOfTheirOwn(t *testing.T) {
	s := serveWith(t, func(http.ResponseWriter, *http.Request) {})
	ctx, _ := policy.Begin(t.Context(), "")
	_, _ = sendText(ctx, quickClient(policy.Keyed()), "POST", s.URL, "10")
	in, out, done := make(chan string), make(chan bool), make(chan error)
	go func() {
		_, err := policy.Do(ctx, policy.Keyed(), func(ctx context.Context) (int, error) { in <- policy.KeyOf(ctx); <-out; return 0, nil })
		done <- err
	}()
	a := <-in
	b, err := policy.Do(ctx, policy.Keyed(), func(ctx context.Context) (string, error) { return policy.KeyOf(ctx), nil })
	close(out)
	if err1 := <-done; a == b && err == nil && err1 == nil {
		t.Errorf("two different functions ran with the key %s, both Succeeded", a)
	}
}

func TestDoDoesNotRunWhatWasSettledAsApplied(t *testing.T) {
	runs := 0
	transfer := func(_ context.Context) (int, error) {
		if runs++; runs == 1 {
			return 0, errors.New("answer lost")
		}
		return 0, nil
	}
	ctx, op := policy.Begin(t.Context(), "")
	_, _ = policy.Do(ctx, policy.Unkeyed(), transfer)
	_, _ = policy.Do(ctx, policy.Unkeyed(), transfer) // refused
	if err := op.Settle(policy.Applied); err != nil || runs != 1 {
		t.Fatal(err, runs)
	}
	if _, _ = policy.Do(ctx, policy.Unkeyed(), transfer); runs != 1 {
		t.Errorf("ran %d times", runs)
	}
}

func TestARepeatIsKnownThoughItsKeyIsInItsPath(t *testing.T) {
	base := answering(reply(201), reply(201))
	rt := over(base, policy.Keyed())
	pay := func(ctx context.Context) (int, error) {
		return 0, callThrough(rt, request(ctx, "PUT", apiURL+"/"+policy.KeyOf(ctx), "x")).Err()
	}
	ctx, _ := policy.Begin(t.Context(), "order-9")
	_, _ = pay(ctx)
	if _, err := policy.Do(ctx, policy.Keyed(), pay); base.sent() != 1 || policy.OutcomeOf(err) != policy.Unknown {
		t.Errorf("%d sent: %v", base.sent(), err)
	}
}

func TestAReplayOfTheKeyThatAFunctionUsedIsNotThePostsSuccess(t *testing.T) {
	ctx, _ := policy.Begin(t.Context(), "")
	_, _ = policy.Do(ctx, policy.Keyed(), func(ctx context.Context) (string, error) { return policy.KeyOf(ctx), nil })
	replayed := reply(201)
	replayed.Header.Set("Idempotent-Replayed", "true")
	callThrough(over(answering(replayed), policy.Keyed()), request(ctx, "POST", apiURL, "x")).want(t, policy.Unknown, 1)
}

func TestADoThatPanicsAfterItsWriteHasNotFinishedIt(t *testing.T) {
	created := map[string]bool{}
	s := serveWith(t, func(_ http.ResponseWriter, r *http.Request) { created[r.URL.Path] = true })
	client := quickClient(policy.Unkeyed())
	ctx, _ := policy.Begin(t.Context(), "")
	for _, newID := range []string{"5b0c7f1e", "52a14a0b"} { // a loop that recovers, and tries again
		func() {
			defer func() { _ = recover() }()
			_, _ = policy.Do(ctx, policy.Unkeyed(), func(ctx context.Context) (bool, error) {
				_, _ = sendText(ctx, client, "PUT", s.URL+"/orders/"+newID, "x")
				panic("reading the answer")
			})
		}()
	}
	if len(created) != 1 {
		t.Errorf("created %v, want one order", created)
	}
}
