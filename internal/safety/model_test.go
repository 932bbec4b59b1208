package safety

import (
	"fmt"
	"time"
)

// The model is one write, its caller and a downstream. Time is in ticks.
const (
	lastTick  = 3
	takes     = 1 // a request can arrive in the tick that it was sent in, or in the next
	settle    = 2
	retention = 2
)

func at(tick int8) time.Time { return time.Unix(1000+int64(tick), 0) }

// setting is what stays the same throughout a search. The caller may send under
// either of two protections. Each tells the truth, and each has a place of its
// own at the downstream, which knows nothing of the other's keys.
type setting struct {
	name       string
	ways       [2]Protection
	manyStores bool
	keepsPUTs  bool // the downstream keeps a record for the key of a PUT too

	// The machine is reached through these, so that a test can take a rule out.
	admit  func(State, Attempt) (State, Refusal)
	weigh  func(Evidence, Protection, time.Time) Result
	record func(State, Result) State
	find   func(State, Finding, time.Time, time.Duration) (State, bool)
	resume func(Memory, time.Time) State
}

type answer uint8

const (
	none     answer = iota
	created         // it was applied, now or before
	declined        // the key's record says that it will never be
	rejected        // this request was declined, and another may yet be applied
	refused         // this request did not run
	crashed         // it was applied, and the server answered 500
)

type request struct {
	live    bool
	waiting bool // the caller is waiting for its answer
	way     int8
	sentAt  int8
	answer  answer // none while it is on its way
}

type place struct {
	applied  bool
	record   answer
	recordAt int8
}

type lookup struct {
	finding Finding
	asked   int8
}

type world struct {
	state    State
	now      int8
	requests [2]request
	places   [2]place
	lookup   lookup
	twice    bool
	failure  bool // a lookup can find that a request with no key was declined

	// early says that a ticket from before the first send still tells the truth.
	early bool
}

// move is a step from one world to the next.
type move struct {
	name string
	to   world
}

func (s *setting) moves(w world, visit func(move)) {
	for i := range w.requests {
		if w.requests[i].live {
			s.arrive(w, i, visit)
			s.end(w, i, visit)
		} else if i == 0 || w.requests[0].live {
			s.send(w, i, visit)
		}
	}
	s.lookUp(w, visit)
	s.restart(w, visit)
	if w.now < lastTick {
		visit(move{"tick", w.tick()})
	}
}

func (w world) tick() world {
	w.now++
	for i, r := range w.requests {
		if !r.waiting && w.now > r.sentAt+takes {
			w.requests[i] = request{}
		}
	}
	for i, p := range w.places {
		if p.record != none && w.now >= p.recordAt+retention {
			w.places[i] = place{applied: p.applied}
		}
	}
	return w
}

// samePUT reports whether the two ways are one PUT under two keys, which is harmless to apply twice.
func (s *setting) samePUT() bool { return s.keepsPUTs && s.ways[0].Key != s.ways[1].Key }

func (s *setting) send(w world, i int, visit func(move)) {
	for way, p := range s.ways {
		// Nothing can tell where or how a key went before an early ticket. Its user
		// promises that only the key, or an endpoint that we chose, may differ.
		visible := way == 0 || s.manyStores || p.Basis == Nothing || p.Basis != Method && p.Key != s.ways[0].Key
		if w.state.presumed && !visible && !s.samePUT() {
			continue
		}
		next, why := s.admit(w.state, Attempt{
			Protection: p, Now: at(w.now), Takes: takes * time.Second, Retention: retention * time.Second, ManyStores: s.manyStores,
		})
		if why == Admitted {
			to := w
			to.state, to.early = next, w.early && (way == 0 || s.manyStores)
			to.requests[i] = request{live: true, waiting: true, way: int8(way), sentAt: w.now}
			visit(move{[...]string{"send the first way", "send the second way"}[way], to})
		}
	}
}

func (s *setting) arrive(w world, i int, visit func(move)) {
	r := w.requests[i]
	if r.answer != none || w.now > r.sentAt+takes {
		return
	}
	basis, before := s.ways[r.way].Basis, w.places[r.way]
	kept := basis == Key || basis == Method && s.keepsPUTs
	reply := func(name string, a answer, after place) {
		to := w
		to.places[r.way], to.requests[i].answer = after, a
		if !r.waiting {
			to.requests[i] = request{}
		}
		to.failure = w.failure || a == rejected
		if applies := (a == created || a == crashed) && before.record == none; applies {
			to.twice = w.places[1-r.way].applied && !s.samePUT() || before.applied && basis != Method
		}
		visit(move{name, to})
	}
	keep := func(a answer) place {
		if kept || basis == KeyOnSuccess && a == created {
			return place{applied: before.applied || a != declined, record: a, recordAt: w.now}
		}
		return place{applied: true}
	}

	reply("refuse", refused, before)
	if before.record != none {
		reply("replay", before.record, before)
		return
	}
	reply("apply", created, keep(created))
	if kept {
		reply("decline or close", declined, keep(declined))
	} else if !before.applied && s.ways[0].Basis != Key { // a keyed write is looked up by its key
		reply("decline", rejected, before)
	}
	// A key that is forgotten on failure cannot protect a request that was given
	// up and is still on its way, nor can it help a caller who never hears the 500.
	if other := w.requests[1-i]; basis != KeyOnSuccess || r.waiting && (!other.live || other.waiting) {
		reply("apply and answer 500", crashed, keep(crashed))
	}
}

