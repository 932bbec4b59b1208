package transport

import (
	"hash/maphash"
	"strconv"

	"github.com/saferetry/saferetry/internal/hostmap"
	"github.com/saferetry/saferetry/transport/internal/budget"
)

// tenantState is what a downstream keeps for one tenant at one host. Gates that
// several hosts share are kept under the host "".
type tenantState struct {
	gates  gateSet
	budget budget.Budget
}

var tenantSeed = maphash.MakeSeed()

func (x *exchange) tenantID() string { return "" }

// tenantHash stands for the tenant's id, which may be of any length. It is 0 for no tenant.
func (x *exchange) tenantHash() uint64 {
	if id := x.tenantID(); id != "" {
		return maphash.String(tenantSeed, id) | 1
	}
	return 0
}

func (x *exchange) tenantKey(host string) string {
	return host + " " + strconv.FormatUint(x.tenantHash(), 36)
}

// tenantGates returns the gates that the tenant of x has to itself.
func (x *exchange) tenantGates() *gateSet {
	owner, host := x.to.limitOwner.state, ""
	if x.to.limitRule.perHost {
		host = x.hostName
	}
	return owner.tenants.Get(x.tenantKey(host)).gates.follow(&owner.limitRule)
}

func (s *state) tenantWorth(_ string, t *tenantState) hostmap.Worth {
	return max(t.gates.worth(), budgetWorth(&t.budget, s.budgetRule.Load()))
}
