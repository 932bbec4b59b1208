package operation

// These say whether a read, made under an operation, may decide what became of a
// write. The operation may be nil.

// IsLookup reports whether the operation is a lookup's, or lies inside one.
func (op *Op) IsLookup() bool {
	return op != nil && op.decl != nil && op.decl.root.decl.readOnly
}

// Misdirect notes that a lookup's read could not be sent to the write's key store.
// Whatever the lookup makes of that, its finding is not believed.
func (op *Op) Misdirect() { op.decl.root.decl.misdirected.Store(true) }

// Misdirected reports whether [Op.Misdirect] has been called since it was last asked.
func (op *Op) Misdirected() bool { return op.decl.root.decl.misdirected.Swap(false) }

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
