package operation

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/saferetry/saferetry/internal/safety"
)

// After Resume, nobody knows where the earlier process sent the write. A lookup's NotFound
// then holds only for as long as the write keeps to the key store and the tenant that were asked.

// maxTriedBytes keeps a ticket short, however many hosts a loop tries.
const maxTriedBytes = 1024

// cleared is an earlier process's doubt that a NotFound has ended, and that may come back.
type cleared struct {
	doubt  safety.State
	asked  []place // those that answered; nil if no chain saw the lookup
	sentTo string  // the key store that the write then went to
	void   bool    // the doubt has come back
}

// NoteSend notes where an attempt that has been admitted is going, and on what terms.
func (op *Op) NoteSend(h safety.Hosts, settle, retention time.Duration) {
	op.mu.Lock()
	defer op.mu.Unlock()
	h.Tried = op.decl.hosts.Tried
	op.decl.hosts, op.decl.runs.unkeyed = h, false
	op.takeTerms(safety.Terms{Settle: settle, Retention: retention})
}

// Hosts returns those of the operation's write or, inside a lookup, of the write that it asks about.
func (op *Op) Hosts() safety.Hosts {
	if op == nil || op.decl == nil {
		return safety.Hosts{} // a bare call keeps none
	}
	if op.IsLookup() {
		op = op.decl.root
	}
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.decl.hosts
}

// addressTo notes a host that the caller gives the write. The lock must be held.
func (op *Op) addressTo(host string) {
	d := op.decl
	if tried := d.hosts.Tried; tried == "" {
		d.hosts.Tried = host
	} else if !listed(tried, host) && len(tried) < maxTriedBytes {
		d.hosts.Tried += " " + host
	}
	if d.cleared != nil && op.triesSeveral() {
		op.doubtAgain()
	}
}

func (op *Op) triesSeveral() bool { return strings.Contains(op.decl.hosts.Tried, " ") }

func listed(hosts, host string) bool { return slices.Contains(strings.Fields(hosts), host) }

// unplaced is [Op.whole], except that an earlier process's doubt keeps its unknown key store.
// A function's doubt does not show where that process sent the write. The lock must be held.
func (op *Op) unplaced() safety.State {
	if _, seen := op.state.Under(); op.state.InDoubt() && !seen {
		return op.state
	}
	return op.whole()
}

// noteCleared keeps the doubt that a NotFound has ended, if its key store is not known.
// The lock must be held.
func (op *Op) noteCleared(doubt safety.State, asked []place) {
	d := op.decl
	under, seen := doubt.Under()
	_, ageKnown := doubt.FirstSent()
	onlyRan := under.Store == "" && !ageKnown // its ticket was saved under Resume, before any request
	if d.cleared == nil && (!seen || onlyRan || d.storeGuessed) && !op.triesSeveral() {
		d.cleared = &cleared{doubt: doubt, asked: asked}
	}
}

// doubtAgain takes back a NotFound. No later lookup can speak for all the hosts.
func (op *Op) doubtAgain() {
	if d := op.decl; !op.state.AtRisk() {
		op.state, op.settledBy, d.found = d.cleared.doubt, NotSettled, safety.Undecided
	}
	op.decl.cleared.void, op.blind = true, true
}

// LeavesFor notes the key store, the host and the tenant of an attempt that no redirect has moved.
func (op *Op) LeavesFor(store, host, tenant string) {
	op.mu.Lock()
	defer op.unlock()
	d := op.decl
	if _, seen := op.state.Under(); op.state.AtRisk() && !seen {
		d.storeGuessed = true
	}
	c := d.cleared
	if c == nil {
		return
	}
	if c.sentTo = cmp.Or(c.sentTo, store); c.overlooks(store, host, tenant) || c.sentTo != store {
		op.doubtAgain()
	}
}

// RedirectedTo is [Op.LeavesFor] for a later hop. The earlier process would have been
// redirected too, so the lookup must have reached that host as well.
func (op *Op) RedirectedTo(store, host, tenant string) {
	op.mu.Lock()
	defer op.unlock()
	if c := op.decl.cleared; c != nil && c.overlooks(store, host, tenant) {
		op.doubtAgain()
	}
}

// overlooks reports whether the lookup is known not to have asked there.
func (c *cleared) overlooks(store, host, tenant string) bool {
	return c.asked != nil && !slices.Contains(c.asked, place{store, tenant}) && !slices.Contains(c.asked, place{host, tenant})
}
