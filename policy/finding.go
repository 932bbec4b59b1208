package policy

import (
	"github.com/saferetry/saferetry/internal/safety"
)

// Finding is what a lookup, or a person, learned of a write. It is stored and
// logged as text.
type Finding uint8

const (
	// Undecided means that the downstream cannot say yet. It is the zero value.
	Undecided = Finding(safety.Undecided)
	// Applied means that the write took effect.
	Applied = Finding(safety.Applied)
	// Failed means that it was not applied and never will be: the downstream has
	// it on record as declined or cancelled. That record must be this very write's,
	// and not an earlier decline for the same order. If an earlier attempt has
	// failed or is in doubt too, and no key protects the write, the record may be
	// only one attempt's, so this then counts only once [Timeouts.Settle] has passed.
	// That is so even after a 202, so Settle must outlast the job.
	Failed = Finding(safety.Failed)
	// NotFound means that the downstream has no trace of it. A request may still
	// be on its way, so this counts only from a lookup that began after
	// [Timeouts.Settle] had passed.
	NotFound = Finding(safety.NotFound)
)

var findingNames = []string{Undecided: "undecided", Applied: "applied", Failed: "failed", NotFound: "not found"}

// String returns "undecided", "applied", "failed" or "not found".
func (f Finding) String() string { return nameOf(findingNames, f) }

// MarshalText returns the finding's name.
func (f Finding) MarshalText() ([]byte, error) { return []byte(f.String()), nil }

// UnmarshalText reads a finding's name.
func (f *Finding) UnmarshalText(text []byte) error {
	return parseName(f, "finding", findingNames, text)
}

// Settlement says what settled the doubt about a write. There are few of them, so
// one can label a metric; later releases may add more.
type Settlement string

// The settlements.
const (
	SettledByRepeat Settlement = "repeat" // a repeat succeeded, or got a final status
	SettledByRecord Settlement = "record" // an answer came from the key's record
	SettledByClose  Settlement = "close"  // the downstream answered a close of the key
	SettledByLookup Settlement = "lookup" // a lookup's finding was believed
	SettledByCaller Settlement = "caller" // the caller used [Operation.Settle]
)
