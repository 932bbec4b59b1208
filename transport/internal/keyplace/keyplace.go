// Package keyplace remembers at which key store a caller's key is at risk, so that a
// later call with that key does not go to another. Time is an argument.
package keyplace

import (
	"maps"
	"time"
	"weak"

	"github.com/saferetry/saferetry/internal/operation"
)

// ID is a hash of a key, and of the write that it names.
type ID uint64

// Memory holds the keys that are in flight, Limit keys in doubt, and at least the
// Limit keys that were last applied. It is not safe for concurrent use.
type Memory struct {
	Limit int

	open           map[ID]entry  // in flight or in doubt
	applied, older map[ID]string // two generations
	doubts         int
	nextSweep      time.Duration
	fullUntil      time.Duration // when the last doubt that found no room stops mattering
}

type entry struct {
	store       string
	inFlight    int32
	doubt, held bool
	expires     time.Duration
	by          weak.Pointer[operation.Op] // the operation that last took on the doubt
}

// Place is what is remembered of a key.
type Place struct {
	Store        string // "" if the key is not at risk
	MayBeApplied bool   // by an attempt that has ended
	Held         bool   // the downstream has said that it has the write, so "not found" proves nothing
}

// Find returns the place of a key.
func (m *Memory) Find(id ID) Place {
	store, applied := m.applied[id]
	if !applied {
		store, applied = m.older[id]
	}
	if applied {
		return Place{Store: store, MayBeApplied: true, Held: true}
	}
	e := m.open[id]
	return Place{Store: e.store, MayBeApplied: e.doubt, Held: e.held}
}

// IsFull reports whether a key that Find does not know may still be in doubt, or
// could not be remembered. No such key may then leave its home.
func (m *Memory) IsFull(now time.Duration) bool { return now < m.fullUntil || !m.hasRoom(now) }

func (m *Memory) hasRoom(now time.Duration) bool {
	if m.doubts >= m.Limit && now >= m.nextSweep {
		before := len(m.open)
		maps.DeleteFunc(m.open, func(_ ID, e entry) bool { return e.inFlight == 0 && e.expires <= now })
		m.doubts, m.nextSweep = m.doubts-(before-len(m.open)), now+time.Minute
	}
	return m.doubts < m.Limit
}

// Enter begins an attempt at a store. [Memory.Leave] must end it.
func (m *Memory) Enter(id ID, store string) {
	e, known := m.open[id]
	if !known {
		e.store = store
	}
	e.inFlight++
	m.put(id, e)
}

// Leave ends an attempt. What that has shown must have been noted first.
func (m *Memory) Leave(id ID) {
	e := m.open[id]
	e.inFlight--
	m.put(id, e)
}

// Doubt describes an attempt that may have been applied.
type Doubt struct {
	Store     string
	By        *operation.Op
	Held      bool
	AtHome    bool          // Store is where the key goes while the memory is full
	Now, Kept time.Duration // Kept is how long the downstream may remember the key
}

// Doubt notes a doubt, and reports whether it found room. There is as much room again
// for those away from their homes, which were in flight when the memory filled.
func (m *Memory) Doubt(id ID, d Doubt) bool {
	e, known := m.open[id]
	if !e.doubt && !m.hasRoom(d.Now) && (d.AtHome || m.doubts >= 2*m.Limit) {
		m.fullUntil = max(m.fullUntil, d.Now+d.Kept)
		return false
	}
	if !known {
		e.store = d.Store
	}
	e.doubt, e.held, e.expires, e.by = true, e.held || d.Held, d.Now+d.Kept, weak.Make(d.By)
	m.put(id, e)
	return true
}

// Applied notes that a store has applied the key's write.
func (m *Memory) Applied(id ID, store string) {
	m.Clear(id)
	if len(m.applied) >= m.Limit {
		clear(m.older)
		m.applied, m.older = m.older, m.applied
	}
	if m.applied == nil {
		m.applied = map[ID]string{}
	}
	m.applied[id] = store
}

// Clear lifts the doubt of a key.
func (m *Memory) Clear(id ID) {
	if e := m.open[id]; e.doubt {
		m.put(id, entry{store: e.store, inFlight: e.inFlight})
	}
}

// ClearFor lifts the doubt of a key if op was the last to have it, and is now free of it.
func (m *Memory) ClearFor(id ID, op *operation.Op) {
	if e := m.open[id]; e.doubt && e.by.Value() == op && !op.State().AtRisk() {
		m.Clear(id)
	}
}

func (m *Memory) put(id ID, e entry) {
	if was := m.open[id].doubt; e.doubt && !was {
		m.doubts++
	} else if was && !e.doubt {
		m.doubts--
	}
	switch {
	case e.inFlight == 0 && !e.doubt:
		delete(m.open, id)
	case m.open == nil:
		m.open = map[ID]entry{id: e}
	default:
		m.open[id] = e
	}
}
