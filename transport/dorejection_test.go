package transport_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestADoWithNoOperationHidesA401ThatFollowsDoubt(t *testing.T) {
	errExpired := errors.New("the token has expired")
	for name, c := range map[string]struct {
		first         int
		inside, shown bool
	}{
		"after doubt":         {first: 504},
		"with no doubt":       {first: 429, shown: true},
		"inside an operation": {first: 504, inside: true, shown: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, rt := t.Context(), over(answering(reply(c.first), reply(401)), policy.Keyed())
			if c.inside {
				ctx, _ = policy.Begin(ctx, "")
			}
			_, err := policy.Do(ctx, policy.Keyed(), func(ctx context.Context) (int, error) {
				callThrough(rt, request(ctx, http.MethodPost, apiURL, "x"))
				return 0, errExpired
			})
			if errors.Is(err, errExpired) != c.shown || (policy.OutcomeOf(err) == policy.Unknown) != (c.first == 504) {
				t.Errorf("%s: got %v; want the function's error to match: %t", name, err, c.shown)
			}
		})
	}
}

func TestADoHidesA401ThatFollowsDoubtWhateverItsFunctionClaims(t *testing.T) {
	errExpired := errors.New("the token has expired")
	for name, c := range map[string]struct {
		p   policy.Policy
		err error
	}{
		"a marked error":      {policy.Keyed(), policy.Mark(errExpired, policy.Permanent)},
		"said to be harmless": {policy.Idempotent(), errExpired},
	} {
		synctest.Test(t, func(t *testing.T) {
			rt := over(answering(reply(504), reply(401)), policy.Keyed())
			_, err := policy.Do(t.Context(), c.p, func(ctx context.Context) (int, error) {
				callThrough(rt, request(ctx, http.MethodPost, apiURL, "x"))
				return 0, c.err
			})
			if errors.Is(err, errExpired) || policy.OutcomeOf(err) != policy.Unknown {
				t.Errorf("%s: got %v; want Unknown, without the function's error", name, err)
			}
		})
	}
}

func TestADoInsideAnotherShowsA401SoThatItsCallerCanRenewTheToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errExpired := errors.New("the token has expired")
		rt := over(answering(reply(504), reply(401), reply(200)), policy.Keyed())
		charge := func(ctx context.Context) (int, error) {
			resp, err := rt.RoundTrip(request(ctx, http.MethodPost, apiURL, "x"))
			if err != nil {
				return 0, err
			}
			defer resp.Body.Close()
			if resp.StatusCode == http.StatusUnauthorized {
				return 0, errExpired
			}
			return 1, nil
		}
		_, err := policy.Do(t.Context(), policy.Keyed(), func(ctx context.Context) (int, error) {
			id, err := policy.Do(ctx, policy.Keyed(), charge)
			if errors.Is(err, errExpired) {
				return policy.Do(ctx, policy.Keyed(), charge)
			}
			return id, err
		})
		if err != nil {
			t.Errorf("got %v; want the repeat under the same key to succeed", err)
		}
	})
}

func TestADoWithNoOperationHidesEachRejectionThatFollowsDoubt(t *testing.T) {
	errAnswer := errors.New("the API's own error")
	for status, shown := range map[int]bool{402: false, 403: false, 429: false, 408: true, 503: true} {
		synctest.Test(t, func(t *testing.T) {
			p := policy.Keyed()
			p.Retry.MaxAttempts = 2
			rt := over(answering(reply(504), reply(status)), p)
			_, err := policy.Do(t.Context(), p, func(ctx context.Context) (int, error) {
				callThrough(rt, request(ctx, http.MethodPost, apiURL, "x"))
				return 0, errAnswer
			})
			if errors.Is(err, errAnswer) != shown || policy.OutcomeOf(err) != policy.Unknown {
				t.Errorf("%d: got %v; want Unknown, and the function's error to match: %t", status, err, shown)
			}
		})
	}
}

func TestADoThatHidesARejectionStillShowsThatItsContextEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		rt := over(answering(reply(504), reply(403)), policy.Keyed())
		_, err := policy.Do(ctx, policy.Keyed(), func(ctx context.Context) (int, error) {
			callThrough(rt, request(ctx, http.MethodPost, apiURL, "x"))
			cancel()
			return 0, ctx.Err()
		})
		if !errors.Is(err, context.Canceled) || policy.OutcomeOf(err) != policy.Unknown {
			t.Errorf("got %v", err)
		}
	})
}

func TestADoWithNoOperationHidesARejectionThatIsNo4xx(t *testing.T) {
	errAnswer := errors.New("the API's own error")
	for status, verdict := range map[int]policy.Outcome{200: policy.Permanent, 503: policy.Transient} {
		synctest.Test(t, func(t *testing.T) {
			p := policy.Keyed()
			p.Retry.MaxAttempts = 2
			rt := over(answering(reply(504), reply(status)), p, transport.WithClassifier(func(resp *http.Response, was policy.Outcome) policy.Outcome {
				if resp.StatusCode == status {
					return verdict
				}
				return was
			}))
			_, err := policy.Do(t.Context(), p, func(ctx context.Context) (int, error) {
				callThrough(rt, request(ctx, http.MethodPost, apiURL, "x"))
				return 0, errAnswer
			})
			if errors.Is(err, errAnswer) || policy.OutcomeOf(err) != policy.Unknown {
				t.Errorf("%d: got %v; want Unknown, with the function's error hidden", status, err)
			}
		})
	}
}

func TestADoHidesARejectionWhoseErrorAlsoHoldsAFailedDial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errExpired := errors.New("the token has expired")
		rt := over(answering(reply(504), reply(401)), policy.Keyed())
		_, err := policy.Do(t.Context(), policy.Keyed(), func(ctx context.Context) (int, error) {
			callThrough(rt, request(ctx, http.MethodPost, apiURL, "x"))
			return 0, errors.Join(errExpired, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}) // the token's host is down
		})
		if errors.Is(err, errExpired) || errors.Is(err, syscall.ECONNREFUSED) || policy.OutcomeOf(err) != policy.Unknown {
			t.Errorf("got %v; want Unknown, with both errors hidden", err)
		}
	})
}

func TestADoHidesARefusedConnectionToAProxyThatFollowsDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		next := errors.New("the answer was lost")
		_, err := policy.Do(t.Context(), policy.Keyed(), func(ctx context.Context) (int, error) {
			policy.KeyOf(ctx)
			met := next
			next = &net.OpError{Op: "proxyconnect", Err: &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}} // as net/http makes it
			return 0, met
		})
		_, network := errors.AsType[*net.OpError](err)
		if network || errors.Is(err, syscall.ECONNREFUSED) || policy.OutcomeOf(err) != policy.Unknown {
			t.Errorf("got %v; want Unknown, with the refusal hidden", err)
		}
	})
}
