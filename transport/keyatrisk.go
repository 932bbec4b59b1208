package transport

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"strings"
	"time"

	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/keyplace"
)

// Two calls with the same key of the caller's are one write, although they share no
// operation. So a set of endpoints remembers where such keys are at risk. A later
// call goes to that key store alone, and takes on the doubt if it fails there.

const (
	keysRemembered = 50_000
	// assumedRetention stands for a Key.Retention that is not known.
	assumedRetention = 24 * time.Hour
)

var keySeed = maphash.MakeSeed()

// idOf returns the name under which the caller's key is remembered. It is never 0.
func (x *exchange) idOf(key string) keyplace.ID {
	return keyplace.ID(maphash.Comparable(keySeed, [...]string{key, x.tenant(), x.call.method, x.req.URL.Path}) | 1)
}

// placeOf returns where a key is at risk. The set's lock must be held.
func (t *tour) placeOf(x *exchange, id keyplace.ID) keyplace.Place {
	t.set.keys.ClearFor(id, x.call.op) // a lookup may have settled it
	return t.set.keys.Find(id)
}

// storeOfKey returns the key store for a write with the caller's key, whose own
// operation is not at risk. The set's lock must be held.
func (t *tour) storeOfKey(x *exchange, key string, refused []*member) string {
	if place := t.placeOf(x, x.idOf(key)); place.Store != "" {
		return place.Store
	}
	if t.set.keys.IsFull(t.set.now()) {
		return t.homeOf(key, nil, nil)
	}
	return t.homeOf(key, t.unable, refused)
}

// noteKey remembers what an attempt with the caller's key has shown. r is nil after
// a panic. The set's lock must be held.
func (l *leg) noteKey(r *result) {
	x, keys := &l.x, &l.x.tour.set.keys
	switch {
	case r != nil && r.Outcome == policy.Succeeded:
		keys.Applied(l.key, l.names.store)
	case r != nil && r.settlesKey():
		keys.Clear(l.key)
	case r == nil || r.Outcome == policy.Unknown:
		x.tour.doubt(x, l.key, l.names.store)
	}
	keys.Leave(l.key)
}

func (r *result) settlesKey() bool {
	return r.Settles && r.Outcome != policy.Unknown && r.from != nil && r.from.facts.Keyed
}

func (t *tour) doubt(x *exchange, id keyplace.ID, store string) {
	op := x.call.op
	t.set.keys.Doubt(id, keyplace.Doubt{
		Store: store, By: op, Held: op.State().Accepted(), AtHome: store == t.homeOf(cmp.Or(x.callersKey(), op.Key()), nil, nil),
		Now: t.set.now(), Kept: min(cmp.Or(x.contract().Key.Retention, assumedRetention), safety.NoLimit/2),
	})
}

// shareDoubt follows an attempt that has not succeeded. If an earlier call may have
// applied the caller's key, this one must not say that nothing was.
func (t *tour) shareDoubt(x *exchange, r *result) {
	op := x.call.op
	key, state := x.callersKey(), op.State()
	under, seen := state.Under()
	ours := key == "" && seen && state.InDoubt() && under.Basis != safety.Nothing
	if ours {
		key = under.Key // the report names it, so the caller may send it again
	}
	if key == "" || r.settlesKey() {
		return
	}
	t.set.mu.Lock()
	defer t.set.mu.Unlock()
	id := x.idOf(key)
	place := t.placeOf(x, id)
	switch {
	case ours, !t.set.manyStores && seen && state.InDoubt():
		store, _, _ := strings.Cut(under.Store, readdressed)
		t.doubt(x, id, store) // a host with one key store may yet get a second
		return
	case !t.set.manyStores:
		return
	case !place.MayBeApplied:
		if !state.AtRisk() && t.set.keys.IsFull(t.set.now()) {
			r.addRemark(fmt.Sprintf("its key stays in one key store, because %d keys of callers have been left in doubt", keysRemembered))
		}
		return
	case state.AtRisk() && (!seen || !place.Held):
		return
	case seen:
	case r.from != nil:
		under, _ = r.from.x.protection() // the key has been read
	default:
		under, _ = x.protection()
		under.Store = place.Store
	}
	op.Learn(safety.Result{Outcome: safety.Unknown, Under: under, Accepted: place.Held, At: time.Now()})
	t.doubt(x, id, place.Store)
}

// noteSettled remembers that a repeat or an inquiry has ended the doubt of a write.
func (x *exchange) noteSettled() {
	under, _ := x.call.op.State().Under()
	t, key := x.tour, cmp.Or(x.callersKey(), under.Key)
	if t == nil || key == "" {
		return
	}
	t.set.mu.Lock()
	defer t.set.mu.Unlock()
	id := x.idOf(key)
	if place := t.placeOf(x, id); place.Store != "" && x.call.op.State().Applied() {
		t.set.keys.Applied(id, place.Store)
	}
}
