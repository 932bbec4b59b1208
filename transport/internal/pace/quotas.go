package pace

import (
	"slices"
	"strings"
	"sync"
	"time"
)

// These bound what a server can make us remember.
const (
	maxQuotas     = 256
	maxKinds      = 1024
	longestName   = 128
	quotasPerKind = 8
)

// Quotas keeps a [Pacer] for each quota that the server names. A server does not
// say in advance which requests count against which quota, so that is learnt
// from its answers. The zero value is ready, and it is safe for concurrent use.
type Quotas struct {
	mu     sync.RWMutex
	byName map[string]*Pacer
	byKind map[Kind][]*Pacer // a slice is replaced, never changed
}

// Kind stands for the requests that are taken to count against the same quotas.
type Kind struct{ method, resource string }

// otherResources is the resource of the kinds that no answer has spoken of yet.
const otherResources = "/"

// KindOf returns the kind of a request: its method, and the first segment of its
// path that is not "api", a version or an id.
func KindOf(method, path string) Kind {
	for segment := range strings.SplitSeq(path, "/") {
		if segment != "" && segment != "api" && len(segment) <= longestName && !strings.ContainsAny(segment, "0123456789") {
			return Kind{method, segment}
		}
	}
	return Kind{method: method}
}

// For returns the pacers that a request must pass.
func (q *Quotas) For(k Kind) []*Pacer {
	q.mu.RLock()
	defer q.mu.RUnlock()
	if pacers, known := q.byKind[k]; known {
		return pacers
	}
	return q.byKind[Kind{k.method, otherResources}]
}

// Learn notes that a request of this kind counts against the named quota, and
// returns its pacer. It returns nil if there is no name, or no room for it.
func (q *Quotas) Learn(k Kind, name string) *Pacer {
	if name == "" || len(name) > longestName {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	p := q.byName[name]
	if p != nil && slices.Contains(q.byKind[k], p) {
		return p
	}
	if p == nil && len(q.byName) >= maxQuotas || len(q.byKind) >= maxKinds || len(q.byKind[k]) >= quotasPerKind {
		return nil
	}
	if q.byName == nil {
		q.byName, q.byKind = map[string]*Pacer{}, map[Kind][]*Pacer{}
	}
	if p == nil {
		p = new(Pacer)
		q.byName[strings.Clone(name)] = p
	}
	// A quota that covers two resources probably covers the rest too.
	for other, pacers := range q.byKind {
		if other.method == k.method && slices.Contains(pacers, p) {
			q.add(Kind{k.method, otherResources}, p)
			break
		}
	}
	q.add(Kind{k.method, strings.Clone(k.resource)}, p)
	return p
}

func (q *Quotas) add(k Kind, p *Pacer) {
	if pacers := q.byKind[k]; !slices.Contains(pacers, p) {
		q.byKind[k] = append(slices.Clip(pacers), p)
	}
}

// HeldFor returns the longest time for which any quota is held.
func (q *Quotas) HeldFor() (longest time.Duration) {
	q.mu.RLock()
	defer q.mu.RUnlock()
	for _, p := range q.byName {
		longest = max(longest, p.HeldFor())
	}
	return longest
}

// Idle reports whether every pacer is idle.
func (q *Quotas) Idle() bool {
	q.mu.RLock()
	defer q.mu.RUnlock()
	for _, p := range q.byName {
		if !p.Idle() {
			return false
		}
	}
	return true
}

// Join counts an attempt that was sent at the given time, before it was known to
// be this pacer's. Its round may have ended since, and then the lesson is corrected.
func (p *Pacer) Join(sent time.Time) Ticket {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.attempts.Add(1)
	round := p.rounds.Load()
	if round == 0 || sent.After(p.ended.end) {
		return Ticket{round}
	}
	p.began++
	p.ended.sent++
	if now := time.Now(); now.Before(p.heldUntil) {
		p.hold(now, 0)
	}
	return Ticket{round - 1}
}
