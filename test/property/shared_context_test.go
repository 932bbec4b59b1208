package property_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// errand is one of several writes that a careless caller makes on one context. Each
// goes to a downstream of its own.
type errand struct {
	Way              string // "a call", "Do around a call" or "Do by other means"
	Keyed, HasLookup bool

	name    string
	applied int
	keys    map[string]bool
}

// outing is the caller, and the downstreams as they really are.
type outing struct {
	fates  []string
	story  []string
	faults []error
}

// arrive applies a write as the next fate says, and returns its status, or 0 if
// the answer is lost.
func (o *outing) arrive(e *errand, key string) int {
	fate := "served"
	if len(o.fates) > 0 {
		fate, o.fates = o.fates[0], o.fates[1:]
	}
	o.story = append(o.story, fmt.Sprintf("  %s under %q: %s", e.name, key, fate))
	if (fate == "served" || fate == "answer lost") && (!e.Keyed || !e.keys[key]) {
		e.applied, e.keys[key] = e.applied+1, true
	}
	return map[string]int{"served": http.StatusCreated, "throttled": http.StatusTooManyRequests, "declined": http.StatusPaymentRequired}[fate]
}

func (e *errand) policy() policy.Policy {
	return policy.Policy{
		Keyed: e.Keyed, Retry: policy.Retries{MaxAttempts: 2}, Breaker: policy.Breaker{Disabled: true},
		Timeout: policy.Timeouts{Settle: time.Second},
	}
}

func (o *outing) write(ctx context.Context, e *errand) error {
	if e.Way == "Do by other means" {
		key := ""
		if e.Keyed {
			key = policy.KeyOf(ctx)
		}
		return map[int]error{
			0:                          io.ErrUnexpectedEOF,
			http.StatusTooManyRequests: policy.Mark(errors.New("throttled"), policy.Transient),
			http.StatusPaymentRequired: policy.Mark(errors.New("declined"), policy.Permanent),
		}[o.arrive(e, key)]
	}
	rt := transport.MustNew(e.policy(), transport.WithBase(roundTripFunc(func(req *http.Request) (*http.Response, error) {
		if status := o.arrive(e, req.Header.Get(idempotencykey.Header)); status != 0 {
			return &http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody, Request: req}, nil
		}
		return nil, io.ErrUnexpectedEOF
	})))
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+e.name+".invalid/"+e.name, strings.NewReader("x"))
	return transport.ReportOf(rt.RoundTrip(req)).Err()
}

// try makes the nth errand, whose function is a literal of its own, as in real code.
func (o *outing) try(ctx context.Context, n int, e *errand) error {
	if e.Way == "a call" {
		return o.write(ctx, e)
	}
	var options []policy.DoOption
	if e.HasLookup {
		options = append(options, policy.Lookup(func(context.Context) (policy.Finding, int, error) {
			o.story = append(o.story, "  "+e.name+" is looked up")
			return map[bool]policy.Finding{true: policy.Applied, false: policy.NotFound}[e.applied > 0], 0, nil
		}))
	}
	_, err := policy.Do(ctx, e.policy(), []func(context.Context) (int, error){
		func(ctx context.Context) (int, error) { return 0, o.write(ctx, e) },
		func(ctx context.Context) (int, error) { return 1, o.write(ctx, e) },
		func(ctx context.Context) (int, error) { return 2, o.write(ctx, e) },
	}[n], options...)
	return err
}

// deliver tries the errands in the given order, and leaves out those that have succeeded.
func (o *outing) deliver(ctx context.Context, errands []*errand, order []int, seen map[policy.Outcome]int) {
	succeeded := map[int]bool{}
	for _, n := range order {
		if succeeded[n] {
			continue
		}
		e := errands[n]
		err := o.try(ctx, n, e)
		outcome := policy.OutcomeOf(err)
		o.story = append(o.story, fmt.Sprintf("%s: %v", e.name, err))
		succeeded[n] = err == nil
		seen[outcome]++
		if e.applied > 1 || outcome != policy.Unknown && (outcome == policy.Succeeded) != (e.applied == 1) {
			o.faults = append(o.faults, fmt.Errorf("%s is called %v, and was applied %d times", e.name, outcome, e.applied))
		}
	}
}

func TestWritesThatShareAContextAreNeverRepeatedNorConfused(t *testing.T) {
	seen := map[policy.Outcome]int{}
	rapid.Check(t, func(t *rapid.T) {
		o := &outing{fates: rapid.SliceOfN(rapid.SampledFrom([]string{"served", "answer lost", "request lost", "throttled", "declined"}), 0, 8).Draw(t, "fates")}
		var errands []*errand
		for _, name := range []string{"pay", "publish", "mail"} {
			errands = append(errands, &errand{
				Way:   pick(t, "way", "Do by other means", "Do around a call", "a call"),
				Keyed: pick(t, "keyed", true, false), HasLookup: pick(t, "lookup", true, false), name: name, keys: map[string]bool{},
			})
		}
		start := pick(t, "start", "Begin", "Resume", "a ticket")
		orders := rapid.SliceOfN(rapid.SliceOfN(rapid.IntRange(0, 2), 1, 5), 1, 3).Draw(t, "deliveries")
		rapid.SyncTest(t, func(*rapid.T) {
			ticket := ""
			for i, order := range orders {
				ctx, op := policy.Begin(context.Background(), "")
				switch {
				case start == "Begin" && i > 0:
					return
				case start == "Resume":
					ctx, op = policy.Resume(context.Background(), "order-9")
				case ticket != "":
					ctx, op, _ = policy.Restore(context.Background(), ticket)
				}
				if start == "a ticket" {
					op.OnTicket(func(_ context.Context, newest string) error { ticket = newest; return nil })
				}
				o.story = append(o.story, "a delivery")
				o.deliver(ctx, errands, order, seen)
				outcome := op.Report(policy.Mark(errors.New("a later step failed"), policy.Transient)).Outcome
				applied := slices.ContainsFunc(errands, func(e *errand) bool { return e.applied > 0 })
				if i == 0 && applied && outcome != policy.Succeeded && outcome != policy.Unknown {
					o.faults = append(o.faults, fmt.Errorf("the work as a whole is called %v", outcome))
				}
			}
		})
		if err := errors.Join(o.faults...); err != nil {
			t.Fatalf("%v\n%s", err, strings.Join(o.story, "\n"))
		}
	})
	for _, outcome := range []policy.Outcome{policy.Succeeded, policy.Transient, policy.Permanent, policy.Unknown} {
		if !t.Failed() && !testing.Short() && seen[outcome] < 20 { // -short runs too few scenarios
			t.Errorf("only %d verdicts are %v", seen[outcome], outcome)
		}
	}
}
