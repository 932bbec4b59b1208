package operation

import "slices"

// These say whether a read, made under an operation, may decide what became of a
// write. The operation may be nil.

// IsLookup reports whether the operation is a lookup's, or lies inside one.
func (op *Op) IsLookup() bool {
	return op != nil && op.decl != nil && op.decl.root.decl.readOnly
}

// Misdirect notes that a lookup's read could not be sent to the write's key store.
// Whatever the lookup makes of that, its finding is not believed.
func (op *Op) Misdirect() { op.decl.root.decl.misdirected.Store(true) }

// AskedElsewhere notes that another key store has answered a lookup's read. What the
// lookup finds there is real, but it is not believed to have found nothing, or a failure.
func (op *Op) AskedElsewhere() { op.decl.root.decl.askedElsewhere.Store(true) }

// Misdirected reports whether a read has spoilt the lookup's finding since it was last
// asked. If not, otherHosts are those that gave the finding in place of the write's key store.
func (op *Op) Misdirected(foundApplied bool) (otherHosts []string, spoilt bool) {
	d := op.decl.root.decl
	misdirected, elsewhere := d.misdirected.Swap(false), d.askedElsewhere.Swap(false)
	only, failedOver := op.takeOtherHosts()
	if elsewhere = elsewhere || failedOver || slices.ContainsFunc(only, op.wasTriedAt); misdirected || elsewhere && !foundApplied {
		return nil, true
	}
	return only, false
}

// AnyInDoubt reports whether the operation, or one around it, is in doubt.
func (op *Op) AnyInDoubt() bool {
	for ; op != nil && op.decl != nil; op = op.decl.parent {
		op.mu.Lock()
		inDoubt := op.whole().InDoubt()
		op.mu.Unlock()
		if inDoubt {
			return true
		}
	}
	return false
}
