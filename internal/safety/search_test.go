package safety

import (
	"slices"
	"testing"
	"time"
)

// settings pairs each basis with each way in which a repeat can differ.
func settings() (all []setting) {
	differences := []struct {
		name   string
		change func(*Protection)
	}{
		{"no protection", func(p *Protection) { p.Basis = Nothing }},
		{"another key", func(p *Protection) { p.Key = "k2" }},
		{"another header", func(p *Protection) { p.Header = "Request-Id" }},
		{"another tenant", func(p *Protection) { p.Tenant = "globex" }},
		{"another host", func(p *Protection) { p.Store = "us" }},
		{"another endpoint", func(p *Protection) { p.Store = "us" }},
	}
	for _, basis := range []Basis{Nothing, KeyOnSuccess, Method, Key} {
		for _, d := range differences {
			first := Protection{Basis: basis, Key: "k1", Header: "Idempotency-Key", Tenant: "acme", Store: "eu"}
			second := first
			d.change(&second)
			if basis == Nothing && second != first {
				continue // such a write is never repeated, so one setting says it all
			}
			s := setting{
				name: [...]string{"unkeyed", "PUT", "keyed", "keyed on success"}[basis] + ", or " + d.name,
				ways: [2]Protection{first, second}, manyStores: d.name == "another endpoint",
				admit: State.Admit, weigh: Weigh, record: State.Record, find: State.Find, resume: Resume,
			}
			if all = append(all, s); basis == Method && second.Key != first.Key {
				s.name, s.keepsPUTs = "keyed "+s.name, true
				all = append(all, s)
			}
		}
	}
	return all
}

func TestNoReachableStateAppliesTwiceOrGivesAFalseVerdict(t *testing.T) {
	total := 0
	for _, s := range settings() {
		worlds, story := s.search()
		if total += len(worlds); story != "" {
			t.Error(story)
		}

		// A machine that refused everything would pass too.
		reaches := func(what string, want bool, is func(world) bool) {
			if slices.ContainsFunc(worlds, is) != want {
				t.Errorf("%s: reaches %s: %t", s.name, what, !want)
			}
		}
		reaches("a success", true, func(w world) bool { return w.state.Applied() })
		reaches("a repeat in doubt", s.ways[0].Basis != Nothing, func(w world) bool { return w.state.InDoubt() && w.state.inFlight > 0 })
		reaches("doubt that was lifted", true, func(w world) bool { return !w.state.AtRisk() && !w.state.lastEnd.IsZero() })
	}
	t.Logf("%d states", total)
}

func firstFault(change func(*setting)) string {
	for _, s := range settings() {
		change(&s)
		if _, story := s.search(); story != "" {
			return story
		}
	}
	return ""
}

func TestTheSearchFailsWithoutEachCondition(t *testing.T) {
	all := conditions
	defer func() { conditions = all }()
	for i, removed := range all {
		conditions = slices.Delete(slices.Clone(all), i, i+1)
		story := firstFault(func(*setting) {})
		if t.Log(story); story == "" {
			t.Errorf("nothing goes wrong without the refusal %q", removed.otherwise)
		}
	}
}

func TestTheSearchFailsWithoutEachOtherRule(t *testing.T) {
	weighing := func(change func(*Evidence)) func(*setting) {
		return func(s *setting) {
			s.weigh = func(e Evidence, p Protection, now time.Time) Result { change(&e); return Weigh(e, p, now) }
		}
	}
	admitting := func(change func(*Attempt)) func(*setting) {
		return func(s *setting) {
			s.admit = func(state State, a Attempt) (State, Refusal) { change(&a); return state.Admit(a) }
		}
	}
	resuming := func(change func(*State)) func(*setting) {
		return func(s *setting) {
			s.resume = func(m Memory, now time.Time) State { state := Resume(m, now); change(&state); return state }
		}
	}
	finding := func(change func(*State, *time.Time)) func(*setting) {
		return func(s *setting) {
			s.find = func(state State, f Finding, asked time.Time, settle time.Duration) (State, bool) {
				blind := state
				change(&blind, &asked)
				blind, believed := blind.Find(f, asked, settle)
				state.known = blind.known
				return state, believed
			}
		}
	}
	for rule, without := range map[string]func(*setting){
		"doubt sticks":                   weighing(func(e *Evidence) { e.ForKey = true }),
		"an ignored key settles nothing": weighing(func(e *Evidence) { e.Keyless = false }),
		"an expired key settles nothing": admitting(func(a *Attempt) {
			if a.Basis == Method {
				a.Retention = 0
			}
		}),
		"a ticket keeps that its key is late": resuming(func(s *State) { s.tie = min(s.tie, untied) }),
		"an error can spend a key":            weighing(func(e *Evidence) { e.KeyKnown = true }),
		"a hidden resend is doubt":            weighing(func(e *Evidence) { e.Repeated = false }),
		"a resumed write starts in doubt":     resuming(func(s *State) { s.known = nothingApplied }),
		"a ticket keeps the key's age":        resuming(func(s *State) { s.firstSent = time.Time{} }),
		"a ticket keeps the protection":       resuming(func(s *State) { s.presumed = true }),
		"settling starts from the restore":    resuming(func(s *State) { s.lastEnd = time.Time{} }),
		"not found waits for settling":        finding(func(_ *State, asked *time.Time) { *asked = at(lastTick + settle) }),
		"a decline may be one attempt's":      finding(func(s *State, _ *time.Time) { s.tie = tied }),
		"not found waits for the attempts":    finding(func(s *State, _ *time.Time) { s.lastEnd = at(0) }),
	} {
		story := firstFault(without)
		if t.Log(story); story == "" {
			t.Errorf("nothing goes wrong without the rule that %s", rule)
		}
	}
}
