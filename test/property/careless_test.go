package property_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// habit is how a careless caller makes one write, perhaps several times over.
type habit string

const (
	bareCall     habit = "a bare call, behind a wrapper that resends after a clean failure"
	loopInBegin  habit = "a loop inside Begin"
	loopOfDo     habit = "a loop of Do inside Begin"
	justDo       habit = "Do, on whatever context there is"
	innerBegin   habit = "a loop inside Begin, of a function with its own Begin"
	innerDerived habit = "a loop inside Begin, of a function that begins with a derived key"
	redelivered  habit = "Resume with a derived key, in one process after another"
	innerResumed habit = "the same, around a function with its own Begin"
	withTicket   habit = "a saved ticket, in one process after another"
	twoWorkers   habit = "Begin with a derived key, again and again"
)

// mishap comes between two tries.
type mishap string

const (
	nothing      mishap = "nothing"
	otherPolicy  mishap = "the policy is updated"
	failOver     mishap = "the caller changes hosts"
	layerMoves   mishap = "a layer changes hosts"
	longPause    mishap = "the keys expire"
	otherTenant  mishap = "the tenant changes"
	newTimestamp mishap = "the body gets a new timestamp"
)

// chore is one write that the caller means to make once.
type chore struct {
	Habit   habit
	Reuse   bool // it starts from the context that the chore before it left
	AsRead  bool // that context has been used for a search
	Blind   bool // it goes on trying after a success
	Mishaps []mishap
}

// mishaps are those that the habit gives the library the means to survive.
var mishaps = map[habit][]mishap{
	loopInBegin:  {nothing, otherPolicy, failOver, layerMoves, longPause, otherTenant, newTimestamp},
	loopOfDo:     {nothing, otherPolicy, failOver, layerMoves, longPause, otherTenant, newTimestamp},
	innerBegin:   {nothing, otherPolicy, longPause},
	innerDerived: {nothing, otherPolicy, failOver, layerMoves, longPause, otherTenant, newTimestamp},
	redelivered:  {nothing, newTimestamp},
	innerResumed: {nothing, otherPolicy, failOver, longPause, newTimestamp},
	withTicket:   {nothing, otherPolicy, failOver, layerMoves, longPause, otherTenant, newTimestamp},
	twoWorkers:   {nothing, newTimestamp},
}

func drawChore(t *rapid.T) chore {
	c := chore{
		Habit: pick(t, "habit", loopInBegin, withTicket, innerBegin, bareCall, loopOfDo, justDo, innerDerived, redelivered, innerResumed, twoWorkers),
		Reuse: pick(t, "reuse", true, false), AsRead: pick(t, "read", false, false, true), Blind: pick(t, "blind", false, true),
	}
	if possible := mishaps[c.Habit]; possible != nil {
		c.Mishaps = rapid.SliceOfN(rapid.SampledFrom(possible), 0, 3).Draw(t, "mishaps")
	}
	return c
}

func TestACarelessCallerIsNeverChargedTwiceNorMisled(t *testing.T) {
	seen := map[policy.Outcome]int{}
	rapid.Check(t, func(t *rapid.T) {
		s := &shopper{
			bank:     &bank{script: rapid.SliceOfN(rapid.SampledFrom(bankFaults), 0, 12).Draw(t, "faults")},
			attempts: pick(t, "attempts", 1, 3), keyed: pick(t, "keyed", true, false), host: "a.invalid", seen: seen,
		}
		chores := rapid.SliceOfN(rapid.Custom(drawChore), 1, 3).Draw(t, "chores")
		rapid.SyncTest(t, func(*rapid.T) { s.shop(chores) })
		if err := errors.Join(s.faults...); err != nil {
			t.Fatalf("%v\n%+v\n%s", err, chores, strings.Join(s.bank.log, "\n"))
		}
	})
	for _, outcome := range []policy.Outcome{policy.Succeeded, policy.Transient, policy.Permanent, policy.Unknown} {
		if !t.Failed() && !testing.Short() && seen[outcome] < 20 { // -short runs too few scenarios
			t.Errorf("only %d verdicts are %v", seen[outcome], outcome)
		}
	}
}

// shopper is the careless caller.
type shopper struct {
	bank     *bank
	rt       *transport.Transport
	attempts int
	keyed    bool

	host, movedTo, tenant string
	stamp                 int
	order                 string // the write that is being made
	ticket                string

	faults []error
	seen   map[policy.Outcome]int
}

func (s *shopper) policy() policy.Policy {
	return policy.Policy{
		Keyed: s.keyed, Key: policy.Key{Retention: bankRetention},
		Retry: policy.Retries{MaxAttempts: s.attempts}, Breaker: policy.Breaker{Disabled: true},
	}
}

func (s *shopper) shop(chores []chore) {
	moving := func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(req *http.Request) (*http.Response, error) {
			if s.movedTo != "" {
				req = req.Clone(req.Context())
				req.Host, req.URL.Host = s.movedTo, s.movedTo
			}
			return next.RoundTrip(req)
		})
	}
	s.rt = transport.MustNew(s.policy(), transport.WithBase(s.bank), transport.WithAttemptLayers(moving))

	ctx := context.Background()
	for i, c := range chores {
		// Only a habit that declares a write can be told from what the context was for.
		if !c.Reuse || c.Habit == bareCall {
			ctx = context.Background()
		}
		if c.AsRead && c.Habit != bareCall {
			ctx = transport.AsRead(ctx)
		}
		s.order, s.ticket = fmt.Sprint("order-", i), ""
		ctx = s.do(ctx, c)
		if n := s.bank.applied[s.order]; n > 1 {
			s.faults = append(s.faults, fmt.Errorf("%s was applied %d times", s.order, n))
		}
	}
}

