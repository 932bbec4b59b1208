package policyfile

import (
	"errors"

	"go.yaml.in/yaml/v3"

	"github.com/saferetry/saferetry/policy"
)

// policyFields is the schema of a policy: each field of p, spelled as
// [policy.Policy.Validate] spells it.
func policyFields(p *policy.Policy, where lines) []setting {
	return []setting{
		{name: "keyed", set: into(&p.Keyed, boolean)},
		{name: "requireOperation", set: into(&p.RequireOperation, boolean)},
		{name: "harmless", set: into(&p.Harmless, boolean)},
		{name: "key", fields: keyFields(&p.Key)},
		{name: "answers", fields: answerFields(&p.Answers)},
		{name: "proxy", fields: []setting{
			{name: "name", set: into(&p.Proxy.Name, text)},
			{name: "envoy", set: into(&p.Proxy.Envoy, boolean)},
			{name: "cloudflare", set: into(&p.Proxy.Cloudflare, boolean)},
		}},
		{name: "retry", fields: retryFields(&p.Retry, where)},
		{name: "timeout", fields: timeoutFields(&p.Timeout)},
		{name: "rate", fields: []setting{
			{name: "perSecond", set: into(&p.Rate.PerSecond, number)},
			{name: "burst", set: into(&p.Rate.Burst, nonZero(whole, "1 or more"))},
			{name: "followServer", set: into(&p.Rate.FollowServer, boolean)},
			{name: "perTenant", set: into(&p.Rate.PerTenant, number)},
			{name: "tenantBurst", set: into(&p.Rate.TenantBurst, nonZero(whole, "1 or more"))},
		}},
		{name: "breaker", fields: breakerFields(&p.Breaker)},
		{name: "bulkhead", fields: []setting{
			{name: "maxInFlight", set: into(&p.Bulkhead.MaxInFlight, whole)},
			{name: "maxQueue", set: into(&p.Bulkhead.MaxQueue, whole)},
			{name: "adaptive", set: into(&p.Bulkhead.Adaptive, boolean)},
		}},
		{name: "hedge", fields: []setting{
			{name: "after", set: into(&p.Hedge.After, duration)},
		}},
		{name: "fallback", fields: []setting{
			{name: "status", set: into(&p.Fallback.Status, whole)},
			{name: "body", set: into(&p.Fallback.Body, verbatim)},
			{name: "contentType", set: into(&p.Fallback.ContentType, text)},
			{name: "disabled", set: into(&p.Fallback.Disabled, boolean)},
		}},
		{name: "remember", fields: []setting{
			{name: "hosts", set: into(&p.Remember.Hosts, nonZero(whole, "1 or more"))},
			{name: "tenants", set: into(&p.Remember.Tenants, nonZero(whole, "1 or more"))},
		}},
	}
}

func keyFields(k *policy.Key) []setting {
	const off = "; key.disabled sends no key"
	return []setting{
		{name: "disabled", set: into(&k.Disabled, boolean)},
		{name: "inBody", set: into(&k.InBody, boolean)},
		{name: "header", set: into(&k.Header, nonZero(text, "a header's name"+off))},
		{name: "maxLength", set: into(&k.MaxLength, nonZero(whole, "the length of the longest key"+off))},
		{name: "quoted", set: into(&k.Quoted, boolean)},
		{name: "firstSentHeader", set: into(&k.FirstSentHeader, text)},
		{name: "methods", set: into(&k.Methods, orDefault(nonZero(methods, "at least one method, or default"+off)))},
		{name: "successOnly", set: into(&k.SuccessOnly, boolean)},
		{name: "retention", set: into(&k.Retention, duration)},
		{name: "store", set: into(&k.Store, storeName)},
		{name: "closable", set: into(&k.Closable, boolean)},
	}
}

