// Package safety decides whether a write may be sent, and what is known of it.
//
// There is one rule. While any attempt is in flight, in doubt or applied, another
// is admitted only under the very same protection, which is not "nothing" and has
// not expired.
//
// Everything here is a pure function, and time is an argument. The retry layer,
// policy.Do and sagas all ask this package, and add no rule of their own.
package safety

import "time"

// Outcome has the values of policy.Outcome, which documents them.
type Outcome uint8

// The outcomes.
const (
	Unknown Outcome = iota
	Succeeded
	Transient
	Permanent
)

// NotApplied reports whether the outcome promises that nothing was applied.
func (o Outcome) NotApplied() bool { return o == Transient || o == Permanent }

// Basis is the reason why a repeat would be harmless.
type Basis uint8

const (
	// Nothing means that a repeat could be applied as well.
	Nothing Basis = iota
	// Method means that the write is a PUT or a DELETE.
	Method
	// Key means that the downstream applies each key once.
	Key
	// KeyOnSuccess is Key, except that the downstream forgets the key when it
	// answers with an error.
	KeyOnSuccess
)

// Protection says why a repeat of an attempt would be harmless. The downstream
// recognises a repeat only if all of it is the same.
type Protection struct {
	Basis  Basis
	Quoted bool   // the key is sent in double quotes
	Key    string // "" if the attempt carries none
	Header string // the header that carries the key; "" if the body does
	Tenant string
	Store  string // the key store: the hosts that know each other's keys
}

type knowledge uint8

const (
	nothingApplied knowledge = iota
	inDoubt
	accepted // in doubt, and taken by the downstream as a job that may run at any time
	applied
)

func doubt(asJob bool) knowledge {
	if asJob {
		return accepted
	}
	return inDoubt
}

// tie says how far the downstream's record of one attempt speaks for the others.
type tie uint8

const (
	tied    tie = iota
	untied      // a failure on record may be only one attempt's, unless a key keeps it
	lateKey     // that holds even for the key's record; see [State.KeyIsLate]
)

// State is what is known of one write. The zero value is that of a write that
// has never been tried.
type State struct {
	// under is the protection under which the write was put at risk. If presumed
	// is set, that happened out of our sight, and only under.Key is known.
	under Protection

	// firstSent is when the key was first sent. If mayBeOlder is set, it is only
	// the first time that we know of, and is zero until there is one.
	firstSent time.Time
	lastEnd   time.Time // the end of the last attempt that may have been applied

	known      knowledge
	presumed   bool
	mayBeOlder bool
	tie        tie
	inFlight   int32
}

// AtRisk reports whether another attempt could be the second to be applied.
func (s State) AtRisk() bool { return s.known != nothingApplied || s.inFlight > 0 }

// InDoubt reports whether an attempt that has ended may have been applied, and
// none is known to have been.
func (s State) InDoubt() bool { return s.known == inDoubt || s.known == accepted }

// Applied reports whether the write is known to have been applied.
func (s State) Applied() bool { return s.known == applied }

// Accepted reports whether the downstream has taken the write as a job.
func (s State) Accepted() bool { return s.known == accepted }

// KeyIsLate reports whether a PUT or DELETE was repeated under an expired or new key.
// The downstream's record of that key says nothing of the earlier attempts.
func (s State) KeyIsLate() bool { return s.tie == lateKey && s.AtRisk() }

// Outcome returns the outcome of the write, given that of its last attempt.
func (s State) Outcome(last Outcome) Outcome {
	switch {
	case s.Applied():
		return Succeeded
	case !s.AtRisk() && last.NotApplied():
		return last
	}
	return Unknown
}

// Under returns the protection under which the write was put at risk. The result
// is false if it is not at risk, or if that happened out of our sight.
func (s State) Under() (Protection, bool) { return s.under, s.AtRisk() && !s.presumed }

