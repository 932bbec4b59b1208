package safety

import "time"

// Evidence is what was seen of one attempt.
type Evidence struct {
	Outcome Outcome // of the attempt, taken by itself

	Failed   bool // the downstream answered, and not with a success
	ForKey   bool // the answer speaks for every attempt with this key, as a replay does
	Keyless  bool // nothing shows that the downstream reads the key, as it need not for a PUT
	KeyKnown bool // the answer shows that the downstream holds the key, or will honour a repeat
	Accepted bool // a job will do the write
	Repeated bool // more than one request may have left, so the answer is only the last one's
}

// Result is what an attempt proves about its write.
type Result struct {
	Outcome  Outcome
	Under    Protection // its Basis is Nothing if the attempt has spent its key
	Settles  bool       // if nothing was applied, that holds for the earlier attempts with its key too
	Failed   bool       // the downstream answered with a failure, which it may keep on record
	Accepted bool       // it is in doubt until its job ends
	At       time.Time  // when it ended
}

// Weigh turns the evidence of an attempt that was sent under p into its result.
func Weigh(e Evidence, p Protection, now time.Time) Result {
	r := Result{Outcome: e.Outcome, Under: p, Settles: e.ForKey && !e.Keyless && !e.Repeated, Failed: e.Failed, Accepted: e.Accepted, At: now}
	if e.Repeated && e.Outcome != Succeeded {
		r.Outcome = Unknown
	}
	if p.Basis == KeyOnSuccess && e.Outcome == Unknown && e.Failed && !e.KeyKnown {
		r.Under.Basis = Nothing
	}
	return r
}

// Record ends an attempt that was in flight.
func (s State) Record(r Result) State { return s.Learn(r).Withdraw() }

// Learn takes in the result of a send, which need not have been admitted. Doubt
// sticks, unless the result settles it. A send under any other protection than
// the write's leaves the write with none.
func (s State) Learn(r Result) State {
	covered := !s.AtRisk() || s.before(r.Under) == r.Under
	if r.Outcome.NotApplied() {
		if s.InDoubt() && r.Settles && covered && !s.KeyIsLate() && r.Under.Basis != Nothing && r.Under.Key != "" {
			s.known = nothingApplied
		}
		if r.Failed || r.Outcome == Permanent {
			return s.Untie()
		}
		return s
	}

	if covered {
		s.under = r.Under
	} else {
		s.under = s.before(r.Under)
		s.under.Basis = Nothing
	}
	s.presumed, s.known = false, max(s.known, doubt(r.Accepted))
	if r.Outcome == Succeeded {
		s.known = applied
	}
	if r.At.After(s.lastEnd) {
		s.lastEnd = r.At
	}
	return s
}

// Join takes in the doubt that another holder of the same write has raised, by attempts
// that this one has not seen.
func (s State) Join(other State) State {
	// A restored write is dated by its restore, so an older job or rejection may be news too.
	news := other.lastEnd.After(s.lastEnd) || other.Accepted() && !s.Accepted() || other.tie != tied && s.tie == tied
	if !s.InDoubt() || !other.InDoubt() || other.presumed || !news {
		return s
	}
	return s.Learn(Result{Under: other.under, Accepted: other.Accepted(), At: other.lastEnd}).Untie()
}

// Prolong notes that a write in doubt may have had an attempt that ended as late as at.
func (s State) Prolong(at time.Time) State {
	if s.InDoubt() && at.After(s.lastEnd) {
		s.lastEnd = at
	}
	return s
}

// Finding has the values of policy.Finding, which documents them.
type Finding uint8

// The findings.
const (
	Undecided Finding = iota
	Applied
	Failed
	NotFound
)

// Find takes in the finding of a lookup that began at asked, and reports whether
// it is believed. settle is how long a request may still be on its way after its
// attempt has ended, or 0 if that is not known.
func (s State) Find(f Finding, asked time.Time, settle time.Duration) (_ State, believed bool) {
	quiet := s.InDoubt() && s.inFlight == 0 && !asked.Before(s.lastEnd)
	settled := quiet && settle > 0 && s.Unsettled(asked, settle) == 0
	// Without a key, a failure on record may be that of an earlier attempt.
	stale := s.tie != tied && s.under.Basis != Key
	switch {
	case f == Applied && s.AtRisk():
		s.known = applied
	case f == Failed && (settled || quiet && !stale):
		s = s.Untie()
		s.known = nothingApplied
	case f == NotFound && settled && !s.Accepted():
		s.known = nothingApplied
	default:
		return s, false
	}
	return s, true
}

// Unsettled returns how much longer a request may still be on its way.
func (s State) Unsettled(now time.Time, settle time.Duration) time.Duration {
	return max(settle-max(now.Sub(s.lastEnd), 0), 0)
}
