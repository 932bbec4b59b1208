package operation

import "context"

// ForgetsKey reports whether the work on ctx may run again, and would not come by
// key the next time. That is so of the empty key, and of a random one that an operation
// has made inside the work.
func ForgetsKey(ctx context.Context, key string) bool {
	s := ScopeOf(ctx)
	if key != "" {
		s = s.aroundMakerOf(key)
	}
	for ; s.Op() != nil; s = s.outer {
		// Do repeats its function, and an operation with a key of the user's is a job's or a saga's.
		if s.run != nil || s.op.Given() != "" || s.op.Resumed() {
			return true
		}
	}
	return false
}

// aroundMakerOf returns the scope around the operation that made a random key, or nil.
func (s *Scope) aroundMakerOf(key string) *Scope {
	for ; s.Op() != nil; s = s.outer {
		if op := s.op; op.made(key) {
			for op.decl.follows != nil { // a follower derives its key
				op = op.decl.follows
			}
			return op.decl.scope.outer
		}
	}
	return nil
}

func (op *Op) made(key string) bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.madeKey && op.key == key
}
