package transport_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// The first attempt is held up on its way. The second is declined, and its answer is lost.
// No key keeps that decline, so the first is applied when it arrives.
func TestADeclineOnRecordDoesNotSpeakForAnAttemptOnItsWay(t *testing.T) {
	successOnly := policy.Keyed()
	successOnly.Key.SuccessOnly = true
	for method, p := range map[string]policy.Policy{http.MethodPut: policy.Unkeyed(), http.MethodPost: successOnly} {
		synctest.Test(t, func(t *testing.T) {
			var sent, applied atomic.Int32
			base := baseFunc(func(*http.Request) (*http.Response, error) {
				if sent.Add(1) == 1 {
					time.AfterFunc(4*time.Second, func() { applied.Add(1) })
				}
				return nil, context.DeadlineExceeded
			})
			p.Retry.MaxAttempts, p.Timeout.Settle = 2, 5*time.Second
			rt := over(base, p, transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
				if applied.Load() > 0 {
					return policy.Applied, &http.Response{StatusCode: http.StatusOK, Header: http.Header{}}, nil
				}
				return policy.Failed, nil, nil
			}))
			ctx, op := policy.Begin(t.Context(), "")
			callThrough(rt, request(ctx, method, apiURL, "x"))
			time.Sleep(time.Minute)
			if got := op.Report(nil).Outcome; got != policy.Succeeded || applied.Load() != 1 || sent.Load() != 2 {
				t.Errorf("%s: %v with %d applied of %d sent, want succeeded with one of two", method, got, applied.Load(), sent.Load())
			}
		})
	}
}
