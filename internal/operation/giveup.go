package operation

import "context"

// OnGiveUp leaves the means to close the key of the write that the chain last sent.
// refused says that the call was refused as an unsafe repeat. Its close would be refused
// too, so it is kept only if there is no other, for the sake of its error.
func (op *Op) OnGiveUp(refused bool, closeKey func(context.Context) (whyNot string)) {
	op.mu.Lock()
	defer op.mu.Unlock()
	if !refused || op.decl.closeKey == nil {
		op.decl.closeKey = closeKey
	}
}

// GiveUp closes the key of a write in doubt, if the chain has left the means. It
// returns why those means sent nothing, or "".
func (op *Op) GiveUp(ctx context.Context) (whyNot string) {
	op.mu.Lock()
	closeKey, inDoubt := op.decl.closeKey, op.state.InDoubt()
	op.mu.Unlock()
	if closeKey != nil && inDoubt {
		return closeKey(ctx)
	}
	return ""
}

// WhyNoClose says why [Op.GiveUp] can send no close for a write in doubt. It is ""
// if it can, or if there is no such doubt.
func (op *Op) WhyNoClose(ctx context.Context) string {
	op.mu.Lock()
	defer op.mu.Unlock()
	_, ageKnown := op.state.FirstSent()
	switch {
	case !op.used() && !op.state.InDoubt() && op.NestedAtRisk():
		return "any write here was made by an operation inside this one; give that one up"
	case !op.state.InDoubt():
		return ""
	case op.decl.closeKey != nil && ctx.Err() != nil:
		return "the context given to GiveUp had ended; give it one that has not"
	case op.decl.closeKey != nil:
		return ""
	case !ageKnown:
		return "a close needs a Key.Closable policy and the key's age, which policy.Resume does not know; keep a ticket"
	case op.decl.write == nil:
		return "a close repeats the write, and this operation has not made it; send it once, and then give up"
	}
	return "a close needs a Key.Closable policy, and a body that is bytes or a string, or has a GetBody"
}
