package operation

import (
	"cmp"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/internal/safety"
)

// Several operations under one root may hold the same write. This file tells each what the
// others have done with it.

// inheritDoubt resumes the operation from another one under the same root that
// has put the same write at risk.
func (op *Op) inheritDoubt(w *Write) {
	root := op.decl.root
	n := &root.decl.nest
	n.mu.Lock()
	defer n.mu.Unlock()
	if op == root && n.writes == nil {
		return
	}
	ids := idsOf(w, op.decl.given)
	candidates := [...]*Op{waysToFind: root}
	for way, id := range ids {
		candidates[way] = n.writes[id]
	}
	for _, earlier := range candidates {
		if m, ok := op.repeats(earlier, w); ok {
			unfinished, hosts, terms := earlier.sending(), earlier.Hosts(), earlier.Terms()
			theirs := earlier.history()
			reused := earlier.KeyReused() && m.Key == cmp.Or(op.decl.given, w.Key)
			op.mu.Lock()
			defer op.unlock()
			// A lookup cannot know when the other's request will have settled.
			op.blind, op.keyReused = op.blind || unfinished, op.keyReused || reused
			if m.Key == op.key && !unfinished && n.writes != nil {
				n.writes[ids[itsKey]], n.writes[ids[itsKeyWithAnyQuery]], n.writes[ids[itsKeyAtItsStore]] = op, op, op // it now speaks for the write
			}
			if _, seen := op.state.Under(); !op.state.AtRisk() || !seen && m.Sent && op.attempts == 0 {
				m.Rejected = m.Rejected || op.state.Memory("").Rejected // its own rejection is still on record
				op.state, op.decl.repeats, op.decl.hosts = safety.Resume(m, time.Now()), true, hosts
				op.decl.takenOver = theirs.sends
				op.takeTerms(terms)
				op.addressTo(w.Host)
			} else {
				op.catchUp(theirs, terms)
			}
			return
		}
	}
	if n.writes == nil {
		n.writes = map[writeID]*Op{}
	}
	for _, id := range ids {
		if holder := n.writes[id]; holder == nil || !holder.State().InDoubt() {
			n.writes[id] = op
		}
	}
}

// history is what an operation tells another that may hold the same write.
type history struct {
	state    safety.State
	sends    safety.State // the same, but dated by the last attempt, and not by a takeover
	hasSent  bool
	tookOver bool // its doubt began as that of another operation
}

func (op *Op) history() history {
	op.mu.Lock()
	defer op.mu.Unlock()
	h := history{state: op.state, sends: op.state, hasSent: op.attempts > 0, tookOver: op.decl.repeats}
	if !h.hasSent && op.decl.takenOver.InDoubt() {
		h.sends = op.decl.takenOver
	}
	return h
}

// catchUp tells an operation with a doubt of its own what another has done since. If each
// has put its write at risk by itself, under another key or at another key store, they are
// two writes that look alike. The lock must be held.
func (op *Op) catchUp(other history, terms safety.Terms) {
	under, seen := other.state.Under()
	sameKey := seen && op.state.Concerns(under)
	if other.sends.InDoubt() && (sameKey || other.hasSent && (other.tookOver || op.decl.repeats)) {
		op.state, op.decl.takenOver = op.state.Join(other.sends), op.decl.takenOver.Join(other.sends)
		op.takeTerms(safety.Terms{Settle: terms.Settle, Retention: terms.Retention})
	}
	// A spent key stays so, however long ago it was spent, whoever tells of it, and even
	// if the write has since been found applied.
	if sameKey && under.Basis == safety.Nothing && mayBeApplied(other.state) && mayBeApplied(op.state) {
		op.state = op.state.Learn(safety.Result{Under: under})
	}
}

// mayBeApplied reports whether an attempt that has ended was applied, or may have been.
func mayBeApplied(s safety.State) bool { return s.InDoubt() || s.Applied() }

// sending reports whether a call is in flight, or the write is known to be applied.
func (op *Op) sending() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.calls > 0 || op.state.Applied()
}

// updateSiblings follows the start or the end of a call. The root must remember a write in
// doubt, and can forget one that was not applied, unless a redirect's next hop may still
// apply it. A hop that has failed may be sent again, and the root then learns the write anew.
func (op *Op) updateSiblings() {
	if op.decl == nil || op.decl.parent == nil {
		return
	}
	n := &op.decl.root.decl.nest
	n.mu.Lock()
	defer n.mu.Unlock()
	op.mu.Lock()
	defer op.mu.Unlock()
	if op.decl.write != nil && op.key != "" && (op.state.InDoubt() || op.decl.repeats) {
		if n.keys == nil {
			n.keys = map[string]map[writeID]*Op{}
		}
		if n.keys[op.key] == nil {
			n.keys[op.key] = map[writeID]*Op{}
		}
		n.keys[op.key][op.destination()] = op
	}
	if op.decl.write == nil || op.decl.repeats && op.attempts == 0 {
		return
	}
	if n.writes == nil { // it has repeated the root's own write
		n.writes = map[writeID]*Op{}
	}
	status := op.decl.last.Status
	redirected := status == http.StatusTemporaryRedirect || status == http.StatusPermanentRedirect
	for _, id := range idsOf(op.decl.write, op.decl.given) {
		if op.state.InDoubt() || op.decl.repeats && op.state.Applied() || n.writes[id] == nil && op.busy() {
			n.writes[id] = op
		} else if n.writes[id] == op && !op.busy() && !redirected {
			delete(n.writes, id)
		}
	}
}

