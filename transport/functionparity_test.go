package transport_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
)

// sdkAPI is a server with a ledger. An SDK reaches it through the chain, or by its own client.
type sdkAPI struct {
	p      policy.Policy
	status func(n int) int
	ledger map[string]int
	keys   map[string]time.Time
	n      int
	rt     http.RoundTripper
}

func newSDKAPI(p policy.Policy, chain bool, status func(int) int) *sdkAPI {
	a := &sdkAPI{p: p, status: status, ledger: map[string]int{}, keys: map[string]time.Time{}}
	if chain {
		a.rt = over(served(a), p)
	}
	return a
}

func (a *sdkAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.n++
	key, status := r.Header.Get("Idempotency-Key"), a.status(a.n)
	at, known := a.keys[key]
	if !a.p.Keyed || !known || a.p.Key.Retention > 0 && time.Since(at) > a.p.Key.Retention {
		a.ledger[r.URL.Path]++
		if status == 200 || !a.p.Key.SuccessOnly {
			a.keys[key] = time.Now()
		}
	}
	w.WriteHeader(status)
}

//go:noinline
func (a *sdkAPI) send(ctx context.Context, path string) error {
	_, err := policy.Do(ctx, a.p, func(ctx context.Context) (int, error) {
		req := request(ctx, "POST", "http://a.test"+path, "x")
		if a.rt != nil {
			return 0, callThrough(a.rt, req).Err()
		}
		req.Header.Set("Idempotency-Key", policy.KeyOf(ctx))
		rec := httptest.NewRecorder()
		if a.ServeHTTP(rec, req); rec.Code != 200 {
			return 0, errors.New(rec.Result().Status)
		}
		return 0, nil
	})
	return err
}

func withAndWithoutChain(t *testing.T, name string, f func(t *testing.T, chain bool)) {
	namedBubble(t, name+"/chain", func(t *testing.T) { f(t, true) })
	namedBubble(t, name+"/function", func(t *testing.T) { f(t, false) })
}

func firstFails(n int) int {
	if n == 1 {
		return 500
	}
	return 200
}

func keptOnSuccess() policy.Policy {
	p := once(policy.Keyed())
	p.Key.SuccessOnly = true
	return p
}

func TestTheOutermostWritesDoubtGoesDown(t *testing.T) {
	for _, how := range []string{"Begin", "Resume"} {
		withAndWithoutChain(t, how, func(t *testing.T, chain bool) {
			p := policy.Unkeyed()
			if how == "Resume" {
				p = keptOnSuccess()
			}
			a, ctx := newSDKAPI(p, chain, firstFails), t.Context()
			var err error
			for range 3 {
				if how == "Begin" {
					ctx, _ = policy.Begin(ctx, "")
				} else {
					ctx, _ = policy.Resume(ctx, idempotencykey.Derive("order-9"))
				}
				if err = a.send(ctx, "/pay"); err == nil {
					break
				}
			}
			if a.ledger["/pay"] != 1 {
				t.Errorf("ledger %v, err %v", a.ledger, err)
			}
		})
	}
}

// The job's first write succeeds, and a later step fails, so the loop runs the job again.
func TestASuccessUnderADerivedKeyIsRemembered(t *testing.T) {
	for _, how := range []string{"Resume past retention", "unkeyed Begin"} {
		withAndWithoutChain(t, how, func(t *testing.T, chain bool) {
			p, start := once(policy.Keyed()), policy.Resume
			p.Key.Retention = 10 * time.Minute
			if how == "unkeyed Begin" {
				p, start = policy.Unkeyed(), policy.Begin
			}
			a := newSDKAPI(p, chain, func(int) int { return 200 })
			guard, _ := policy.Begin(t.Context(), "")
			for range 4 {
				ctx, _ := start(guard, idempotencykey.Derive("order-9", "pay"))
				_ = a.send(ctx, "/pay")
				time.Sleep(4 * time.Minute)
			}
			if a.ledger["/pay"] != 1 {
				t.Errorf("ledger %v", a.ledger)
			}
		})
	}
}

func TestADerivedKeyIsKnownAgainOnAUsedContext(t *testing.T) {
	withAndWithoutChain(t, "spent", func(t *testing.T, chain bool) {
		used, _ := policy.Begin(t.Context(), "")
		_ = newSDKAPI(policy.Keyed(), true, func(int) int { return 200 }).send(used, "/order")
		a := newSDKAPI(keptOnSuccess(), chain, firstFails)
		for range 2 {
			ctx, _ := policy.Resume(used, idempotencykey.Derive("order-9", "pay"))
			_ = a.send(ctx, "/pay")
		}
		if a.ledger["/pay"] != 1 {
			t.Errorf("ledger %v", a.ledger)
		}
	})
}

// Each item has its own ticket, as the manual says. One is left in doubt.
func TestWritesWithATicketEachHoldUpNoOther(t *testing.T) {
	for _, how := range []string{"inside an operation", "worker assigns to ctx"} {
		withAndWithoutChain(t, how, func(t *testing.T, chain bool) {
			a := newSDKAPI(policy.Unkeyed(), chain, func(n int) int {
				if n == 2 {
					return 500
				}
				return 200
			})
			job := t.Context()
			if how == "inside an operation" {
				job, _ = policy.Begin(job, "")
			}
			var err error
			for i := range 5 {
				ctx, op := policy.Begin(job, "")
				op.OnTicket(func(context.Context, string) error { return nil })
				err = a.send(ctx, fmt.Sprint("/mail/", i))
				if how != "inside an operation" {
					job = ctx
				}
			}
			if len(a.ledger) != 5 {
				t.Errorf("ledger %v, %v: %v", a.ledger, policy.OutcomeOf(err), err)
			}
		})
	}
}

func TestAWriteWithItsOwnTicketDoesNotSpendTheJobs(t *testing.T) {
	withAndWithoutChain(t, "", func(t *testing.T, chain bool) {
		var job ticketedJob
		ctx := job.deliver(t)
		inner, op := policy.Begin(ctx, "")
		op.OnTicket(func(context.Context, string) error { return nil })
		_ = newSDKAPI(keptOnSuccess(), chain, firstFails).send(inner, "/pay")
		b := newSDKAPI(policy.Keyed(), true, func(int) int { return 200 })
		ctx, _ = policy.Resume(job.deliver(t), idempotencykey.Derive("order-9", "publish"))
		if err := b.send(ctx, "/publish"); err != nil {
			t.Errorf("ledger %v: %v", b.ledger, err)
		}
	})
}

func TestANewKeyDoesNotInheritAnothersAge(t *testing.T) {
	withAndWithoutChain(t, "", func(t *testing.T, chain bool) {
		p := once(policy.Keyed())
		p.Key.Retention = 10 * time.Minute
		a, ctx := newSDKAPI(p, chain, firstFails), t.Context()
		var err error
		for i := range 8 {
			ctx, _ = policy.Resume(ctx, idempotencykey.Derive("order", fmt.Sprint(i)))
			err = a.send(ctx, fmt.Sprint("/pay/", i))
			time.Sleep(4 * time.Minute)
		}
		if len(a.ledger) != 8 {
			t.Errorf("ledger %v: %v", a.ledger, err)
		}
	})
}
