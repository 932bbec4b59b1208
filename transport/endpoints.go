package transport

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/internal/route"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/balance"
	"github.com/saferetry/saferetry/transport/internal/keyplace"
)

// WithEndpoints spreads the calls to a host over endpoints, by their health and
// latency. host is the one in the caller's URL; without a port it matches any.
//
// A retry goes to another endpoint at once, and so does a hedge, or an attempt that
// one endpoint's breaker or adaptive limit refuses. A write that may have been
// applied stays within the KeyStore of the endpoint that it was sent to. A write with
// a key of your own always prefers the same KeyStore, and stays in the one where an
// earlier call through this transport may have applied it.
//
// Routes, the retry budget, the rate limit and the bulkhead go by the caller's
// host. Every endpoint gets the request's headers, with any credentials in them.
func WithEndpoints(host string, endpoints ...policy.Endpoint) Option {
	return func(c *config) {
		if _, twice := c.endpoints[host]; twice {
			c.invalid = fmt.Errorf("WithEndpoints(%q) is given twice, want all its endpoints in one", host)
		}
		if c.endpoints == nil {
			c.endpoints = map[string][]policy.Endpoint{}
		}
		c.endpoints[host] = endpoints
	}
}

// SetEndpoints replaces the endpoints of one host, as service discovery would.
// An endpoint that stays keeps its health. Attempts in flight finish where they are,
// and later ones use the new list.
//
// After an error nothing has changed. An empty list is an error, so a registry
// that is briefly empty does not end all calls.
func (t *Transport) SetEndpoints(host string, endpoints ...policy.Endpoint) error {
	return t.router.endpoints.change(map[string][]policy.Endpoint{host: endpoints}, true)
}

// UpdateEndpoints is [Transport.SetEndpoints] for every host at once, as after a
// policy file has changed. A host that byHost leaves out is called directly again.
func (t *Transport) UpdateEndpoints(byHost map[string][]policy.Endpoint) error {
	return t.router.endpoints.change(byHost, false)
}

// endpointSets holds the set of each host that has endpoints.
type endpointSets struct {
	changing  sync.Mutex
	byAddress atomic.Pointer[setsByAddress] // nil while there are none
}

// setsByAddress never changes; an update makes a new one.
type setsByAddress map[route.Address]*endpointSet

// find returns the set of a URL's host, or nil.
func (all setsByAddress) find(u *url.URL) *endpointSet {
	address := route.AddressOf(u)
	if set := all[address]; set != nil {
		return set
	}
	return all[route.Address{Name: address.Name}]
}

func (sets *endpointSets) change(byHost map[string][]policy.Endpoint, keepOthers bool) error {
	lists := make(map[route.Address][]policy.Endpoint, len(byHost))
	for _, host := range slices.Sorted(maps.Keys(byHost)) {
		if err := policy.ValidateEndpoints(host, byHost[host]...); err != nil {
			return err
		}
		address, _ := route.OneHost(host) // it is valid
		if lists[address] != nil {
			return fmt.Errorf("%q has endpoints under two spellings, want one list", host)
		}
		lists[address] = byHost[host]
	}

	sets.changing.Lock()
	defer sets.changing.Unlock()
	var before setsByAddress
	if all := sets.byAddress.Load(); all != nil {
		before = *all
	}
	after := setsByAddress{}
	if keepOthers {
		maps.Copy(after, before)
	}
	for address, list := range lists {
		after[address] = cmp.Or(before[address], &endpointSet{start: time.Now(), keys: keyplace.Memory{Limit: keysRemembered}})
		after[address].replace(list)
	}
	for address, set := range before {
		if after[address] == nil {
			set.retired.Store(true)
		}
	}
	if len(after) == 0 {
		sets.byAddress.Store(nil)
	} else {
		sets.byAddress.Store(&after)
	}
	return nil
}

// endpointSet is the endpoints of one host. It outlives changes to their list.
type endpointSet struct {
	start   time.Time
	retired atomic.Bool // the host no longer has endpoints

	mu    sync.Mutex
	group balance.Group[endpoint]
	// manyStores stays set once the set has had two key stores, even one after the
	// other: a resumed write may have been sent to the one that has gone.
	manyStores bool
	keys       keyplace.Memory // see keyatrisk.go
}

type member = balance.Member[endpoint]

type endpoint struct {
	policy.Endpoint
	address route.Address
	names   *endpointNames // nil until it is called
}

func (set *endpointSet) now() time.Duration { return time.Since(set.start) }

func (set *endpointSet) replace(list []policy.Endpoint) {
	set.mu.Lock()
	defer set.mu.Unlock()
	known := map[route.Address]*member{}
	for _, m := range set.group.Members {
		known[m.Value.address] = m
	}
	var first *endpoint
	if len(set.group.Members) > 0 {
		first = new(set.group.Members[0].Value)
	}

	members := make([]*member, len(list))
	for i, e := range list {
		address, _ := route.OneHost(e.Host) // it is valid
		e.Host = strings.ToLower(e.Host)
		m := cmp.Or(known[address], new(member))
		m.Value, m.Standby = endpoint{Endpoint: e, address: address}, e.Standby
		members[i], first = m, cmp.Or(first, &m.Value)
		set.manyStores = set.manyStores || !first.sharesKeysWith(&m.Value)
	}
	set.group.Members = members
}

func (e *endpoint) sharesKeysWith(other *endpoint) bool {
	return e.KeyStore == other.KeyStore && (e.KeyStore != "" || e.address == other.address)
}

// hostIn returns the host of the caller's URL as it is sent to e.
func (e *endpoint) hostIn(called *url.URL) string {
	if port := called.Port(); port != "" && e.address.Port == "" {
		return e.Host + ":" + port
	}
	return e.Host
}

// nameIn returns the name under which e has its breaker, for calls to a URL.
func (e *endpoint) nameIn(called *url.URL) string {
	return route.Host(&url.URL{Scheme: called.Scheme, Host: e.hostIn(called)})
}
