// Package blame tells a host that is failing from a few tenants that are.
package blame

import (
	"sync"
	"time"
)

const (
	remembered = 16          // tenants
	stale      = time.Minute // a tenant that has been silent this long has no say
)

// Tenants remembers how the tenants that last called a host have fared. The
// zero value is ready, and it is safe for concurrent use.
type Tenants struct {
	mu     sync.Mutex
	recent *[remembered]tenant
}

type tenant struct {
	id           uint64
	seen         time.Time
	failedAt     time.Time
	failing      bool
	failedProbes int // since its last success
}

// Succeeded notes that a tenant was answered.
func (t *Tenants) Succeeded(id uint64, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.see(id, now)
	e.failing, e.failedProbes = false, 0
}

// Failed notes a tenant's failure, and reports whether the host is to blame.
// It is if most tenants are failing, and at least two. A tenant is failing if
// its last attempt failed, or any did within window.
func (t *Tenants) Failed(id uint64, probe bool, window time.Duration, now time.Time) (hostsFault bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.see(id, now)
	e.failing, e.failedAt = true, now
	if probe {
		e.failedProbes++
	}
	failing, well := 0, 0
	for i := range t.recent {
		switch other := &t.recent[i]; {
		case now.Sub(other.seen) > stale:
		case other.failing || now.Sub(other.failedAt) < window:
			failing++
		default:
			well++
		}
	}
	return failing >= 2 && failing > well
}

// Handicap returns the share of tenants that have failed fewer of the breaker's
// probes than this one. A tenant waits that much longer to probe, or else one
// that is busy and broken would take every probe and keep the host shut.
func (t *Tenants) Handicap(id uint64) float64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.recent == nil {
		return 0
	}
	own, known, better := 0, 0, 0
	for i := range t.recent {
		if t.recent[i].id == id {
			own = t.recent[i].failedProbes
		}
	}
	for i := range t.recent {
		if other := &t.recent[i]; other.id != 0 {
			known++
			if other.failedProbes < own {
				better++
			}
		}
	}
	return float64(better) / float64(known)
}

// see returns the entry of a tenant, in place of the longest silent if it has none.
func (t *Tenants) see(id uint64, now time.Time) *tenant {
	if t.recent == nil {
		t.recent = new([remembered]tenant)
	}
	e := &t.recent[0]
	for i := range t.recent {
		other := &t.recent[i]
		if other.id == id {
			other.seen = now
			return other
		}
		if other.seen.Before(e.seen) {
			e = other
		}
	}
	*e = tenant{id: id, seen: now}
	return e
}