// mustHear reports whether the model owes the caller an answer: see arrive.
func (s *setting) mustHear(w world) bool {
	for _, r := range w.requests {
		if r.answer == crashed && s.ways[r.way].Basis == KeyOnSuccess {
			return true
		}
	}
	return false
}

func (s *setting) end(w world, i int, visit func(move)) {
	r := w.requests[i]
	if !r.waiting {
		return
	}
	ended := func(name string, e Evidence, left request) {
		to := w
		to.state, to.requests[i] = s.record(w.state, s.weigh(e, s.ways[r.way], at(w.now))), left
		to.early = w.early && (r.answer != crashed || s.ways[r.way].Basis != KeyOnSuccess)
		visit(move{name, to})
	}
	switch r.answer {
	case none:
		ended("fail to connect", Evidence{Outcome: Transient}, request{})
		if w.now <= r.sentAt+takes {
			ended("give up while it is on its way", Evidence{}, request{live: true, way: r.way, sentAt: r.sentAt})
		}
	case created:
		ended("hear 201", Evidence{Outcome: Succeeded}, request{})
	case declined:
		ended("hear the key's record", Evidence{Outcome: Permanent, Failed: true, ForKey: true}, request{})
	case rejected:
		ended("hear 402", Evidence{Outcome: Permanent, Failed: true}, request{})
		ended("hear a status that is final for a key", Evidence{Outcome: Permanent, Failed: true, ForKey: true, Keyless: true}, request{})
		ended("hear 402, and that a retry may pass", Evidence{Outcome: Transient, Failed: true}, request{})
	case refused:
		ended("hear 429", Evidence{Outcome: Transient, Failed: true}, request{})
	case crashed:
		ended("hear 500", Evidence{Failed: true}, request{})
	}
	if !s.mustHear(w) {
		ended("hear nothing", Evidence{}, request{})
		if r.answer == created {
			ended("hear 429 for a hidden resend", Evidence{Outcome: Transient, Failed: true, Repeated: true}, request{})
		}
	}
}

// lookUp takes two moves, so that a finding can be out of date when it arrives.
func (s *setting) lookUp(w world, visit func(move)) {
	if l := w.lookup; l.finding != Undecided {
		w.state, _ = s.find(w.state, l.finding, at(l.asked), settle*time.Second)
		w.lookup = lookup{}
		visit(move{"the lookup answers", w})
		return
	}
	if !w.state.InDoubt() {
		return
	}
	w.lookup = lookup{finding: NotFound, asked: w.now}
	switch {
	case w.places[0].applied || w.places[1].applied:
		w.lookup.finding = Applied
	case w.failure && w.state.presumed:
		return // with an early ticket, nobody can tell whose the decline is
	case w.failure:
		w.lookup.finding = Failed
	}
	visit(move{"ask a lookup", w})
}

// restart hands the write to a new process, or to a nested operation. Either knows
// only a Memory, and never hears of the requests that are on their way.
func (s *setting) restart(w world, visit func(move)) {
	if s.mustHear(w) {
		return
	}
	w.lookup = lookup{}
	for i, r := range w.requests {
		if w.requests[i].waiting = false; r.answer != none || w.now > r.sentAt+takes {
			w.requests[i] = request{}
		}
	}
	key := s.ways[0].Key
	if w.state.AtRisk() {
		to := w
		to.state = s.resume(w.state.Memory(key), at(w.now))
		visit(move{"restore the newest ticket, or nest", to})
	}
	if w.early {
		w.state = s.resume(State{}.Stamp(at(0)).Memory(key), at(w.now))
		visit(move{"restore a ticket from before the send", w})
	}
}

// fault returns which of the first two rules the world breaks, or "".
func (w world) fault() string {
	applied, mayYet := w.places[0].applied || w.places[1].applied, false
	for _, r := range w.requests {
		mayYet = mayYet || r.live && r.answer == none && w.now <= r.sentAt+takes && w.places[r.way].record == none
	}
	switch outcome := w.state.Outcome(Transient); {
	case w.twice:
		return "applied twice"
	case outcome == Succeeded && !applied:
		return "said to have succeeded, and not applied"
	case outcome.NotApplied() && (applied || mayYet):
		return "said not to be applied, and it is or may yet be"
	}
	return ""
}

// search visits every world that can be reached. It returns them, and the shortest
// story that ends in a fault, or "".
func (s *setting) search() (worlds []world, story string) {
	type step struct {
		from int
		name string
	}
	worlds = []world{{early: true}}
	steps, seen := []step{{}}, map[world]struct{}{worlds[0]: {}}
	for i := 0; i < len(worlds); i++ {
		if fault := worlds[i].fault(); fault != "" {
			for ; i > 0; i = steps[i].from {
				story = steps[i].name + ", " + story
			}
			return worlds, fmt.Sprintf("%s: %s%s", s.name, story, fault)
		}
		s.moves(worlds[i], func(m move) {
			if r := &m.to.requests; !r[0].live { // the order of the two does not matter
				r[0], r[1] = r[1], r[0]
			}
			if _, known := seen[m.to]; !known {
				seen[m.to] = struct{}{}
				worlds, steps = append(worlds, m.to), append(steps, step{i, m.name})
			}
		})
	}
	return worlds, ""
}
