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

// asked is where the reads of one question were answered.
type asked struct {
	wanted bool     // a read was addressed to the write's host
	store  bool     // the write's key store
	others []string // hosts that the lookup chose itself
}

// hearsay is a NotFound that came only from other hosts, with the doubt that it ended.
type hearsay struct {
	from  []string
	doubt safety.State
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
	if h := d.hearsay; h != nil && slices.Contains(h.from, host) && !op.state.AtRisk() {
		op.state, op.settledBy, d.found, d.hearsay = h.doubt, NotSettled, safety.Undecided, nil
	}
}

func (op *Op) wasTriedAt(host string) bool { return listed(op.Hosts().Tried, host) }

func listed(hosts, host string) bool { return slices.Contains(strings.Fields(hosts), host) }

// Asked notes the host that a lookup addressed, and whether the write's key store answered.
func (op *Op) Asked(host string, atStore bool) {
	root := op.decl.root
	root.mu.Lock()
	defer root.mu.Unlock()
	if a := &root.decl.asked; atStore {
		a.store = true
	} else if !slices.Contains(a.others, host) {
		a.others = append(a.others, host)
	}
}

// AsksStore notes that a lookup has addressed a read to the host of its write.
func (op *Op) AsksStore() {
	root := op.decl.root
	root.mu.Lock()
	defer root.mu.Unlock()
	root.decl.asked.wanted = true
}

// takeOtherHosts ends a question. It returns the hosts that answered, unless the write's
// key store was among them. failedOver says that it was asked, and they answered in its place.
func (op *Op) takeOtherHosts() (others []string, failedOver bool) {
	root := op.decl.root
	root.mu.Lock()
	defer root.mu.Unlock()
	was := root.decl.asked
	if root.decl.asked = (asked{}); was.store {
		return nil, false
	}
	return was.others, was.wanted && was.others != nil
}
