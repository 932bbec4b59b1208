package transport

import (
	"hash/maphash"
	"strconv"
	"strings"

	"github.com/saferetry/saferetry/internal/hostmap"
	"github.com/saferetry/saferetry/internal/trip"
	"github.com/saferetry/saferetry/transport/internal/budget"
)

// tenantState is what a downstream keeps for one tenant at one host. Gates that
// several hosts share are kept under the host "".
type tenantState struct {
	gates  gateSet
	budget budget.Budget
	fuse   trip.Fuse
}

var tenantSeed = maphash.MakeSeed()

// tenantHash stands for the tenant's id, which may be of any length. It is 0 for no tenant.
func (x *exchange) tenantHash() uint64 {
	if id := x.tenant(); id != "" {
		return maphash.String(tenantSeed, id) | 1
	}
	return 0
}

func (x *exchange) tenantKey(host string) string {
	return host + " " + strconv.FormatUint(x.tenantHash(), 36)
}

// knownTenant returns the state of the tenant of x at its host, or nil if there is none.
func (x *exchange) knownTenant() *tenantState {
	if x.tenant() == "" {
		return nil
	}
	t, _ := x.to.state.tenants.Find(x.tenantKey(x.hostName))
	return t
}

// tenantAtHost is knownTenant, but makes the state if need be.
func (x *exchange) tenantAtHost() *tenantState {
	return x.to.state.tenants.Get(x.tenantKey(x.hostName))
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
	return max(t.gates.worth(), budgetWorth(&t.budget, tenantShare(s.budgetRule.Load())), fuseWorth(&t.fuse))
}

// tenantCounts says how many tenants are held back at a host.
type tenantCounts struct{ failing, limited int }

func (s *state) countTenants() map[string]tenantCounts {
	byHost := map[string]tenantCounts{}
	for key, t := range s.tenants.Unordered() {
		host := key[:strings.LastIndexByte(key, ' ')]
		counts := byHost[host]
		if fuseWorth(&t.fuse) == hostmap.Holds {
			counts.failing++
		}
		var own HostState
		for _, g := range t.gates.all() {
			g.snapshot(&own)
		}
		if own.HeldFor > 0 || own.RateTokens < 0 {
			counts.limited++
		}
		byHost[host] = counts
	}
	return byHost
}
