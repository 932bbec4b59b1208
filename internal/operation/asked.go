package operation

import (
	"slices"

	"github.com/saferetry/saferetry/internal/safety"
)

// A lookup that finds nothing has proved something only if the write's key store has
// answered it. So the chain notes what became of each read that a lookup makes.

// asked is what became of the reads of one question.
type asked struct {
	failed, answered []Read
	reached          []place  // those that answered a read, or redirected it
	others           []string // the hosts that the lookup chose, other than the write's

	atStore     bool // the write's key store has answered
	moved       bool // a read for that store was answered by another
	otherTenant bool // that store has answered a read for another tenant
	misdirected bool
	astray      Flaw // how a redirect made a read ask something else
	refused     bool // a request was taken for a write
	expected    bool // the lookup has read through the chain before, so a question with no read there was answered by a cache
}

// Read is one read of a lookup's, at one key store.
type Read struct{ Store, Tenant, URI string }

// place is a key store or a host, as one tenant sees it.
type place struct{ name, tenant string }

// Flaw says why a lookup's finding proves nothing.
type Flaw string

// The flaws. Only [Misdirected], [LedToPage] and [LostBody] spoil a finding of Applied.
const (
	NoFlaw Flaw = ""

	ReadFailed  Flaw = "one of its reads got an error, or only a cached answer; return Undecided, with any error"
	Misdirected Flaw = "it could not reach the key store that the write was sent to"
	LedToPage   Flaw = "one of its reads was redirected to an HTML page, which may be a login page"
	LostBody    Flaw = "a redirect turned its search into a GET with no body; send the search to the URL that the redirect names"
	TriedWrite  Flaw = "one of its requests was refused as a write; mark one that changes nothing with transport.AsRead"
	OtherTenant Flaw = "it asked for another tenant than the write's; make its reads with the write's transport.ForTenant and credentials"
	OtherHost   Flaw = "it asked another host than the write's; if that host knows every write, give the policies of both one Key.Store"

	Contradicted Flaw = "the function has said that it succeeded, and may have written where the lookup does not look"
)

func (op *Op) noteRead(change func(*asked)) {
	root := op.decl.root
	root.mu.Lock()
	defer root.mu.Unlock()
	change(&root.decl.asked)
}

func with[T comparable](set []T, member T) []T {
	if slices.Contains(set, member) {
		return set
	}
	return append(set, member)
}

// ReadFailed notes that a lookup's read got no answer, or one that is not about what was read.
func (op *Op) ReadFailed(r Read) { op.noteRead(func(a *asked) { a.failed = with(a.failed, r) }) }

// ReadLost notes that the lookup itself has met a failed read. An earlier answer at
// that URI does not make up for it, since it may have been to another query or page.
func (op *Op) ReadLost(r Read) {
	op.noteRead(func(a *asked) {
		a.failed, a.answered = with(a.failed, r), slices.DeleteFunc(a.answered, func(had Read) bool { return had == r })
	})
}

// ReadReached notes that a host has answered a lookup's read, if only with a redirect.
func (op *Op) ReadReached(r Read, host string) {
	op.noteRead(func(a *asked) { a.reached = with(with(a.reached, place{r.Store, r.Tenant}), place{host, r.Tenant}) })
}

// ReadAnswered notes the answer to a read that the lookup addressed to the given host.
// atStore says that it came from the write's key store, and meant that it was meant to.
// named is the read's Key.Store, which alone tells of a write that the chain has not seen.
func (op *Op) ReadAnswered(r Read, host, named string, atStore, meant bool) {
	op.noteRead(func(a *asked) {
		a.answered = with(a.answered, r)
		switch {
		case atStore && op.AsksAt() != "" && r.Tenant != op.decl.root.decl.asksAbout.Tenant:
			a.otherTenant = true
		case atStore && (op.AsksAt() != "" || !op.decl.root.decl.isOtherStore(named)):
			a.atStore = true
		case meant:
			a.moved = true
		default:
			a.others = with(a.others, host)
		}
	})
}

// Misdirect notes that a lookup's read could not be sent to the write's key store.
func (op *Op) Misdirect() { op.noteRead(func(a *asked) { a.misdirected = true }) }

// ReadLedAstray notes that a redirect has made a lookup's read ask something else.
func (op *Op) ReadLedAstray(how Flaw) { op.noteRead(func(a *asked) { a.astray = how }) }

// WriteRefused notes that a lookup has made a request that is not a read.
func (op *Op) WriteRefused() { op.noteRead(func(a *asked) { a.refused = true }) }

// Reads reports whether a read of the lookup's current question has been answered
// through a chain, and whether one has failed.
func (op *Op) Reads() (answered, failed bool) {
	op.noteRead(func(a *asked) { answered, failed = a.answered != nil, a.hasFailedRead() })
	return answered, failed
}

// hasFailedRead reports whether a read has failed, and no other attempt has made up for it.
func (a asked) hasFailedRead() bool {
	return slices.ContainsFunc(a.failed, func(r Read) bool { return !slices.Contains(a.answered, r) })
}

func (op *Op) endQuestion() (was asked) {
	op.noteRead(func(a *asked) { was, *a = *a, asked{} })
	return was
}

// flaw returns why the reads do not bear the finding out. A lookup that has never read
// through a chain is taken at its word.
func (a asked) flaw(f safety.Finding) Flaw {
	switch {
	case a.misdirected:
		return Misdirected
	case a.astray != NoFlaw && f != safety.Undecided:
		return a.astray
	case f != safety.NotFound && f != safety.Failed:
		return NoFlaw
	case a.refused:
		return TriedWrite
	case a.hasFailedRead(), (a.reached != nil || a.expected) && a.answered == nil:
		return ReadFailed
	case a.otherTenant && !a.atStore:
		return OtherTenant
	case a.moved, len(a.others) > 0 && !a.atStore:
		return OtherHost
	}
	return NoFlaw
}

// InquiryFlaw ends the question of a saga's inquiry. The first release lets an inquiry ask
// a search API, so a host that the write was never addressed to counts as the write's own.
func (op *Op) InquiryFlaw(f safety.Finding) Flaw {
	a := op.endQuestion()
	a.others = slices.DeleteFunc(a.others, func(host string) bool { return !listed(op.Hosts().Tried, host) })
	return a.flaw(f)
}

// IsLookup reports whether the operation, which may be nil, is a lookup's or lies inside one.
func (op *Op) IsLookup() bool {
	return op != nil && op.decl != nil && op.decl.root.decl.readOnly
}
