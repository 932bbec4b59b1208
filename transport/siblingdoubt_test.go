package transport_test

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// twoHolders is one unkeyed charge, held by two operations inside a job. Every answer is lost.
// The first request is lost too, and the second is applied after its lag.
type twoHolders struct {
	job, first, second context.Context
	secondOp           *policy.Operation
	rt                 http.RoundTripper
	firstAnswer        *http.Response // if set, the first request gets this
	charges            atomic.Int32
}

func holdTwice(t *testing.T, lag time.Duration) *twoHolders {
	h, p, sent := &twoHolders{}, once(policy.Unkeyed()), 0
	p.Timeout.Settle, p.Timeout.Total = 5*time.Second, time.Minute
	h.rt = over(baseFunc(func(*http.Request) (*http.Response, error) {
		time.Sleep(time.Millisecond)
		if sent++; sent > 1 {
			time.AfterFunc(lag, func() { h.charges.Add(1) })
		} else if h.firstAnswer != nil {
			return h.firstAnswer, nil
		}
		return nil, io.ErrUnexpectedEOF
	}), p, transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
		if h.charges.Load() > 0 {
			return policy.Applied, reply(200), nil
		}
		return policy.NotFound, nil, nil
	}))
	h.job, _ = policy.Begin(t.Context(), "")
	h.first, _ = policy.Begin(h.job, "order-9")
	h.second, h.secondOp = policy.Begin(h.job, "order-9")
	return h
}

func (h *twoHolders) charge(ctx context.Context, limit time.Duration) ended {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return callThrough(h.rt, request(ctx, http.MethodPost, apiURL, "charge"))
}

func (h *twoHolders) wantOneCharge(t *testing.T, got ended) {
	t.Helper()
	time.Sleep(time.Minute)
	if got.Outcome != policy.Succeeded || h.charges.Load() != 1 {
		t.Errorf("got %v with %d charges, want one success", got.Outcome, h.charges.Load())
	}
}

func TestASiblingThatHasNotSentPassesOnTheAttemptsOfAnother(t *testing.T) {
	for name, third := range map[string]func(*twoHolders) context.Context{
		"it took over the doubt": func(h *twoHolders) context.Context {
			ctx, _ := policy.Begin(h.job, "order-9")
			return ctx
		},
		"it was restored": func(h *twoHolders) context.Context {
			ctx, _, _ := policy.Restore(h.job, h.secondOp.Ticket())
			return ctx
		},
	} {
		namedBubble(t, name, func(t *testing.T) {
			h := holdTwice(t, 4*time.Second)
			h.charge(h.first, time.Second)
			h.charge(h.second, 6*time.Second)
			h.charge(third(h), time.Second)
			h.wantOneCharge(t, h.charge(h.first, time.Minute))
		})
	}
}

func TestALookupWaitsForTheLongerSettleOfASibling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := holdTwice(t, 15*time.Second)
		h.charge(h.first, time.Second)
		h.charge(transport.Within(h.second, policy.Timeouts{Settle: 20 * time.Second}), 21*time.Second)
		h.wantOneCharge(t, h.charge(h.first, time.Minute))
	})
}

func TestASiblingThatWasOnlyRefusedDoesNotProlongTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := holdTwice(t, 0)
		h.charge(h.first, time.Second)
		time.Sleep(time.Minute)
		h.charge(h.second, time.Second)
		if got := h.charge(h.first, time.Second); got.Attempts != 2 {
			t.Errorf("it was not sent again: %v", got.Err())
		}
	})
}

func TestAResumedSiblingThatWasTurnedAwayWaitsForALaterRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := holdTwice(t, 4*time.Second)
		first, _ := policy.Resume(h.job, "order-9")
		second, _ := policy.Resume(h.job, "order-9")
		h.charge(first, time.Second)
		h.firstAnswer = reply(http.StatusTooManyRequests)
		h.charge(second, time.Minute)
		h.charge(second, time.Second) // it takes over the first's doubt
		time.Sleep(time.Minute)
		h.charge(first, time.Second)
		h.wantOneCharge(t, h.charge(second, time.Minute))
	})
}

func TestARestoredOperationHearsOfAnEarlierAnswerToItsSibling(t *testing.T) {
	for status, finding := range map[int]policy.Finding{http.StatusAccepted: policy.NotFound, http.StatusPaymentRequired: policy.Failed} {
		namedBubble(t, http.StatusText(status), func(t *testing.T) {
			p, sent, found := once(policy.Unkeyed()), 0, policy.NotFound
			p.Timeout.Settle, p.Answers.FollowAccepted = 5*time.Second, true
			h := holdTwice(t, 0)
			h.rt = over(baseFunc(func(*http.Request) (*http.Response, error) {
				time.Sleep(time.Millisecond)
				if sent++; sent == 2 {
					return reply(status), nil
				}
				return nil, io.ErrUnexpectedEOF
			}), p, transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
				return found, nil, nil
			}))
			h.charge(h.second, time.Second)
			ticket := h.secondOp.Ticket()
			h.charge(h.first, 6*time.Second)
			limit := time.Minute
			if finding == policy.Failed { // the decline is on record, and another request is on its way
				h.charge(h.first, 6*time.Second)
				limit = time.Second
			}
			before := sent
			found = finding
			restored, _, _ := policy.Restore(h.job, ticket)
			if got := h.charge(restored, limit); got.Outcome != policy.Unknown || sent != before {
				t.Errorf("got %v after %d more requests, want Unknown and none", got.Outcome, sent-before)
			}
		})
	}
}
