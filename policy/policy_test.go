package policy_test

import (
	"encoding/json"
	"math"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
)

func TestABadFieldIsNamedWithItsValueAndRange(t *testing.T) {
	for want, spoil := range map[string]func(*policy.Policy){
		`key.header is "Idem Key", want a header's name`:         func(p *policy.Policy) { p.Key.Header = "Idem Key" },
		`key.header is "Authorization:…", want a header's name`:  func(p *policy.Policy) { p.Key.Header = "Authorization: Bearer secret" },
		"key.maxLength is 8, want 36 to 255":                     func(p *policy.Policy) { p.Key.MaxLength = 8 },
		`key.methods is "PO ST", want methods such as POST`:      func(p *policy.Policy) { p.Key.Methods = policy.Methods("PO ST") },
		"answers.refusals is 200, want statuses from 400 to 599": func(p *policy.Policy) { p.Answers.Refusals = policy.Statuses(503, 200) },
		"answers.final is [503], want no status that is also in answers.refusals": func(p *policy.Policy) {
			p.Answers.Refusals, p.Answers.Final = policy.Statuses(503), policy.Statuses(503)
		},
		"retry.maxAttempts is -1, want 1 to 100":       func(p *policy.Policy) { p.Retry.MaxAttempts = -1 },
		"retry.maxAttempts is 101, want 1 to 100":      func(p *policy.Policy) { p.Retry.MaxAttempts = 101 },
		"retry.backoff.fixed is -1s, want 0s or more":  func(p *policy.Policy) { p.Retry.Backoff = policy.Fixed(-time.Second) },
		"retry.backoff.max is 1s, want 1m0s or more":   func(p *policy.Policy) { p.Retry.Backoff = policy.Exponential(time.Minute, time.Second) },
		"retry.maxRetryAfter is -1s, want 0s or more":  func(p *policy.Policy) { p.Retry.MaxRetryAfter = -time.Second },
		"retry.budget.tokens is -1, want 1 to 1000000": func(p *policy.Policy) { p.Retry.Budget.Tokens = -1 },
		"timeout.total is -1s, want 0s or more":        func(p *policy.Policy) { p.Timeout.Total = -time.Second },
		"timeout.attempt is -1s, want 0s or more":      func(p *policy.Policy) { p.Timeout.Attempt = -time.Second },
		"timeout.bodyIdle is -1s, want 0s or more":     func(p *policy.Policy) { p.Timeout.BodyIdle = -time.Second },
		"rate.perSecond is NaN, want 0 to 1e+12":       func(p *policy.Policy) { p.Rate.PerSecond = math.NaN() },
		"rate.burst is -1, want 1 or more":             func(p *policy.Policy) { p.Rate.Burst = -1 },
		"breaker.failures is -1, want 1 to 1000000000": func(p *policy.Policy) { p.Breaker.Failures = -1 },
		"breaker.ratio is 50, want 0 to 1":             func(p *policy.Policy) { p.Breaker.Ratio = 50 },
		"breaker.openFor is 5ns, want 1ms or more":     func(p *policy.Policy) { p.Breaker.OpenFor = 5 },
		"bulkhead.maxInFlight is -1, want 0 or more":   func(p *policy.Policy) { p.Bulkhead.MaxInFlight = -1 },
		"hedge.after is -1s, want 0s or more":          func(p *policy.Policy) { p.Hedge.After = -time.Second },
	} {
		var p policy.Policy
		spoil(&p)
		if err := p.Validate(); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTheDefaults(t *testing.T) {
	want := policy.Policy{
		Key:     policy.Key{Header: "Idempotency-Key", MaxLength: 255},
		Answers: policy.Answers{ReplayHeader: "Idempotent-Replayed"},
		Retry: policy.Retries{
			MaxAttempts: 4, Backoff: policy.Exponential(200*time.Millisecond, 10*time.Second), MaxRetryAfter: time.Minute,
			Budget: policy.Budget{Tokens: 100, PerSuccess: 0.2, PerSecond: 0.01},
		},
		Timeout:  policy.Timeouts{Total: 30 * time.Second, Attempt: 10 * time.Second, BodyIdle: time.Minute},
		Rate:     policy.Rate{Burst: 1, TenantBurst: 1},
		Remember: policy.Remember{Hosts: 100_000, Tenants: 100_000},
		Breaker:  policy.Breaker{Failures: 20, SlowFailures: 4, FailingFor: time.Second, OpenFor: time.Second, MinAttempts: 50, Window: 30 * time.Second},
	}
	if got := policy.Unkeyed().WithDefaults(); got != want || got.WithDefaults() != want || policy.Unkeyed() != (policy.Policy{}) {
		t.Errorf("got %+v", got)
	}
}

func TestWaitsDoubleWithJitterUpToTheCap(t *testing.T) {
	for attempts, nominal := range map[int]time.Duration{1: 200 * time.Millisecond, 3: 800 * time.Millisecond, 7: 10 * time.Second, 100: 10 * time.Second} {
		least, most := policy.Forever, time.Duration(0)
		for range 2000 {
			wait, _ := policy.Retries{}.Wait(attempts, 0)
			least, most = min(least, wait), max(most, wait)
		}
		if least < nominal/2 || least > nominal*6/10 || most > nominal*3/2 || most < nominal*14/10 {
			t.Errorf("after %d attempts: waits from %v to %v around %v", attempts, least, most, nominal)
		}
	}
	if wait, _ := (policy.Retries{Backoff: policy.Fixed(0)}).Wait(1, 0); wait != 0 {
		t.Errorf("Fixed(0) waits %v", wait)
	}
	endless := policy.Retries{Backoff: policy.Exponential(time.Hour, policy.Forever), MaxRetryAfter: policy.Forever}
	if wait, ok := endless.Wait(100, policy.Forever); wait != policy.Forever || !ok {
		t.Errorf("the longest wait is %v", wait)
	}
}

func TestDecide(t *testing.T) {
	type row struct{ left, leftHarmless, spent policy.Decision }
	for outcome, want := range map[policy.Outcome]row{
		policy.Succeeded: {policy.Continue, policy.Continue, policy.Continue},
		policy.Transient: {policy.Retry, policy.Retry, policy.Compensate},
		policy.Permanent: {policy.Compensate, policy.Compensate, policy.Compensate},
		policy.Unknown:   {policy.Halt, policy.Retry, policy.Halt},
		99:               {policy.Halt, policy.Halt, policy.Halt},
	} {
		got := row{
			policy.Decide(policy.Situation{Outcome: outcome, Attempt: 1, MaxAttempts: 3}),
			policy.Decide(policy.Situation{Outcome: outcome, Attempt: 2, MaxAttempts: 3, Idempotent: true}),
			policy.Decide(policy.Situation{Outcome: outcome, Attempt: 3, MaxAttempts: 3, Idempotent: true}),
		}
		if got != want || (policy.Report{Outcome: outcome}).Decision() != want.spent {
			t.Errorf("%d: got %v, want %v", outcome, got, want)
		}
	}
}

func TestOutcomesAndDecisionsAreStoredAsText(t *testing.T) {
	const stored = `{"O":["unknown","succeeded","transient","permanent"],"D":["halt","continue","retry","compensate"]}`
	type record struct {
		O [4]policy.Outcome
		D [4]policy.Decision
	}
	want := record{
		O: [4]policy.Outcome{0, policy.Succeeded, policy.Transient, policy.Permanent},
		D: [4]policy.Decision{0, policy.Continue, policy.Retry, policy.Compensate},
	}
	var got record
	if err := json.Unmarshal([]byte(stored), &got); err != nil || got != want {
		t.Errorf("read %v, %v", got, err)
	}
	if text, _ := json.Marshal(want); string(text) != stored {
		t.Errorf("wrote %s", text)
	}
	if err := new(policy.Outcome).UnmarshalText([]byte("failed")); err == nil {
		t.Error(`"failed" was read as an outcome`)
	}
}
