// Package hostmap keeps state for each host, or each tenant, in bounded memory.
package hostmap

import (
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// The default and the highest limit on the values with something to remember.
const (
	DefaultLimit = 100_000
	HighestLimit = 1_000_000_000
)

// sweepEvery is the usual number of new keys between two sweeps.
const sweepEvery = 5000

// Worth says how much would be lost with a value.
type Worth uint8

// The worths, in the order in which values are forgotten.
const (
	Nothing Worth = iota // a new value would do as well
	Counts               // it has counted failures or retries
	Holds                // it holds calls back
	Pinned               // it is in use or an operator set it, so it is never forgotten
)

// Map holds a value for each key. As it grows it drops the unused values that
// are worth Nothing. It forgets others only when there are more of them than
// its limit: those of the least worth, and among equals those not used lately.
// Between two sweeps it can exceed the limit by an eighth.
type Map[V any] struct {
	create func(key string) V
	worth  func(key string, value V) Worth

	mu        sync.RWMutex
	entries   map[string]*entry[V]
	limit     int
	onForget  func(forgotten int)
	nextSweep int // the size at which it is due
}

type entry[V any] struct {
	value V
	used  atomic.Bool // since the last sweep
}

// New returns an empty map with the default limit.
func New[V any](create func(key string) V, worth func(key string, value V) Worth) *Map[V] {
	return &Map[V]{create: create, worth: worth, entries: map[string]*entry[V]{}, limit: DefaultLimit, nextSweep: sweepEvery}
}

// SetLimit sets the limit. onForget, if not nil, is told how many values the
// limit has just cost. It runs under no lock.
func (m *Map[V]) SetLimit(limit int, onForget func(forgotten int)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.limit, m.onForget, m.nextSweep = limit, onForget, min(m.nextSweep, limit+limit/8)
}

// Find returns the value of key, if it has one.
func (m *Map[V]) Find(key string) (value V, ok bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.entries[key].use()
}

// FindBytes is Find for a key that the caller has put together, and spares it a string.
func (m *Map[V]) FindBytes(key []byte) (value V, ok bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.entries[string(key)].use()
}

func (e *entry[V]) use() (value V, ok bool) {
	if e == nil {
		return value, false
	}
	if !e.used.Load() {
		e.used.Store(true)
	}
	return e.value, true
}

// Peek is Find for a look that does not count as a use.
func (m *Map[V]) Peek(key string) (value V, ok bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if e, ok := m.entries[key]; ok {
		return e.value, true
	}
	return value, false
}

// Get returns the value of key, and creates it if need be.
func (m *Map[V]) Get(key string) V {
	if value, ok := m.Find(key); ok {
		return value
	}
	forgotten := 0
	m.mu.Lock()
	e, ok := m.entries[key]
	if !ok {
		if len(m.entries) >= m.nextSweep {
			forgotten = m.sweep()
		}
		key = strings.Clone(key) // it may be a slice of a long URL
		e = &entry[V]{value: m.create(key)}
		e.used.Store(true)
		m.entries[key] = e
	}
	onForget := m.onForget
	m.mu.Unlock()
	if forgotten > 0 && onForget != nil {
		onForget(forgotten)
	}
	return e.value
}

// All yields the keys in order. It holds no lock while it yields.
func (m *Map[V]) All() iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		entries := m.clone()
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			if !yield(key, entries[key].value) {
				return
			}
		}
	}
}

// Unordered is All without the cost of sorting.
func (m *Map[V]) Unordered() iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		for key, e := range m.clone() {
			if !yield(key, e.value) {
				return
			}
		}
	}
}

func (m *Map[V]) clone() map[string]*entry[V] {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return maps.Clone(m.entries)
}

// sweep returns how many values it forgot that had something to remember.
func (m *Map[V]) sweep() (forgotten int) {
	var ranked [2 * Pinned][]string // by worth, then by use
	for key, e := range m.entries {
		rank := 2 * m.worth(key, e.value)
		if e.used.Swap(false) {
			rank++
		}
		if int(rank) < len(ranked) {
			ranked[rank] = append(ranked[rank], key)
		}
	}
	// A value that was used lately may be about to get something to remember,
	// so it stays until the next sweep if there is room.
	for rank, keys := range ranked {
		for _, key := range keys {
			if rank > 0 && len(m.entries) <= m.limit {
				break
			}
			delete(m.entries, key)
			if Worth(rank/2) > Nothing {
				forgotten++
			}
		}
	}
	size := len(m.entries)
	m.nextSweep = size + max(size/8, min(sweepEvery, m.limit/8), 1)
	return forgotten
}
