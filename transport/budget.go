package transport

import (
	"time"

	"github.com/saferetry/saferetry/internal/hostmap"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/budget"
)

// tenantShare returns the rule for the part of a host's budget that one tenant may spend.
func tenantShare(rule *policy.Budget) *policy.Budget {
	share := *rule
	share.Tokens = (rule.Tokens + 4) / 5
	return &share
}

// canSpend reports whether a retry is worth waiting for.
func (x *exchange) canSpend() bool {
	rule, now := &x.to.policy.Retry.Budget, time.Now()
	if rule.Disabled {
		return true
	}
	if t := x.knownTenant(); t != nil && !budget.Covers(t.budget.Left(tenantShare(rule), now)) {
		return false
	}
	return budget.Covers(x.host.budget.Left(rule, now))
}

// spend takes the token for a retry or a hedge.
func (x *exchange) spend() bool {
	rule, now := &x.to.policy.Retry.Budget, time.Now()
	if rule.Disabled || x.tenant() == "" {
		return rule.Disabled || x.host.budget.Take(rule, now)
	}
	share := &x.tenantAtHost().budget
	if !share.Take(tenantShare(rule), now) {
		return false
	}
	if !x.host.budget.Take(rule, now) {
		share.Add(1)
		return false
	}
	return true
}

// earn settles with the budget after an attempt, which may have spent a token.
func (x *exchange) earn(r *result, spent bool) {
	rule := &x.to.policy.Retry.Budget
	if rule.Disabled {
		return
	}
	if !r.local {
		x.host.budget.Questions.Saw(rule, r.answered())
	}
	settle(&x.host.budget, rule, r, spent)
	if t := x.knownTenant(); t != nil {
		settle(&t.budget, tenantShare(rule), r, spent)
	}
}

func settle(b *budget.Budget, rule *policy.Budget, r *result, spent bool) {
	refund := 0.0
	if spent {
		refund = 1
	}
	switch {
	case r.local:
		b.Add(refund)
	case r.Outcome == policy.Succeeded, r.Accepted:
		b.Add(refund + rule.PerSuccess)
	case r.Outcome != policy.Permanent:
		b.Failed(rule, time.Now())
	}
}

func budgetWorth(b *budget.Budget, rule *policy.Budget) hostmap.Worth {
	if b.Left(rule, time.Now()) < float64(rule.Tokens) {
		return hostmap.Counts
	}
	return hostmap.Nothing
}
