package policy

import (
	"cmp"
	"net/http"
	"net/textproto"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/internal/field"
	"github.com/saferetry/saferetry/internal/hostmap"
	"github.com/saferetry/saferetry/internal/trip"
)

// WithDefaults returns p with each zero field set to its default, which is the
// policy that takes effect.
func (p Policy) WithDefaults() Policy {
	p.Key.Header = textproto.CanonicalMIMEHeaderKey(cmp.Or(p.Key.Header, idempotencykey.Header))
	p.Key.MaxLength = cmp.Or(p.Key.MaxLength, idempotencykey.MaxLength)
	p.Answers.ReplayHeader = textproto.CanonicalMIMEHeaderKey(cmp.Or(p.Answers.ReplayHeader, "Idempotent-Replayed"))
	p.Answers.RetryHeader = textproto.CanonicalMIMEHeaderKey(p.Answers.RetryHeader)
	p.Retry = p.Retry.withDefaults()
	p.Timeout.Total = cmp.Or(p.Timeout.Total, 30*time.Second)
	p.Timeout.Attempt = cmp.Or(p.Timeout.Attempt, 10*time.Second)
	p.Timeout.BodyIdle = cmp.Or(p.Timeout.BodyIdle, time.Minute)
	p.Rate.Burst = cmp.Or(p.Rate.Burst, 1)
	p.Rate.TenantBurst = cmp.Or(p.Rate.TenantBurst, 1)
	p.Remember.Hosts = cmp.Or(p.Remember.Hosts, hostmap.DefaultLimit)
	p.Remember.Tenants = cmp.Or(p.Remember.Tenants, hostmap.DefaultLimit)

	rule := p.Breaker.rule().WithDefaults()
	p.Breaker.Failures, p.Breaker.FailingFor, p.Breaker.OpenFor = rule.Failures, rule.FailingFor, rule.OpenFor
	p.Breaker.SlowFailures, p.Breaker.MinAttempts, p.Breaker.Window = rule.SlowFailures, rule.MinAttempts, rule.Window
	return p
}

func (r Retries) withDefaults() Retries {
	r.MaxAttempts = cmp.Or(r.MaxAttempts, 4)
	r.Backoff = cmp.Or(r.Backoff, Exponential(200*time.Millisecond, 10*time.Second))
	r.MaxRetryAfter = cmp.Or(r.MaxRetryAfter, time.Minute)
	r.Budget.Tokens = cmp.Or(r.Budget.Tokens, 100)
	r.Budget.PerSuccess = cmp.Or(r.Budget.PerSuccess, 0.2)
	r.Budget.PerSecond = cmp.Or(r.Budget.PerSecond, 0.01)
	return r
}

func (b Breaker) rule() trip.Rule {
	return trip.Rule{
		Failures: b.Failures, SlowFailures: b.SlowFailures, FailingFor: b.FailingFor, OpenFor: b.OpenFor,
		Ratio: b.Ratio, MinAttempts: b.MinAttempts, Window: b.Window,
	}
}

// Validate returns an error that names the first bad field, its value and its
// range, or nil.
func (p Policy) Validate() error {
	p = p.WithDefaults()
	return cmp.Or(
		field.HeaderName("key.header", p.Key.Header),
		field.Range("key.maxLength", p.Key.MaxLength, len(uuidShape), idempotencykey.MaxLength),
		field.HeaderName("key.firstSentHeader", p.Key.FirstSentHeader),
		p.Key.Methods.check("key.methods"),
		checkRetention(p.Key.Retention),
		p.Answers.check(),
		p.Proxy.check(),
		field.Range("retry.maxAttempts", p.Retry.MaxAttempts, 1, 100),
		p.Retry.Backoff.check(),
		field.AtLeast("retry.maxRetryAfter", p.Retry.MaxRetryAfter, 0),
		field.Range("retry.budget.tokens", p.Retry.Budget.Tokens, 1, 1_000_000),
		field.Range("retry.budget.perSuccess", p.Retry.Budget.PerSuccess, 0, 100),
		field.Range("retry.budget.perSecond", p.Retry.Budget.PerSecond, 0, 100_000),
		field.AtLeast("timeout.total", p.Timeout.Total, 0),
		field.AtLeast("timeout.attempt", p.Timeout.Attempt, 0),
		field.AtLeast("timeout.bodyIdle", p.Timeout.BodyIdle, 0),
		field.AtLeast("timeout.settle", p.Timeout.Settle, 0),
		field.Range("rate.perSecond", p.Rate.PerSecond, 0, 1e12),
		field.AtLeast("rate.burst", p.Rate.Burst, 1),
		field.Range("rate.perTenant", p.Rate.PerTenant, 0, 1e12),
		field.AtLeast("rate.tenantBurst", p.Rate.TenantBurst, 1),
		p.Breaker.rule().Check(),
		field.AtLeast("bulkhead.maxInFlight", p.Bulkhead.MaxInFlight, 0),
		field.AtLeast("bulkhead.maxQueue", p.Bulkhead.MaxQueue, 0),
		field.AtLeast("hedge.after", p.Hedge.After, 0),
		p.Fallback.check(),
		field.Range("remember.hosts", p.Remember.Hosts, 1, hostmap.HighestLimit),
		field.Range("remember.tenants", p.Remember.Tenants, 1, hostmap.HighestLimit),
	)
}

// checkRetention refuses a number of seconds that was given without its unit.
func checkRetention(retention time.Duration) error {
	if retention == 0 || retention >= time.Millisecond {
		return nil
	}
	return &field.Error{Name: "key.retention", Value: retention.String(), Want: "1ms or more, or 0 if it is not known"}
}

// uuidShape is as long as the keys that we make, which every policy must allow.
const uuidShape = "00000000-0000-0000-0000-000000000000"

func (a Answers) check() error {
	inProgress := a.InProgress
	if inProgress == Statuses(http.StatusConflict) {
		inProgress = StatusSet{} // Final may override this, as it may the default
	}
	return cmp.Or(
		a.Errors.check(),
		a.Refusals.check("answers.refusals"),
		a.Throttles.check("answers.throttles"),
		a.Final.check("answers.final"),
		a.Doubtful.check("answers.doubtful"),
		a.InProgress.check("answers.inProgress"),
		a.Final.checkApart("answers.final", a.Refusals, "answers.refusals"),
		a.Final.checkApart("answers.final", inProgress, "answers.inProgress"),
		a.Doubtful.checkApart("answers.doubtful", a.Refusals, "answers.refusals"),
		a.Doubtful.checkApart("answers.doubtful", a.Final, "answers.final"),
		field.HeaderName("answers.replayHeader", a.ReplayHeader),
		field.HeaderName("answers.retryHeader", a.RetryHeader),
		field.AtLeast("answers.defaultRetryAfter", a.DefaultRetryAfter, 0),
	)
}
