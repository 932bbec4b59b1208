// Package hostmap keeps state for each host in bounded memory.
package hostmap

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Limit is the most hosts that a map holds.
const Limit = 10_000

// Map holds a value for each host. When it is full it forgets a quarter of
// them: those of the least worth, and among equals those not used lately.
type Map[V any] struct {
	create func() V
	worth  func(V) int

	mu      sync.RWMutex
	entries map[string]*entry[V]
}

type entry[V any] struct {
	value V
	used  atomic.Bool // since it was made, or since the last sweep
}

// New returns an empty map. worth says how much would be lost with a value.
func New[V any](create func() V, worth func(V) int) *Map[V] {
	return &Map[V]{create: create, worth: worth, entries: map[string]*entry[V]{}}
}

// Find returns the value of host, if it has one.
func (m *Map[V]) Find(host string) (value V, ok bool) {
	m.mu.RLock()
	e, ok := m.entries[host]
	m.mu.RUnlock()
	if !ok {
		return value, false
	}
	if !e.used.Load() {
		e.used.Store(true)
	}
	return e.value, true
}

// Get returns the value of host, and creates it if need be.
func (m *Map[V]) Get(host string) V {
	if value, ok := m.Find(host); ok {
		return value
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	e, ok := m.entries[host]
	if !ok {
		if len(m.entries) >= Limit {
			m.sweep()
		}
		e = &entry[V]{value: m.create()}
		m.entries[strings.Clone(host)] = e // host may be a slice of a long URL
	}
	return e.value
}

// All yields the hosts in order. It holds no lock while it yields.
func (m *Map[V]) All() iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		m.mu.RLock()
		entries := maps.Clone(m.entries)
		m.mu.RUnlock()
		for _, host := range slices.Sorted(maps.Keys(entries)) {
			if !yield(host, entries[host].value) {
				return
			}
		}
	}
}

func (m *Map[V]) sweep() {
	type candidate struct {
		host string
		rank int
	}
	candidates := make([]candidate, 0, len(m.entries))
	for host, e := range m.entries {
		rank := 2 * m.worth(e.value)
		if e.used.Swap(false) {
			rank++
		}
		candidates = append(candidates, candidate{host, rank})
	}
	slices.SortFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.rank, b.rank) })
	for _, c := range candidates[:len(candidates)/4] {
		delete(m.entries, c.host)
	}
}
