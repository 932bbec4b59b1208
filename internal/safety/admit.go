package safety

import "time"

// Attempt is a write that is about to leave.
type Attempt struct {
	Protection
	Now       time.Time
	Takes     time.Duration // the longest that it may take
	Retention time.Duration // how long the downstream keeps a key; 0 if that is not known
	settle    time.Duration // see [Attempt.Settling]

	// ManyStores says that the downstream has other key stores than this attempt's.
	ManyStores bool
	// Tentative says that the attempt will ask again, as it finally leaves.
	Tentative bool
}

// Refusal says why an attempt may not leave, and what to do about it.
type Refusal string

// The refusals.
const (
	Admitted Refusal = ""

	Unprotected Refusal = "the write may have been applied, and no key that the downstream honours protects a repeat"
	Spent       Refusal = "the write may have been applied without its key being recorded, so the downstream would run it again"
	OtherKey    Refusal = "the write may have been applied under another key; hand the SDK the operation's key"
	OtherWay    Refusal = "the write may have been applied under a policy by which its key travelled another way"
	OtherTenant Refusal = "the write may have been applied for another tenant, whose keys are kept apart"
	OtherStore  Refusal = "the write may have been applied at another host, and this one cannot know its key; " +
		"if the hosts share their keys, give the policy of each the same Key.Store"
	NoStore Refusal = "the write may have been applied, and it is not known at which of the downstream's key stores; " +
		"save its ticket with Operation.OnTicket"
	Overlap Refusal = "the write is in flight, and the downstream would forget its key if it failed"
	Expired Refusal = "the write may have been applied, and the downstream may have dropped its key, " +
		"which is near or past the policy's Key.Retention"
)

// conditions is the one rule: a repeat must meet them all. For a presumed write
// the attempt is compared with itself, except for its key.
var conditions = []struct {
	otherwise Refusal
	holds     func(s State, was Protection, a Attempt) bool
}{
	{Unprotected, func(_ State, _ Protection, a Attempt) bool { return a.Basis != Nothing }},
	{Spent, func(_ State, was Protection, _ Attempt) bool { return was.Basis != Nothing }},
	{OtherKey, func(_ State, was Protection, a Attempt) bool { return a.Key == was.Key }},
	{OtherWay, func(_ State, was Protection, a Attempt) bool {
		return a.Header == was.Header && a.Quoted == was.Quoted && (a.Basis == was.Basis || min(a.Basis, was.Basis) == Nothing)
	}},
	{OtherTenant, func(_ State, was Protection, a Attempt) bool { return a.Tenant == was.Tenant }},
	{OtherStore, func(_ State, was Protection, a Attempt) bool { return a.Store == was.Store }},
	{NoStore, func(s State, _ Protection, a Attempt) bool { return !s.presumed || !a.ManyStores }},
	{Overlap, func(s State, _ Protection, a Attempt) bool { return a.Basis != KeyOnSuccess || s.inFlight == 0 }},
	{Expired, func(s State, _ Protection, a Attempt) bool { return a.Basis == Method || s.keyIsKept(a) }},
}

// keyIsKept reports whether the key's retention lasts until the attempt has arrived.
func (s State) keyIsKept(a Attempt) bool {
	return a.Retention == 0 || s.firstSent.IsZero() || Age(s.firstSent, a.Now) < a.Retention-a.takes()-a.settle
}

// Age returns how old a key is at now, by the clock that makes it older. The monotonic
// clock stands still while a machine is suspended, and the wall clock may be set back.
func Age(firstSent, now time.Time) time.Duration {
	return max(now.Sub(firstSent), now.Round(0).Sub(firstSent), 0)
}

// beginsRecord reports whether the downstream may have no record of the attempt's key
// from the attempts before it. Only its method lets such a repeat leave.
func (s State) beginsRecord(a Attempt) bool {
	return a.Key != "" && (!s.keyIsKept(a) || s.under.Key != "" && s.under.Key != a.Key)
}

// Settling adds the time for which a request may still be on its way after the attempt has ended.
func (a Attempt) Settling(settle time.Duration) Attempt {
	if settle < NoLimit/2 {
		a.settle = settle
	}
	return a
}

// takes allows an attempt with no time limit a tenth of the retention. Taking it
// at its word would refuse every repeat.
func (a Attempt) takes() time.Duration {
	if a.Takes > NoLimit/2 {
		return a.Retention / 10
	}
	return a.Takes
}

// Refuses returns why an attempt would be refused, or [Admitted].
func (s State) Refuses(a Attempt) Refusal {
	if !s.AtRisk() {
		return Admitted
	}
	was := s.before(a.Protection)
	for _, condition := range conditions {
		if !condition.holds(s, was, a) {
			return condition.otherwise
		}
	}
	return Admitted
}

// before returns the protection to compare p with.
func (s State) before(p Protection) Protection {
	if !s.presumed {
		return s.under
	}
	if p.Basis != Method && s.under.Key != "" {
		p.Key = s.under.Key
	}
	return p
}

// Concerns reports whether p names the same write, at the same key store, as the
// attempts at risk. Only then does a lookup by p speak of them.
func (s State) Concerns(p Protection) bool {
	was := s.before(p)
	return p.Key == was.Key && p.Tenant == was.Tenant && p.Store == was.Store
}

// Admit counts an attempt as in flight, or refuses it. Each admitted attempt ends
// with [State.Record] or [State.Withdraw].
func (s State) Admit(a Attempt) (State, Refusal) {
	if why := s.Refuses(a); why != Admitted {
		return s, why
	}
	switch {
	case !s.AtRisk():
		s.tie = min(s.tie, untied) // no earlier attempt is left for the key to be late for
	case a.Tentative:
	case s.beginsRecord(a):
		s.tie = lateKey
	case a.Basis != Key:
		s = s.Untie()
	}
	if !s.AtRisk() || s.presumed && !a.Tentative {
		s.under, s.presumed = a.Protection, false
	}
	s.inFlight++
	return s.Leave(a.Now), Admitted
}

// Untie notes that the write has attempts which no key ties together. One of them may be
// rejected, seen or unseen, while another is still on its way.
func (s State) Untie() State {
	s.tie = max(s.tie, untied)
	return s
}

// Withdraw takes back an admitted attempt that has not left.
func (s State) Withdraw() State {
	s.inFlight--
	return s
}
