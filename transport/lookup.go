package transport

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
)

// WithLookup gives the chain a way to ask the named downstream what became of a
// write that is in doubt and cannot be repeated. The name of the default policy is "".
//
// The lookup gets a copy of the write, with its key, and with its body if the
// request has GetBody. It runs within the call's deadline. Its context lends the
// key to [policy.KeyOf], and cannot write through the chain.
//
//   - On [policy.Applied] the write is Succeeded, and the caller gets the lookup's
//     response. Every other response is closed.
//   - On [policy.Failed] it is Permanent.
//   - [policy.NotFound] is believed only from a lookup that began after the policy's
//     Timeout.Settle had passed. The write may then be sent again.
//   - After an error or [policy.Undecided] the lookup is asked again, as often as
//     the policy has attempts. Each error costs a token of the retry budget.
func WithLookup(downstream string, lookup func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error)) Option {
	return func(c *config) {
		if lookup == nil {
			c.invalid = errors.New("WithLookup: the lookup is nil")
		}
		c.hooks.bind("WithLookup", downstream).lookup = lookup
	}
}

var (
	errAnswerLost     = errors.New("the lookup found it applied, and gave no response")
	errLookupFailed   = errors.New("the lookup found that it failed")
	errLookupNotFound = errors.New("the lookup found no trace of it")
)

// lookUp asks the downstream's lookup about a write in doubt. again says that the
// write was not found, and may be sent once more.
func (x *exchange) lookUp(last *result) (_ *result, again bool) {
	write, ok := x.writeToLookUp(last)
	if !ok || interruption(x.req) != nil || x.timeLeft() <= 0 {
		return last, false
	}
	x.keep(last)

	// The context ends with the call's time, but outlives it for a response's body.
	ctx, cancel := context.WithCancel(x.req.Context())
	timer := time.AfterFunc(x.timeLeft(), cancel)
	var found *http.Response
	finding := x.call.op.LookUp(ctx, operation.Lookup{
		Settle: x.timeouts().Settle,
		Ask: func(ctx context.Context) (f safety.Finding) {
			(&result{resp: found}).discard()
			f, found = x.askLookup(ctx, write)
			return f
		},
		Pause: x.pauseLookup,
	})
	timer.Stop()
	if finding != safety.Applied {
		(&result{resp: found}).discard()
		found = nil
	}
	afterClose(found, cancel)

	r := &result{from: last.from, sendsBelow: last.sendsBelow}
	switch finding {
	case safety.Applied:
		if r.Outcome, r.resp = policy.Succeeded, found; found == nil {
			r.err = errAnswerLost
		}
	case safety.Failed:
		r.Verdict, r.err = verdictOf(policy.Permanent, policy.ReasonPermanent), errLookupFailed
	case safety.NotFound:
		r.Outcome, r.err = policy.Transient, errLookupNotFound
	default:
		return last, false
	}
	last.discard()
	x.call.latest.Store(found)
	return r, finding == safety.NotFound
}

// writeToLookUp returns the request that a lookup should ask about. The result is
// false unless it names the key and the key store that are in doubt.
func (x *exchange) writeToLookUp(last *result) (*http.Request, bool) {
	sender, sent := x, x.req
	if last.from != nil {
		sender, sent = last.from.x, &last.from.req
	}
	p, err := sender.protection()
	if op := x.call.op; err != nil || !op.CanLookUp() || !op.State().Concerns(p) || last.Stop == policy.ReasonKeyReused {
		return nil, false
	}
	write := sent.Clone(context.Background())
	if last.from == nil && x.key.add {
		write.Header = x.key.addTo(write.Header, new([1]string))
	}
	write.Body, write.GetBody, write.Pattern = http.NoBody, x.req.GetBody, ""
	return write, true
}

// askLookup puts one question, for a token that it gives back if there is an answer.
func (x *exchange) askLookup(ctx context.Context, write *http.Request) (safety.Finding, *http.Response) {
	if !x.spend() {
		return safety.Undecided, nil
	}
	write = write.Clone(ctx)
	if write.GetBody != nil {
		if body, err := write.GetBody(); err == nil && body != nil {
			write.Body = body
			defer body.Close()
		}
	}
	began := time.Now()
	finding, resp, err := x.bound().lookup(ctx, write)
	if resp != nil && resp.Body == nil {
		resp.Body = http.NoBody
	}
	if err != nil {
		finding = policy.Undecided
	}
	x.payForQuestion(err == nil)
	_ = began //EMIT
	return safety.Finding(finding), resp
}

func (x *exchange) pauseLookup(wait time.Duration, failures int) bool {
	if failures > 0 {
		wait, _ = x.to.policy.Retry.Wait(failures, 0)
	}
	next := safety.Situation{Attempts: failures, Max: x.to.policy.Retry.MaxAttempts, Wait: wait, TimeLeft: x.timeLeft()}
	return safety.Next(next) == safety.Again && x.canSpend() && x.sleep(wait) == nil
}
