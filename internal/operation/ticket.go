package operation

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/saferetry/saferetry/internal/safety"
)

// A ticket is a stored format. Version 1 is "ticket1.", a ticketFields as JSON in
// unpadded URL base64, a dot, and the CRC-32 of all before that dot in hexadecimal.
const (
	ticketPrefix   = "ticket"
	ticketVersion  = 1
	maxTicketBytes = 64 << 10
)

type ticketFields struct {
	Key    string `json:"key,omitzero"`
	RawKey []byte `json:"rawKey,omitzero"` // in place of a key that is not UTF-8, which JSON would change
	Given  bool   `json:"given,omitzero"`  // the user chose the key

	// Basis is "" until an attempt has been seen, and so are the next four.
	Basis  string `json:"basis,omitzero"`
	Header string `json:"header,omitzero"`
	Quoted bool   `json:"quoted,omitzero"`
	Tenant []byte `json:"tenant,omitzero"` // as bytes, since it need not be UTF-8
	Store  string `json:"store,omitzero"`

	FirstSent  time.Time `json:"firstSent,omitzero"`
	MayBeOlder bool      `json:"mayBeOlder,omitzero"`

	Accepted bool `json:"accepted,omitzero"`
	Rejected bool `json:"rejected,omitzero"`
	LateKey  bool `json:"lateKey,omitzero"`
	OtherJob bool `json:"otherJob,omitzero"`
	Reused   bool `json:"reused,omitzero"`

	Called    string `json:"called,omitzero"`
	SentTo    string `json:"sentTo,omitzero"`
	Tried     string `json:"tried,omitzero"`
	Rewritten bool   `json:"rewritten,omitzero"`
	Target    uint32 `json:"target,omitzero"`
	Outgrown  bool   `json:"outgrown,omitzero"`
	Nested    bool   `json:"nested,omitzero"`
	Keyless   bool   `json:"keyless,omitzero"`

	Settle     time.Duration `json:"settle,omitzero"` // in nanoseconds, as is the next
	Retention  time.Duration `json:"retention,omitzero"`
	NamedStore string        `json:"namedStore,omitzero"`
}

var basisNames = []string{safety.Nothing: "nothing", safety.Method: "method", safety.Key: "key", safety.KeyOnSuccess: "key on success"}

// Memory returns what another process needs to take the operation up. From now
// on the operation keeps its key, and that key has an age.
func (op *Op) Memory() safety.Memory {
	op.mu.Lock()
	defer op.mu.Unlock()
	op.decl.ticketed, op.state = true, op.state.Stamp(time.Now())
	m := op.state.Memory(op.makeKey())
	d := op.decl
	if d.cleared != nil && !op.state.AtRisk() { // that doubt may yet come back
		m = d.cleared.doubt.Stamp(time.Now()).Memory(op.key)
	}
	m.Hosts, m.Target, m.Outgrown, m.Terms = d.hosts, d.targetSum(), d.runs.outgrown, d.terms
	m.Accepted = m.Accepted || d.gotJob || d.nest.job.Load() && !op.used()
	m.OtherJob, m.Reused = op.mayHaveOtherJob() || d.warnedOfJob, op.keyReused && !op.madeKey
	m.Nested, m.Keyless = d.hadNested || d.nest.sent.Load(), d.hadKeyless || d.nest.keyless.Load()
	// A ticket is saved before a function runs, and may be read under a policy that has since become Keyed.
	ranUnkeyed := d.runs.unkeyed && !m.Nested
	// What follows a rejected write may be its fallback, which has another key.
	fellBack := d.runs.outgrown && !op.state.AtRisk()
	// The doubt may be that of another operation, whose key this one must not borrow.
	if d.repeats && m.Key != op.key || ranUnkeyed || fellBack || d.runs.unprotected() || d.nest.spent.Load() && !op.used() {
		m.Protection, m.Sent = safety.Protection{Key: op.key}, true
	}
	return m
}

// Target returns the sum of the write's method and path, or 0 if no chain has seen it.
func (op *Op) Target() uint32 {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.decl.targetSum()
}

func (d *declaration) targetSum() uint32 {
	if d.write != nil {
		return d.write.sum()
	}
	return d.target
}

// NoteJob notes a 202. succeeded says that it made the write Succeeded, for a ticket that
// outlives that verdict. only says that no earlier attempt can have begun a job of its own.
func (op *Op) NoteJob(succeeded, only bool) {
	op.mu.Lock()
	defer op.mu.Unlock()
	op.decl.gotJob, op.decl.otherJob = op.decl.gotJob || succeeded, !only
}

// Unprotected reports whether a function may have made a write that no key protects.
func (op *Op) Unprotected() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.decl.runs.unprotected()
}

