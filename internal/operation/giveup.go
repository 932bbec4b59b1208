package operation

import "context"

// WhyNoClose says why [Op.GiveUp] can send no close for a write in doubt. It is ""
// if it can, or if there is no such doubt.
func (op *Op) WhyNoClose(ctx context.Context) string {
	op.mu.Lock()
	defer op.mu.Unlock()
	_, ageKnown := op.state.FirstSent()
	switch {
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
	return "a close needs a Key.Closable policy, and a body that can be sent again"
}