func answerFields(a *policy.Answers) []setting {
	return []setting{
		{name: "errors", set: into(&a.Errors, errorFormat)},
		{name: "refusals", set: into(&a.Refusals, statuses)},
		{name: "throttles", set: into(&a.Throttles, statuses)},
		{name: "final", set: into(&a.Final, statuses)},
		{name: "doubtful", set: into(&a.Doubtful, statuses)},
		{name: "inProgress", set: into(&a.InProgress, orDefault(nonZero(statuses, "at least one status, or default")))},
		{name: "replayHeader", set: into(&a.ReplayHeader, nonZero(text, "a header's name; answers.ignoreReplays turns it off"))},
		{name: "ignoreReplays", set: into(&a.IgnoreReplays, boolean)},
		{name: "retryHeader", set: into(&a.RetryHeader, text)},
		{name: "defaultRetryAfter", set: into(&a.DefaultRetryAfter, duration)},
		{name: "seeOtherSucceeds", set: into(&a.SeeOtherSucceeds, boolean)},
		{name: "ambiguousNotFound", set: into(&a.AmbiguousNotFound, boolean)},
		{name: "followAccepted", set: into(&a.FollowAccepted, boolean)},
	}
}

func retryFields(r *policy.Retries, where lines) []setting {
	const positive = "more than 0; retry.budget.disabled turns the budget off"
	return []setting{
		{name: "maxAttempts", set: into(&r.MaxAttempts, nonZero(whole, "1 or more; 1 turns retries off"))},
		{name: "backoff", set: into(&r.Backoff, where.backoff)},
		{name: "maxRetryAfter", set: into(&r.MaxRetryAfter, nonZero(duration, "more than 0s; forever turns the cap off"))},
		{name: "budget", fields: []setting{
			{name: "disabled", set: into(&r.Budget.Disabled, boolean)},
			{name: "tokens", set: into(&r.Budget.Tokens, nonZero(whole, positive))},
			{name: "perSuccess", set: into(&r.Budget.PerSuccess, nonZero(number, positive))},
			{name: "perSecond", set: into(&r.Budget.PerSecond, nonZero(number, positive))},
		}},
	}
}

// backoff reads {fixed}, or {base, max} with the default for either one left out.
func (l lines) backoff(name string, node *yaml.Node) (policy.Backoff, error) {
	base, limit := policy.Policy{}.WithDefaults().Retry.Backoff.Bounds()
	wait := base
	err := l.read(name, node, []setting{
		{name: "fixed", set: into(&wait, duration)},
		{name: "base", set: into(&base, duration)},
		{name: "max", set: into(&limit, duration)},
	})
	fixed, exponential := l[name+".fixed"] > 0, l[name+".base"] > 0 || l[name+".max"] > 0
	switch {
	case err != nil:
		return policy.Backoff{}, err
	case fixed && exponential:
		return policy.Backoff{}, at(l[name+".fixed"], errors.New(name+" has fixed beside base or max, want one kind of backoff"))
	case fixed:
		return policy.Fixed(wait), nil
	case exponential:
		return policy.Exponential(base, limit), nil
	}
	return policy.Backoff{}, nil
}

func timeoutFields(t *policy.Timeouts) []setting {
	timeout := nonZero(duration, "more than 0s; forever turns it off")
	return []setting{
		{name: "total", set: into(&t.Total, timeout)},
		{name: "attempt", set: into(&t.Attempt, timeout)},
		{name: "bodyIdle", set: into(&t.BodyIdle, timeout)},
		{name: "settle", set: into(&t.Settle, duration)},
	}
}

func breakerFields(b *policy.Breaker) []setting {
	const positive = "more than 0; breaker.disabled turns the breaker off"
	return []setting{
		{name: "disabled", set: into(&b.Disabled, boolean)},
		{name: "failures", set: into(&b.Failures, nonZero(whole, positive))},
		{name: "slowFailures", set: into(&b.SlowFailures, nonZero(whole, positive))},
		{name: "failingFor", set: into(&b.FailingFor, nonZero(duration, "more than 0s; 1ns turns it off"))},
		{name: "openFor", set: into(&b.OpenFor, nonZero(duration, positive))},
		{name: "ratio", set: into(&b.Ratio, number)},
		{name: "minAttempts", set: into(&b.MinAttempts, nonZero(whole, positive))},
		{name: "window", set: into(&b.Window, nonZero(duration, positive))},
	}
}
