package operation

import (
	"slices"
	"strings"

	"github.com/saferetry/saferetry/internal/safety"
)

// A lookup may read another host than its write's, such as a search API that knows of
// the write. But if the caller sends the write there too, that host is another key
// store, and knows nothing of the first one's attempts.

// maxTriedBytes keeps a ticket short, however many hosts a loop tries.
const maxTriedBytes = 1024

// hearsay is a NotFound that may have come from the wrong host, with the doubt that it
// ended. Either only other hosts answered, or the write's own host is not known.
type hearsay struct {
	reach
	from  []string
	doubt safety.State
	// presumed says that the doubt was an earlier process's, whose host is not known. It
	// comes back if the caller turns out to try several.
	presumed bool
	sentTo   string // the key store that the write then went to
}

// NoteHosts notes where an attempt that has been admitted is going.
func (op *Op) NoteHosts(h safety.Hosts) {
	op.mu.Lock()
	defer op.mu.Unlock()
	h.Tried = op.decl.hosts.Tried
	op.decl.hosts = h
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
	if h := d.hearsay; h != nil && !op.state.AtRisk() && (slices.Contains(h.from, host) || h.presumed && op.triesSeveral()) {
		op.state, op.settledBy, d.found, d.hearsay = h.doubt, NotSettled, safety.Undecided, nil
	}
}

func (op *Op) triesSeveral() bool { return strings.Contains(op.decl.hosts.Tried, " ") }

// noteHearsay keeps the doubt that a NotFound has ended, if it may come back. The lock must be held.
func (op *Op) noteHearsay(from []string, reached reach, doubt safety.State) {
	_, seen := doubt.Under()
	h := &hearsay{from: from, reach: reached, doubt: doubt, presumed: (!seen || op.decl.storeGuessed) && !op.triesSeveral()}
	if was := op.decl.hearsay; was != nil && was.presumed {
		was.from = append(was.from, from...)
	} else if h.presumed || from != nil {
		op.decl.hearsay = h
	}
}

func (op *Op) wasTriedAt(host string) bool { return listed(op.Hosts().Tried, host) }

func listed(hosts, host string) bool { return slices.Contains(strings.Fields(hosts), host) }

// LeavesFor notes the key store of an attempt that no redirect has moved. A layer that
// tries two is like a caller who does.
func (op *Op) LeavesFor(called, store string) {
	op.mu.Lock()
	defer op.unlock()
	d := op.decl
	if _, seen := op.state.Under(); op.state.AtRisk() && !seen {
		d.storeGuessed = true
	}
	if h := d.hearsay; h != nil && h.presumed {
		switch {
		case h.misses(called, store) && !op.state.AtRisk():
			op.state, op.settledBy, d.found, d.hearsay, op.blind = h.doubt, NotSettled, safety.Undecided, nil, true
		case h.sentTo == "":
			h.sentTo = store
		case h.sentTo != store:
			op.addressTo(h.sentTo)
			op.addressTo(store)
		}
	}
}
