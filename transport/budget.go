package transport

import (
	"time"

	"github.com/saferetry/saferetry/internal/hostmap"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/budget"
)

// canSpend reports whether a retry is worth waiting for.
func (x *exchange) canSpend() bool {
	rule := &x.to.policy.Retry.Budget
	return rule.Disabled || budget.Covers(x.host.budget.Left(rule, time.Now()))
}

// spend takes the token for a retry or a hedge.
func (x *exchange) spend() bool {
	rule := &x.to.policy.Retry.Budget
	return rule.Disabled || x.host.budget.Take(rule, time.Now())
}

// earn settles with the budget after an attempt, which may have spent a token.
func (x *exchange) earn(r *result, spent bool) {
	rule := &x.to.policy.Retry.Budget
	refund := 0.0
	if spent {
		refund = 1
	}
	switch {
	case rule.Disabled:
	case r.local:
		x.host.budget.Add(refund)
	case r.Outcome == policy.Succeeded:
		x.host.budget.Add(refund + rule.PerSuccess)
	case r.Outcome != policy.Permanent:
		x.host.budget.Failed(rule, time.Now())
	}
}

func budgetWorth(b *budget.Budget, rule *policy.Budget) hostmap.Worth {
	if b.Left(rule, time.Now()) < float64(rule.Tokens) {
		return hostmap.Counts
	}
	return hostmap.Nothing
}
