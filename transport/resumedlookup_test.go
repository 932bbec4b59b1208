package transport_test

import (
	"context"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
)

func TestAFunctionsDoubtDoesNotVouchForTheHostThatALookupAsked(t *testing.T) {
	successOnly := policy.Keyed()
	successOnly.Key.SuccessOnly = true
	for name, c := range map[string]struct {
		p                         policy.Policy
		queryFails, firstRunFails bool
	}{
		"no doubt but the earlier delivery's":    {p: policy.Unkeyed()},
		"a query has failed":                     {p: policy.Unkeyed(), queryFails: true},
		"the first run fails before its request": {p: successOnly, firstRunFails: true},
	} {
		for _, asked := range []string{"pay.test", "another-region.test"} {
			t.Run(name+"/"+asked, func(t *testing.T) {
				inOwnBubble(t, func(t *testing.T) {
					c.p.Timeout.Settle = time.Second
					sent := 0
					rt := over(baseFunc(func(req *http.Request) (*http.Response, error) {
						if req.Method == http.MethodGet {
							return reply(http.StatusNotFound), nil
						}
						sent++
						return reply(http.StatusUnauthorized), nil
					}), c.p)

					ctx, op := policy.Resume(t.Context(), "order-9")
					if c.queryFails {
						_, _ = policy.Do(ctx, policy.Idempotent(), func(context.Context) (int, error) { return 0, io.EOF })
					}
					runs := 0
					_, err := policy.Do(ctx, c.p, func(ctx context.Context) (int, error) {
						if runs++; runs == 1 && c.firstRunFails {
							return 0, io.EOF
						}
						return 0, callThrough(rt, request(ctx, http.MethodPost, "http://pay.test/charges", "9")).Err()
					}, policy.Lookup(func(ctx context.Context) (policy.Finding, int, error) {
						callThrough(rt, request(ctx, http.MethodGet, "http://"+asked+"/charges/9", ""))
						return policy.NotFound, 0, nil
					}))

					switch got := op.Report(err).Outcome; {
					case asked == "pay.test" && (sent == 0 || got != policy.Permanent && !c.queryFails):
						t.Errorf("%v after %d requests, want it sent and rejected", got, sent)
					case asked != "pay.test" && (got != policy.Unknown || sent > 0 && !c.p.Keyed):
						t.Errorf("%v after %d requests, want Unknown, and none without a key", got, sent)
					}
				})
			})
		}
	}
}

func TestALookupWaitsForARunWhoseErrorSaysThatItSucceeded(t *testing.T) {
	for name, c := range map[string]struct {
		attempts, uses int
		early          policy.Finding
	}{
		"its only run":          {1, 1, policy.NotFound},
		"a later run fails":     {2, 1, policy.NotFound},
		"a later Do fails":      {1, 2, policy.NotFound},
		"an earlier run failed": {1, 1, policy.Failed},
	} {
		t.Run(name, func(t *testing.T) {
			inOwnBubble(t, func(t *testing.T) {
				p := policy.Idempotent()
				p.Timeout.Settle, p.Retry.MaxAttempts = 2*time.Second, c.attempts
				var written time.Time
				store := func(context.Context) (int, error) {
					if !written.IsZero() {
						return 0, policy.Mark(io.EOF, policy.Permanent)
					}
					time.Sleep(3 * time.Second)
					written = time.Now()
					return 0, policy.Mark(io.EOF, policy.Succeeded)
				}
				lagsASecond := policy.Lookup(func(context.Context) (policy.Finding, int, error) {
					if time.Since(written) < time.Second {
						return c.early, 0, nil
					}
					return policy.Applied, 0, nil
				})

				ctx, op := policy.Resume(t.Context(), "order-9")
				if c.uses == 2 {
					_, _ = policy.Do(ctx, p, store)
				}
				if _, err := policy.Do(ctx, p, store, lagsASecond); err != nil || op.Report(err).Outcome != policy.Succeeded {
					t.Errorf("got %v and the report %v, want Succeeded", err, op.Report(err).Outcome)
				}
			})
		})
	}
}

func TestATicketFromResumeDoesNotVouchForTheHostThatALookupAsked(t *testing.T) {
	for name, c := range map[string]struct {
		start func(context.Context, string) (context.Context, *policy.Operation)
		asked string
		sent  int
	}{
		"the write's host":           {policy.Resume, "pay.test", 1},
		"another host":               {policy.Resume, "another-region.test", 0},
		"no process before a ticket": {policy.Begin, "another-region.test", 1},
	} {
		t.Run(name, func(t *testing.T) {
			inOwnBubble(t, func(t *testing.T) {
				p := policy.Unkeyed()
				p.Timeout.Settle = time.Second
				sent := 0
				rt := over(baseFunc(func(req *http.Request) (*http.Response, error) {
					if req.Method == http.MethodGet {
						return reply(http.StatusNotFound), nil
					}
					sent++
					return reply(http.StatusCreated), nil
				}), p)
				lookup := policy.Lookup(func(ctx context.Context) (policy.Finding, int, error) {
					callThrough(rt, request(ctx, http.MethodGet, "http://"+c.asked+"/charges/9", ""))
					return policy.NotFound, 0, nil
				})

				var ticket string
				ctx, op := c.start(t.Context(), "order-9")
				op.OnTicket(func(_ context.Context, saved string) error { ticket = saved; return nil })
				_, _ = policy.Do(ctx, p, func(context.Context) (int, error) {
					return 0, policy.Mark(io.EOF, policy.Transient) // as when it gets no token
				}, lookup)

				ctx, _, _ = policy.Restore(t.Context(), ticket)
				_, err := policy.Do(ctx, p, func(ctx context.Context) (int, error) {
					return 0, callThrough(rt, request(ctx, http.MethodPost, "http://pay.test/charges", "9")).Err()
				}, lookup)
				if sent != c.sent || sent == 0 && policy.OutcomeOf(err) != policy.Unknown {
					t.Errorf("sent %d times with %v, want %d", sent, err, c.sent)
				}
			})
		})
	}
}