// keyInDoubt reports whether another operation under the same root has left a request in
// doubt under the key that this one was given.
func (op *Op) keyInDoubt() bool {
	if op.Given() == "" || op.decl.parent == nil {
		return false
	}
	root, key := op.decl.root, op.decl.given
	n := &root.decl.nest
	n.mu.Lock()
	defer n.mu.Unlock()
	holders := n.keys[key]
	rootID, inDoubt := root.doubtUnder(key)
	if inDoubt && holders[rootID] == nil {
		return true
	}
	for id, holder := range holders {
		if _, inDoubt := holder.doubtUnder(key); inDoubt {
			return true
		}
		if id != rootID { // that one must go on speaking for the root
			delete(holders, id)
		}
	}
	return false
}

// doubtUnder returns the destination of the operation's request, if it has that key, and
// reports whether it is in doubt.
func (op *Op) doubtUnder(key string) (writeID, bool) {
	op.mu.Lock()
	defer op.mu.Unlock()
	if op.key != key || op.decl.write == nil {
		return writeID{}, false
	}
	return op.destination(), op.state.InDoubt()
}

// destination tells the operation's request from others under its key. The key store is
// the one where it was put at risk. The lock must be held.
func (op *Op) destination() writeID {
	w := op.decl.write
	under, _ := op.state.Under()
	return writeID{store: cmp.Or(under.Store, w.Store), method: w.Method, path: w.Path}
}

// repeats reports whether w, which op is about to send, may be a repeat of an
// earlier operation's write. If so, it returns what is known of that.
func (op *Op) repeats(earlier *Op, w *Write) (safety.Memory, bool) {
	if earlier == nil || earlier == op {
		return safety.Memory{}, false
	}
	earlier.mu.Lock()
	was, state, busy, key := earlier.decl.write, earlier.state, earlier.busy(), earlier.key
	earlier.mu.Unlock()
	if key == "" {
		key = noKey
	}
	if was == nil || !busy || w.Method != was.Method || w.Path != was.Path {
		return safety.Memory{}, false
	}

	given := op.decl.given
	sameBody := w.comparable(was) && w.Content == was.Content
	switch {
	case given == "" && w.Key == key && !w.sameDownstream(was) && !state.InDoubt():
		return safety.Memory{}, false // one event goes to each subscriber under the same key
	case cmp.Or(given, w.Key) == key:
		return state.Memory(key), w.sameURL(was) || state.InDoubt() || op.userKeyOf(w).named
	case !w.sameURL(was):
		return safety.Memory{}, false
	case op.userKeyOf(w).toldApart(earlier.userKeyOf(was), sameBody && w.sameDownstream(was) && state.InDoubt()):
		return safety.Memory{}, false
	case state.InDoubt():
		return state.Memory(key), w.mayHaveBodyOf(was)
	}
	// The earlier one was applied, or is in flight. Two writes may well be alike,
	// so this is a repeat only if nothing at all tells them apart.
	ownKeys := given != "" && earlier.decl.given != ""
	return state.Memory(key), sameBody && w.sameDownstream(was) && !ownKeys && op.wrappedWith(earlier)
}

// wrappedWith reports whether both operations began, at any depth, inside one that has no
// write of its own, and so is there to guard a loop. Otherwise a context was only reused.
func (op *Op) wrappedWith(earlier *Op) bool {
	s := op.decl.scope.outer
	for ; s != nil && !earlier.beganIn(func(around *Scope) bool { return around == s }); s = s.outer {
		if key := s.op.decl.given; s.run != nil && key != "" && !earlier.beganIn(func(around *Scope) bool { return around.op.decl.given == key }) {
			return false // a function under another key, such as a saga's next step, is other work
		}
	}
	for s != nil && s.op.Used() {
		s = s.outer
	}
	return s != nil
}

// beganIn reports whether any scope around the operation matches.
func (op *Op) beganIn(match func(*Scope) bool) bool {
	s := op.decl.scope.outer
	for s != nil && !match(s) {
		s = s.outer
	}
	return s != nil
}