// do makes the write, and returns the context that it leaves behind.
func (s *shopper) do(outer context.Context, c chore) context.Context {
	key := idempotencykey.Derive(s.order)
	ctx, op := outer, (*policy.Operation)(nil)
	if c.Habit == loopInBegin || c.Habit == loopOfDo || c.Habit == innerBegin || c.Habit == innerDerived {
		ctx, op = policy.Begin(outer, "")
	}
	for _, m := range append([]mishap{nothing}, c.Mishaps...) {
		s.suffer(m)
		var err error
		switch c.Habit {
		case bareCall:
			s.resendAfterCleanFailures(ctx)
		case loopInBegin:
			err = s.charge(ctx)
		case loopOfDo, justDo:
			_, err = policy.Do(ctx, s.policy(), func(ctx context.Context) (int, error) { return 0, s.charge(ctx) })
			s.judge("Do", policy.OutcomeOf(err))
		case innerBegin:
			err = s.chargeInOwnOperation(ctx, "")
		case innerDerived:
			err = s.chargeInOwnOperation(ctx, key)
		case redelivered:
			ctx, op = policy.Resume(outer, key)
			err = s.charge(ctx)
		case innerResumed:
			ctx, op = policy.Resume(outer, key)
			err = s.chargeInOwnOperation(ctx, "")
		case withTicket:
			ctx, op = s.takeUp(outer)
			err = s.charge(ctx)
		case twoWorkers:
			// It lies about the key being new, so only what the bank shows can count.
			s.bank.showsKeys = true
			ctx, op = policy.Begin(outer, key)
			err = s.charge(ctx)
			s.bank.showsKeys = false
		}
		if op != nil {
			s.judge("the operation", op.Report(err).Outcome)
		}
		if err == nil && !c.Blind {
			break
		}
	}
	return ctx
}

func (s *shopper) suffer(m mishap) {
	switch m {
	case otherPolicy:
		s.keyed = !s.keyed
		if err := s.rt.Update(s.policy()); err != nil {
			s.faults = append(s.faults, err)
		}
	case failOver:
		s.host = "b" + s.host
	case layerMoves:
		s.movedTo = "c" + s.movedTo + s.host
	case longPause:
		time.Sleep(bankRetention)
	case otherTenant:
		s.tenant += "t"
	case newTimestamp:
		s.stamp++
	case nothing:
	}
}

func (s *shopper) takeUp(ctx context.Context) (context.Context, *policy.Operation) {
	var op *policy.Operation
	var err error
	if s.ticket == "" {
		ctx, op = policy.Begin(ctx, "")
	} else if ctx, op, err = policy.Restore(ctx, s.ticket); err != nil {
		s.faults = append(s.faults, err)
	}
	order := s.order
	op.OnTicket(func(_ context.Context, ticket string) error {
		if order == s.order {
			s.ticket = ticket
		}
		return nil
	})
	return ctx, op
}

func (s *shopper) chargeInOwnOperation(ctx context.Context, key string) error {
	ctx, op := policy.Begin(ctx, key)
	rep := op.Report(s.charge(ctx))
	s.judge("the inner operation", rep.Outcome)
	return rep.Err()
}

func (s *shopper) post(ctx context.Context) (*http.Response, error) {
	body := strings.NewReader(fmt.Sprint("at=", s.stamp))
	req, _ := http.NewRequestWithContext(transport.ForTenant(ctx, s.tenant), http.MethodPost, "http://"+s.host+"/"+s.order, body)
	req.Header.Set(tenantHeader, s.tenant)
	resp, err := (&http.Client{Transport: s.rt}).Do(req)
	discard(resp, err)
	s.judge("the report", transport.ReportOf(resp, err).Outcome)
	if err == nil && resp.StatusCode/100 == 2 {
		s.judge("the status", policy.Succeeded)
	}
	return resp, err
}

func (s *shopper) charge(ctx context.Context) error { return transport.ReportOf(s.post(ctx)).Err() }

// resendAfterCleanFailures never reads a report. Over plain net/http it is safe.
func (s *shopper) resendAfterCleanFailures(ctx context.Context) {
	for range 3 {
		resp, err := s.post(ctx)
		if !errors.Is(err, syscall.ECONNREFUSED) && (err != nil || resp.StatusCode/100 != 4) {
			return
		}
		s.judge("err and the status", policy.Transient)
	}
}

func (s *shopper) judge(who string, outcome policy.Outcome) {
	s.seen[outcome]++
	if applied := s.bank.applied[s.order] > 0; outcome != policy.Unknown && applied != (outcome == policy.Succeeded) {
		s.faults = append(s.faults, fmt.Errorf("%s calls %s %v; applied: %t", who, s.order, outcome, applied))
	}
}
