package transport_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestNotFoundIsNotBelievedAfterA202(t *testing.T) {
	for _, how := range []string{"loop", "do"} {
		t.Run(how, func(t *testing.T) {
			var jobs atomic.Int32
			s := serveWith(t, func(w http.ResponseWriter, _ *http.Request) { jobs.Add(1); w.WriteHeader(http.StatusAccepted) })
			p := policy.Unkeyed()
			p.Answers.FollowAccepted, p.Timeout.Settle = true, 20*time.Millisecond
			ctx, op := policy.Begin(t.Context(), "")
			if how == "loop" {
				c := quickClient(p, transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
					return policy.NotFound, nil, nil
				}))
				for range 2 {
					_, err := sendText(ctx, c, "POST", s.URL, "10")
					t.Log(jobs.Load(), op.Report(err).Outcome)
				}
			} else {
				c := quickClient(p)
				p.Retry.Backoff = policy.Fixed(time.Millisecond)
				_, err := policy.Do(ctx, p, func(ctx context.Context) (int, error) { return sendText(ctx, c, "POST", s.URL, "10") },
					policy.Lookup(func(context.Context) (policy.Finding, int, error) { return policy.NotFound, 0, nil }))
				t.Log(err)
			}
			if jobs.Load() != 1 {
				t.Errorf("%d jobs", jobs.Load())
			}
		})
	}
}

func TestNoLookupSpeaksForAKeyThatWasReused(t *testing.T) {
	s := serveWith(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusUnprocessableEntity)
		_, _ = io.WriteString(w, `{"type":"key-reused"}`)
	})
	c := quickClient(policy.Keyed())
	ctx, _ := policy.Begin(t.Context(), "order-9")
	v, err := policy.Do(ctx, policy.Keyed(), func(ctx context.Context) (int, error) { return sendText(ctx, c, "POST", s.URL, "amount=200") },
		policy.Lookup(func(context.Context) (policy.Finding, int, error) { return policy.Applied, 100, nil }))
	if err == nil {
		t.Errorf("Succeeded with the other request's charge of %d", v)
	}
}

func TestALookupIsNeverGivenAnInventedKey(t *testing.T) {
	for _, how := range []string{"resume", "damaged"} {
		ctx, _ := policy.Resume(t.Context(), "")
		if how == "damaged" {
			ctx, _, _ = policy.Restore(t.Context(), "ticket1.cut")
		}
		p := policy.Keyed()
		p.Timeout.Settle, p.Retry.Backoff = 5*time.Millisecond, policy.Fixed(time.Millisecond)
		asked, ran := "", false
		_, _ = policy.Do(ctx, p, func(context.Context) (int, error) { ran = true; return 0, nil },
			policy.Lookup(func(ctx context.Context) (policy.Finding, int, error) {
				if asked = policy.KeyOf(ctx); asked == "" {
					return policy.Undecided, 0, errors.New("no key")
				}
				return policy.NotFound, 0, nil
			}))
		if ran {
			t.Errorf("%s: the lookup was asked about %q, and the write ran again", how, asked)
		}
	}
}

func TestAJobIsNotDoneOnAGuess(t *testing.T) {
	for _, body := range []string{`{"status":"IN_QUEUE"}`, `{"status":"created"}`, `{"status":"timeout"}`, `{"status":"denied"}`,
		`{"done":false}`, `{"job":{"status":"failed"}}`, `{"data":{"attributes":{"status":"running"}}}`} {
		s := serveWith(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				w.Header().Set("Location", "/jobs/1")
				w.WriteHeader(http.StatusAccepted)
			}
			_, _ = io.WriteString(w, body)
		})
		p := policy.Keyed()
		p.Answers.FollowAccepted, p.Timeout.Total = true, 400*time.Millisecond
		ctx, op := policy.Begin(t.Context(), "")
		_, err := sendText(ctx, quickClient(p), "POST", s.URL, "10")
		if op.Report(err).Outcome == policy.Succeeded {
			t.Errorf("%s: Succeeded", body)
		}
	}
}

// An operation inside another takes over the doubt of a sibling that is still in flight.
func TestNotFoundIsNotBelievedWhileASiblingIsInFlight(t *testing.T) {
	var n atomic.Int32
	arrived, release := make(chan bool), make(chan bool)
	s := serveWith(t, func(_ http.ResponseWriter, _ *http.Request) {
		if n.Add(1) == 1 {
			close(arrived)
			<-release
		}
	})
	p := policy.Unkeyed()
	p.Timeout.Settle = 20 * time.Millisecond
	c := quickClient(p, transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
		return policy.NotFound, nil, nil
	}))
	root, _ := policy.Begin(t.Context(), "")
	pay := func() { ctx, _ := policy.Begin(root, "order-9"); _, _ = sendText(ctx, c, "POST", s.URL, "10") }
	var wg sync.WaitGroup
	wg.Go(pay)
	<-arrived
	pay()
	close(release)
	wg.Wait()
	if n.Load() != 1 {
		t.Errorf("applied %d times", n.Load())
	}
}

func TestAnEarlierDeclineIsNotTakenForThisAttempts(t *testing.T) {
	var n, charged atomic.Int32
	s := serveWith(t, func(w http.ResponseWriter, _ *http.Request) {
		if n.Add(1) == 1 {
			w.WriteHeader(http.StatusPaymentRequired) // on record as declined
			return
		}
		w.WriteHeader(http.StatusGatewayTimeout)
	})
	p := policy.Unkeyed()
	p.Timeout.Settle = 500 * time.Millisecond
	c := quickClient(p, transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
		if charged.Add(1) > 1 { // the charge lands after the first question
			return policy.Applied, nil, nil
		}
		return policy.Failed, nil, nil // the order's only record is the decline
	}))
	ctx, op := policy.Begin(t.Context(), "")
	_, _ = sendText(ctx, c, "POST", s.URL, "10")
	_, err := sendText(ctx, c, "POST", s.URL, "10")
	rep := op.Report(err)
	if rep.Outcome != policy.Succeeded {
		t.Errorf("charged %d, and: %v", charged.Load(), rep.Err())
	}
}
