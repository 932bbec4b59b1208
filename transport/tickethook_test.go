package transport_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestATicketsHookMayCallAnAPIDuringAClose(t *testing.T) {
	for _, method := range []string{"PUT", "GET"} {
		t.Run(method, func(t *testing.T) {
			defer func() {
				if v := recover(); v != nil {
					t.Errorf("panic: %v", v)
				}
			}()
			var closes atomic.Int32
			s := serveWith(t, func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Idempotent-Close") == "" {
					w.WriteHeader(http.StatusBadGateway)
					return
				}
				closes.Add(1)
			})
			store := serveWith(t, func(http.ResponseWriter, *http.Request) {})
			storec := quickClient(policy.Unkeyed())
			ctx, op := policy.Begin(t.Context(), "")
			op.OnTicket(func(ctx context.Context, ticket string) error {
				_, err := sendText(ctx, storec, method, store.URL+"/jobs/9/ticket", ticket)
				return err
			})
			_, _ = sendText(ctx, quickClient(policy.Inbox()), "POST", s.URL, "10")
			if rep := op.GiveUp(ctx); rep.Outcome != policy.Succeeded {
				t.Errorf("closes %d: %v; Settle: %v", closes.Load(), rep.Err(), op.Settle(policy.Applied))
			}
		})
	}
}

func TestATicketsHookDoesNotInheritAsRead(t *testing.T) {
	var n atomic.Int32
	store := serveWith(t, func(w http.ResponseWriter, _ *http.Request) { n.Add(1); w.WriteHeader(http.StatusBadGateway) })
	c := quickClient(policy.Unkeyed())
	ctx, op := policy.Begin(transport.AsRead(t.Context()), "")
	op.OnTicket(func(ctx context.Context, ticket string) error {
		_, err := sendText(ctx, c, "POST", store.URL+"/tickets", ticket)
		return err
	})
	_, _ = sendText(ctx, c, "POST", store.URL+"/pay", "10")
	if n.Load() > 1 {
		t.Errorf("the hook's unkeyed POST was sent %d times", n.Load())
	}
}

// Each try nests in the last, so the hooks of all are in its context.
func TestALoopThatReusesItsContextKeepsTheNewestTicket(t *testing.T) {
	for _, firstTry := range []string{"is refused", "fails before its write"} {
		namedBubble(t, firstTry, func(t *testing.T) {
			ctx, ticket := t.Context(), ""
			try := func(write func(context.Context)) (key string) {
				var op *policy.Operation
				ctx, op = policy.Begin(ctx, "")
				op.OnTicket(func(_ context.Context, text string) error { ticket = text; return nil })
				write(ctx)
				return op.Key()
			}
			try(func(ctx context.Context) {
				if firstTry == "is refused" {
					callThrough(over(answering(reply(429)), once(policy.Keyed())), request(ctx, "POST", apiURL, "x"))
				}
			})
			ticket = ""
			var atEachSend []string
			crashable := baseFunc(func(*http.Request) (*http.Response, error) {
				atEachSend = append(atEachSend, ticket)
				return reply(http.StatusBadGateway), nil
			})
			inDoubt := try(func(ctx context.Context) {
				callThrough(over(crashable, policy.Keyed()), request(ctx, "POST", apiURL, "x"))
			})
			for _, stored := range append(atEachSend, ticket) {
				if _, op, err := policy.Restore(t.Context(), stored); err != nil || op.Key() != inDoubt {
					t.Errorf("a restart would use the key %q, want %q; error %v", op.Key(), inDoubt, err)
				}
			}
		})
	}
}

func TestDoDoesNotRunUnderAKeyThatExpiredWhileItsTicketWasSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := once(policy.Keyed())
		p.Key.Retention = time.Hour
		runs := 0
		publish := func(ctx context.Context) (string, error) { runs++; return policy.KeyOf(ctx), io.EOF }
		ctx, op := policy.Begin(t.Context(), "")
		_, _ = policy.Do(ctx, p, publish)
		ticket := op.Ticket()

		time.Sleep(time.Hour - time.Minute)
		ctx, op, _ = policy.Restore(t.Context(), ticket)
		op.OnTicket(func(context.Context, string) error { time.Sleep(2 * time.Minute); return nil })
		if _, err := policy.Do(ctx, p, publish); runs != 1 || policy.OutcomeOf(err) != policy.Unknown {
			t.Errorf("%d runs, and then %v; want one, and unknown", runs, err)
		}
	})
}

func TestASecondHookDoesNotReplaceTheFirst(t *testing.T) {
	var stored, logged string
	ctx, op := policy.Begin(t.Context(), "")
	op.OnTicket(func(_ context.Context, ticket string) error { stored = ticket; return nil })
	op.OnTicket(func(_ context.Context, ticket string) error { logged = ticket; return nil })
	callThrough(over(answering(reply(201)), policy.Keyed()), request(ctx, "POST", apiURL, "x"))
	if stored == "" || logged != stored {
		t.Errorf("the hooks got %q and %q, want one ticket", stored, logged)
	}
}

// The first worker stalls after it has saved the ticket, and a second restores it and sends.
func TestAKeyInATicketMayBeInProgressOnItsFirstAttempt(t *testing.T) {
	for words, want := range map[string]policy.Outcome{
		"a request with this idempotency key is in progress": policy.Unknown,
		"the order has been shipped":                         policy.Permanent,
	} {
		for _, p := range []policy.Policy{policy.Keyed(), policy.IETF()} {
			conflict := reply(http.StatusConflict)
			conflict.Body = io.NopCloser(strings.NewReader(words))
			p.Retry.MaxAttempts = 1
			ctx, op := policy.Begin(t.Context(), "")
			op.OnTicket(func(context.Context, string) error { return nil })
			rt := over(baseFunc(func(*http.Request) (*http.Response, error) { return conflict, nil }), p)
			callThrough(rt, request(ctx, http.MethodPost, apiURL, "x")).want(t, want, 1)
		}
	}
}
