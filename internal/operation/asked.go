package operation

import "slices"

// asked is where the reads of one question were answered.
type asked struct {
	wanted []string    // the reads that were addressed to the write's host, and that it has not answered
	store  bool        // the write's key store
	others []string    // hosts that the lookup chose itself
	failed []storeRead // the reads that a key store failed, if the write's is not known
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
}

// Answered notes that a key store has answered a lookup's read, perhaps in place of another.
func (op *Op) Answered(store, read string) {
	root := op.decl.root
	root.mu.Lock()
	defer root.mu.Unlock()
	if slices.ContainsFunc(root.decl.asked.failed, func(f storeRead) bool { return f.store != store && f.read == read }) {
		op.AskedElsewhere()
	}
}
