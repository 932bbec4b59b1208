package transport

import (
	"encoding/binary"
	"hash/maphash"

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

// tenant is the one on whose behalf a call is made. Its zero value is none.
type tenant struct {
	id   string
	hash uint64 // stands for the id, which may be of any length
}

var tenantSeed = maphash.MakeSeed()

func tenantNamed(id string) tenant {
	if id == "" {
		return tenant{}
	}
	return tenant{id: id, hash: maphash.String(tenantSeed, id) | 1}
}

func (x *exchange) tenantHash() uint64 { return x.call.declared.tenant.hash }

// tenantHashSize is the length of the hash that follows the host in the key of a tenant's state.
const tenantHashSize = 8

// tenantIn returns the state of the tenant of x at a host. If there is none, it
// returns nil unless it is told to make one.
func (x *exchange) tenantIn(s *state, host string, create bool) *tenantState {
	key := binary.BigEndian.AppendUint64(append(make([]byte, 0, 128), host...), x.tenantHash())
	t, found := s.tenants.FindBytes(key)
	if !found && create {
		return s.tenants.Get(string(key))
	}
	return t
}

// knownTenant returns the state of the tenant of x at its host, or nil if there is none.
func (x *exchange) knownTenant() *tenantState {
	if x.tenant() == "" {
		return nil
	}
	return x.tenantIn(x.to.state, x.host.name, false)
}

// tenantAtHost is knownTenant, but makes the state if need be.
func (x *exchange) tenantAtHost() *tenantState { return x.tenantIn(x.to.state, x.host.name, true) }

// tenantGates returns the gates that the tenant of x has to itself.
func (x *exchange) tenantGates() *gateSet {
	owner, host := x.to.limitOwner.state, ""
	if x.to.limitRule.perHost {
		host = x.host.name
	}
	return x.tenantIn(owner, host, true).gates.follow(&owner.limitRule)
}

func (s *state) tenantWorth(_ string, t *tenantState) hostmap.Worth {
	return max(t.gates.worth(), budgetWorth(&t.budget, tenantShare(s.budgetRule.Load())), fuseWorth(&t.fuse))
}

// tenantCounts says how many tenants are held back at a host.
type tenantCounts struct{ failing, limited int }

func (s *state) countTenants() map[string]tenantCounts {
	byHost := map[string]tenantCounts{}
	for key, t := range s.tenants.Unordered() {
		host := key[:len(key)-tenantHashSize]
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