// Outgrown reports whether the operation's context has gone on to another write.
func (op *Op) Outgrown() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.decl.runs.outgrown
}

// Backdate starts the key's age at an earlier attempt, which was not applied.
func (op *Op) Backdate(firstSent time.Time) {
	op.mu.Lock()
	defer op.mu.Unlock()
	op.state = op.state.Stamp(firstSent)
}

// Ticket returns the operation's [Op.Memory] as text.
func (op *Op) Ticket() string {
	m := op.Memory()
	return EncodeTicket(m, m.Key != "" && m.Key == op.BodyKey())
}

// EncodeTicket returns a memory as text. given says that the user chose the key.
func EncodeTicket(m safety.Memory, given bool) string {
	f := ticketFields{
		Key: m.Key, Given: given, FirstSent: m.FirstSent.UTC(), MayBeOlder: m.MayBeOlder, Accepted: m.Accepted, Rejected: m.Rejected, LateKey: m.LateKey,
		Called: m.Hosts.Called, SentTo: m.Hosts.Sent, Tried: m.Hosts.Tried, Rewritten: m.Hosts.Rewritten,
		Target: m.Target, Outgrown: m.Outgrown, Nested: m.Nested, Keyless: m.Keyless, OtherJob: m.OtherJob, Reused: m.Reused,
		Settle: m.Terms.Settle, Retention: m.Terms.Retention, NamedStore: m.Terms.Store,
	}
	if m.Sent {
		f.Basis, f.Header, f.Quoted, f.Store = basisNames[m.Basis], m.Header, m.Quoted, m.Store
	}
	if !utf8.ValidString(m.Key) {
		f.Key, f.RawKey = "", []byte(m.Key)
	}
	if m.Tenant != "" {
		f.Tenant = []byte(m.Tenant)
	}
	fields, _ := json.Marshal(f) // it fails only for a year past 9999
	text := ticketPrefix + strconv.Itoa(ticketVersion) + "." + base64.RawURLEncoding.EncodeToString(fields)
	return text + checksum(text)
}

func checksum(text string) string { return fmt.Sprintf(".%08x", crc32.ChecksumIEEE([]byte(text))) }

// DecodeTicket reads a ticket, with any space around it. Its errors never quote it.
func DecodeTicket(ticket string) (m safety.Memory, given bool, err error) {
	if len(ticket) > maxTicketBytes {
		return m, false, fmt.Errorf("the ticket is %d bytes long, want at most %d", len(ticket), maxTicketBytes)
	}
	ticket = strings.TrimSpace(ticket)
	head, rest, _ := strings.Cut(ticket, ".")
	number, named := strings.CutPrefix(head, ticketPrefix)
	version, err := strconv.Atoi(number)
	body, sum, _ := strings.Cut(rest, ".")
	switch {
	case ticket == "":
		return m, false, errors.New("the ticket is empty; if none was ever saved, nothing was sent, so use policy.Begin")
	case !named || err != nil || version < 1:
		return m, false, errors.New("this is not a ticket from Operation.Ticket; a key goes to policy.Resume")
	case version > ticketVersion:
		return m, false, fmt.Errorf("the ticket has version %d, and this release reads up to %d; upgrade saferetry", version, ticketVersion)
	case "."+sum != checksum(head+"."+body):
		return m, false, errors.New("the ticket is damaged: it has been cut short or changed")
	}

	var f ticketFields
	fields, err := base64.RawURLEncoding.DecodeString(body)
	if err != nil || json.Unmarshal(fields, &f) != nil || f.Basis != "" && !slices.Contains(basisNames, f.Basis) {
		return m, false, errors.New("the ticket is damaged: its fields cannot be read")
	}
	if f.RawKey != nil {
		f.Key = string(f.RawKey)
	}
	m = safety.Memory{
		Protection: safety.Protection{Key: f.Key}, FirstSent: f.FirstSent, MayBeOlder: f.MayBeOlder, Accepted: f.Accepted, Rejected: f.Rejected, LateKey: f.LateKey,
		Hosts:  safety.Hosts{Called: f.Called, Sent: f.SentTo, Tried: f.Tried, Rewritten: f.Rewritten},
		Target: f.Target, Outgrown: f.Outgrown, Nested: f.Nested, Keyless: f.Keyless, OtherJob: f.OtherJob, Reused: f.Reused,
		Terms: safety.Terms{Settle: f.Settle, Retention: f.Retention, Store: f.NamedStore},
	}
	if f.Basis != "" {
		m.Basis, m.Sent = safety.Basis(slices.Index(basisNames, f.Basis)), true
		m.Header, m.Quoted, m.Tenant, m.Store = f.Header, f.Quoted, string(f.Tenant), f.Store
	}
	return m, f.Given, nil
}