// FirstSent returns when the key was first sent. If exact is false, the key may
// be older than that.
func (s State) FirstSent() (at time.Time, exact bool) {
	return s.firstSent, !s.mayBeOlder && !s.firstSent.IsZero()
}

// DoubtIsDated reports whether an attempt in doubt has ended since the key was first known
// to be sent. That is not so of an earlier process's attempt that has left no ticket.
func (s State) DoubtIsDated() bool {
	instant := !s.presumed && s.firstSent.Equal(s.lastEnd) // the clock need not move during an attempt
	return s.InDoubt() && !s.firstSent.IsZero() && (s.firstSent.Before(s.lastEnd) || instant)
}

// Stamp starts the key's age at now, unless it has started already.
func (s State) Stamp(now time.Time) State {
	if s.firstSent.IsZero() && !s.mayBeOlder {
		s.firstSent = now
	}
	return s
}

// Leave notes that the key leaves at now. Unlike [State.Stamp], it also gives an
// age to a key that may be older.
func (s State) Leave(now time.Time) State {
	if s.firstSent.IsZero() {
		s.firstSent = now
	}
	return s
}

// Memory is what one process must tell the next about a write.
type Memory struct {
	// Protection is that of the attempts so far if Sent is set. Otherwise no
	// attempt has been seen, and only its Key is set: "" accepts any key.
	Protection
	Sent bool

	FirstSent          time.Time // zero if it is not known
	MayBeOlder         bool      // the key may have been sent before FirstSent
	Accepted, Rejected bool      // the downstream has taken an attempt as a job, or rejected one
	LateKey            bool      // see [State.KeyIsLate]

	// The state machine does not read these. They tell the write from others.
	Hosts    Hosts
	Target   uint32 // a sum of its method and path, or 0
	Outgrown bool   // its context went on to another write, under another key
	Nested   bool   // an operation inside it has written, with no ticket of its own
	Keyless  bool   // and with no stored key either
	OtherJob bool   // another attempt than that of the latest job may have done the work
	Reused   bool   // the downstream holds its key for another request

	Terms Terms
}

// Terms are what the policies of a write's earlier attempts have said of its downstream.
// A later policy may say less, and must not undo them by that.
type Terms struct {
	Settle    time.Duration // the longest Timeout.Settle
	Retention time.Duration // the shortest Key.Retention that was set
	Store     string        // the Key.Store, for a function whose host cannot be seen
}

// Within returns the retention that holds for an attempt whose policy gives this one.
// A downstream that keeps keys longer than it did may have dropped this one already.
func (t Terms) Within(retention time.Duration) time.Duration {
	if t.Retention == 0 || retention == 0 {
		return max(t.Retention, retention)
	}
	return min(t.Retention, retention)
}

// Hosts are the host that a caller addressed, and the one that the request named as it
// left. A layer or an endpoint makes them differ.
type Hosts struct {
	Called, Sent string
	Tried        string // every host that the caller has addressed the write to, with spaces between
	Rewritten    bool   // a layer has also changed its path, query, body or one of its headers
}

// Memory returns what [Resume] needs. key is the one that the write will carry.
func (s State) Memory(key string) Memory {
	m := Memory{Protection: Protection{Key: key}, FirstSent: s.firstSent, MayBeOlder: s.mayBeOlder, Accepted: s.Accepted(), Rejected: s.tie != tied}
	if s.AtRisk() {
		m.Protection, m.Sent, m.LateKey = s.under, !s.presumed, s.KeyIsLate()
	}
	return m
}

// Resume returns the state of a write that may have been sent by someone else,
// whose attempts had all ended by lastEnd.
func Resume(m Memory, lastEnd time.Time) State {
	s := State{
		known: doubt(m.Accepted), under: m.Protection, presumed: !m.Sent,
		firstSent: m.FirstSent, mayBeOlder: m.MayBeOlder || m.FirstSent.IsZero(), lastEnd: lastEnd,
	}
	if m.LateKey {
		s.tie = lateKey
	} else if m.Rejected {
		s.tie = untied
	}
	return s
}
