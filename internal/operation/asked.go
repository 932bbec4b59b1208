package operation

import "slices"

// asked is where the reads of one question were answered.
type asked struct {
	reach
	wanted []string    // the reads that were addressed to the write's host, and that it has not answered
	store  bool        // the write's key store
	others []string    // hosts that the lookup chose itself
	failed []storeRead // the reads that a key store failed, if the write's is not known
}

// reach lists the hosts and key stores that a question's reads were meant for and did
// not hear from, and the key stores that answered.
type reach struct{ missed, answered []string }

// misses reports whether a write goes where the lookup meant to ask, and did not.
func (r reach) misses(called, store string) bool {
	return !slices.Contains(r.answered, store) && (slices.Contains(r.missed, store) || slices.Contains(r.missed, called))
}

// Moved notes that a layer has taken a lookup's read away from a host.
func (op *Op) Moved(from string) {
	root := op.decl.root
	root.mu.Lock()
	defer root.mu.Unlock()
	root.decl.asked.missed = append(root.decl.asked.missed, from)
}

func (op *Op) reach() reach {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.decl.asked.reach
}

type storeRead struct{ store, read string }

// Asked notes the host that a lookup addressed, and whether the write's key store answered.
func (op *Op) Asked(host, read string, atStore bool) {
	root := op.decl.root
	root.mu.Lock()
	defer root.mu.Unlock()
	if a := &root.decl.asked; atStore {
		a.store, a.wanted = true, slices.DeleteFunc(a.wanted, func(r string) bool { return r == read })
	} else if !slices.Contains(a.others, host) {
		a.others = append(a.others, host)
	}
}

// AsksStore notes that a lookup has addressed a read to the host of its write.
func (op *Op) AsksStore(read string) {
	root := op.decl.root
	root.mu.Lock()
	defer root.mu.Unlock()
	if a := &root.decl.asked; !slices.Contains(a.wanted, read) {
		a.wanted = append(a.wanted, read)
	}
}

// takeOtherHosts ends a question. It returns the hosts that answered, unless the write's
// key store was among them. failedOver says that it was asked, and they answered in its place.
func (op *Op) takeOtherHosts() (others []string, failedOver bool) {
	root := op.decl.root
	root.mu.Lock()
	defer root.mu.Unlock()
	was := root.decl.asked
	failedOver = len(was.wanted) > 0 && was.others != nil
	if root.decl.asked = (asked{}); was.store {
		return nil, failedOver
	}
	return was.others, failedOver
}

// Unanswered notes that a key store has failed a lookup's read.
func (op *Op) Unanswered(store, read string) {
	root := op.decl.root
	root.mu.Lock()
	defer root.mu.Unlock()
	root.decl.asked.failed = append(root.decl.asked.failed, storeRead{store, read})
	root.decl.asked.missed = append(root.decl.asked.missed, store)
}

// Answered notes that a key store has answered a lookup's read, perhaps in place of another.
func (op *Op) Answered(store, read string) {
	root := op.decl.root
	root.mu.Lock()
	defer root.mu.Unlock()
	root.decl.asked.answered = append(root.decl.asked.answered, store)
	if slices.ContainsFunc(root.decl.asked.failed, func(f storeRead) bool { return f.store != store && f.read == read }) {
		op.AskedElsewhere()
	}
}
