package main

import (
	"hash/maphash"
	"sync"
	"unsafe"

	"github.com/saferetry/saferetry/policy"
)

// A ledger holds both sides of every call. It is allocated whole at the start,
// so that it adds nothing to the heap's growth.
type ledger struct {
	mu      sync.Mutex
	entries []entry
	seed    maphash.Seed
}

type entry struct {
	key               uint64 // the hash of the first key seen; 0 before that
	arrivals, applied uint8
	changed           bool // it came with another key or body

	told     policy.Outcome
	attempts uint8
}

func newLedger(calls int) *ledger {
	return &ledger{entries: make([]entry, calls), seed: maphash.MakeSeed()}
}

// size is the ledger's share of the heap.
func (l *ledger) size() int64 { return int64(len(l.entries)) * int64(unsafe.Sizeof(entry{})) }

// arrive enters a request, and returns how many of its call came before it.
func (l *ledger) arrive(id int, key string) uint8 {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := &l.entries[id]
	e.changed = !l.sameKey(e, key) || e.changed
	e.arrivals++
	return e.arrivals - 1
}

// apply applies a write, unless keys are honoured and its key has been used.
func (l *ledger) apply(id int, key string, honourKeys bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := &l.entries[id]
	if honourKeys && e.applied > 0 && l.sameKey(e, key) {
		return false
	}
	e.applied++
	return true
}

func (l *ledger) noteChange(id int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries[id].changed = true
}

// tell enters what the caller was told. It is judged only at the end, since a
// request can reach the server after its caller has given up.
func (l *ledger) tell(id int, rep policy.Report) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := &l.entries[id]
	e.told, e.attempts = rep.Outcome, uint8(rep.Attempts)
	if rep.Attempts > 0 {
		e.changed = !l.sameKey(e, rep.Key) || e.changed
	}
}

// sameKey reports whether key is e's, and makes it so if e has none yet. No key is never the same.
func (l *ledger) sameKey(e *entry, key string) bool {
	hash := maphash.String(l.seed, key) | 1
	if e.key == 0 {
		e.key = hash
	}
	return key != "" && e.key == hash
}
