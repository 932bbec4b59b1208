package transport_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestARunThatSucceedsWithoutTheChainDoesNotGetAnEarlierRunsVerdict(t *testing.T) {
	for name, c := range map[string]struct {
		secondRun func(post, enqueue func() error) error
		want      policy.Outcome
		charges   int
	}{
		"it uses a queue":             {func(_, enqueue func() error) error { return enqueue() }, policy.Succeeded, 1},
		"it overlooks a lost request": {func(post, _ func() error) error { _ = post(); return nil }, policy.Transient, 0},
		"it writes nothing":           {func(_, _ func() error) error { return nil }, policy.Unknown, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := policy.Unkeyed()
				p.Timeout.Settle, p.Retry.MaxAttempts = time.Second, 2
				losesAll := roundTripperFunc(func(*http.Request) (*http.Response, error) { return nil, io.ErrUnexpectedEOF })
				client := &http.Client{Transport: transport.MustNew(p, transport.WithBase(losesAll))}
				runs, charges := 0, 0
				charge := func(ctx context.Context) (int, error) {
					post := func() error {
						req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://pay.test/charges", strings.NewReader("9"))
						resp, err := client.Do(req)
						if err == nil {
							_ = resp.Body.Close()
						}
						return err
					}
					if runs++; runs == 1 {
						return 0, post()
					}
					return 0, c.secondRun(post, func() error { charges++; return nil })
				}
				lookup := policy.Lookup(func(context.Context) (policy.Finding, int, error) {
					if charges > 0 {
						return policy.Applied, 0, nil
					}
					return policy.NotFound, 0, nil
				})

				ctx, op := policy.Begin(t.Context(), "")
				_, err := policy.Do(ctx, p, charge, lookup)
				if policy.OutcomeOf(err) != c.want || op.Report(err).Outcome != c.want {
					t.Errorf("got %v and the report %v, want %v", err, op.Report(err).Outcome, c.want)
				}
				if err != nil {
					_, _ = policy.Do(ctx, p, charge, lookup)
				}
				if charges != c.charges {
					t.Errorf("%d charges, want %d", charges, c.charges)
				}
			})
		})
	}
}

func TestALookupThatFindsNothingDoesNotOverruleAFunctionsSuccess(t *testing.T) {
	for method, p := range map[string]policy.Policy{http.MethodPost: policy.Unkeyed(), http.MethodPut: policy.Idempotent()} {
		for _, success := range []error{nil, policy.Mark(io.EOF, policy.Succeeded)} {
			for _, finding := range []policy.Finding{policy.NotFound, policy.Failed, policy.Undecided} {
				inOwnBubble(t, func(t *testing.T) {
					p.Timeout.Settle = time.Second
					sends := 0
					rt := over(baseFunc(func(*http.Request) (*http.Response, error) {
						if sends++; sends == 1 {
							return nil, io.ErrUnexpectedEOF
						}
						return reply(http.StatusPaymentRequired), nil
					}), p)
					queued := 0
					charge := func(ctx context.Context) (int, error) {
						if sends == 0 {
							return 0, callThrough(rt, request(ctx, method, "http://pay.test/charges/9", "9")).Err()
						}
						queued++
						return 0, success
					}
					asksOnlyTheAPI := policy.Lookup(func(context.Context) (policy.Finding, int, error) {
						if queued == 0 {
							return policy.NotFound, 0, nil
						}
						return finding, 0, nil
					})

					ctx, op := policy.Begin(t.Context(), "")
					_, err := policy.Do(ctx, p, charge, asksOnlyTheAPI)
					if queued != 1 || policy.OutcomeOf(err) != policy.Unknown || op.Report(err).Outcome != policy.Unknown {
						t.Errorf("%s, %v, %v: queued %d times with %v, want once and Unknown", method, success, finding, queued, err)
					}
				})
			}
		}
	}
}

func TestAFailureBeforeTheRequestDoesNotVouchForTheHostThatALookupAsked(t *testing.T) {
	inOwnBubble(t, func(t *testing.T) {
		p := policy.Unkeyed()
		p.Timeout.Settle = time.Second
		rt := over(baseFunc(func(*http.Request) (*http.Response, error) { return reply(http.StatusNotFound), nil }), p)
		ctx, op := policy.Resume(t.Context(), "order-9")
		_, err := policy.Do(ctx, p, func(context.Context) (int, error) {
			return 0, policy.Mark(io.ErrUnexpectedEOF, policy.Transient) // as when it gets no token
		}, policy.Lookup(func(ctx context.Context) (policy.Finding, int, error) {
			callThrough(rt, request(ctx, http.MethodGet, "http://another-region.test/charges/9", ""))
			return policy.NotFound, 0, nil
		}))
		if got := op.Report(err).Outcome; got != policy.Unknown {
			t.Errorf("got %v, want Unknown", got)
		}
	})
}
