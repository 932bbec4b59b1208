package operation

import "cmp"

// SentKey is a key as it travels. A downstream knows it again only if all of it
// is the same.
type SentKey struct {
	Value  string // "" if there is none
	Header string // "" if it is in the body
	Quoted bool
}

// Send describes an attempt that is about to leave.
type Send struct {
	Key        SentKey
	Keyed      bool // the downstream deduplicates it by Key
	Idempotent bool // its method makes a repeat harmless

	// Provisional says that a send further down is expected to ask again, with
	// the request as it leaves. MayGetKey says that it may be Keyed by then.
	Provisional, MayGetKey bool
}

// Admission is what the record says of an attempt that it lets through.
type Admission struct {
	FirstArrival bool // the downstream has certainly never seen the key
	InDoubt      bool // another attempt may have been applied
}

// Admit lets an attempt through unless it could apply the write a second time.
// Each admitted attempt ends with [Op.Record] or [Op.Withdraw].
func (op *Op) Admit(s Send) (Admission, error) {
	op.mu.Lock()
	defer op.unlock()
	risk := op.atRisk()
	// Layers that have once sent the write by a way of their own will do so again.
	if !s.Provisional || op.unseen || risk && !s.MayGetKey && !s.Idempotent {
		if err := op.check(s); err != nil {
			return Admission{}, err
		}
	}
	made := op.madeKey && (s.Key.Value == "" || s.Key.Value == op.key)
	if !s.Provisional {
		op.carry(s.Key)
	}
	op.sending++
	op.attempts++
	return Admission{FirstArrival: !risk && (made || op.declared), InDoubt: risk}, nil
}

func (op *Op) carry(key SentKey) {
	if key.Value != "" && key.Value != op.key {
		op.key, op.madeKey = key.Value, false
	}
	op.sentKey, op.sent = key, true
}

func (op *Op) check(s Send) error {
	switch {
	case op.given != "" && s.Key.Value != "" && s.Key.Value != op.given:
		return op.refusal("the request's key differs from the operation's; hand the SDK the operation's key")
	case !op.atRisk():
		return nil
	case !s.Idempotent && op.resumed && op.declared && op.given == "" && s.Key.Value == "":
		return op.refusal("the write may have been applied, and policy.Resume was not given the key that it had")
	case !s.Idempotent && !s.Keyed:
		return op.refusal("the write may have been applied, and no key that the downstream honours protects a repeat")
	case op.sent && s.Key.Value != op.sentKey.Value:
		return op.refusal("the write may have been applied under another key; hand the SDK the operation's key")
	case op.sent && s.Key != op.sentKey && !s.Idempotent:
		return op.refusal("the write may have been applied under a policy by which its key travelled another way")
	case !s.Idempotent && op.exposed:
		return op.refusal("the write may have been applied without its key being recorded, so the downstream would run it again")
	}
	return nil
}

// Offer names the key that a request carries, for a report made before any attempt.
func (op *Op) Offer(key string) {
	op.mu.Lock()
	defer op.mu.Unlock()
	if op.key == "" && op.attempts == 0 {
		op.key = key
	}
}

// Withdraw takes back an admitted attempt that has not left.
func (op *Op) Withdraw() {
	op.mu.Lock()
	defer op.unlock()
	op.sending--
	op.attempts--
}

// Result is what an attempt proved.
type Result struct {
	Outcome     Outcome
	Host        string
	Key         SentKey
	Provisional bool // it was admitted as such, and no send took over
	Settles     bool // it says what became of every attempt with this key
	Exposed     bool // if it was applied, a repeat would be applied too
}

// Record ends an attempt. Doubt sticks, unless the result settles it.
func (op *Op) Record(r Result) {
	op.mu.Lock()
	defer op.unlock()
	op.sending--
	switch r.Outcome {
	case Succeeded:
		op.applied = true
	case Unknown:
		op.doubt = true
	default:
		op.doubt = op.doubt && (!r.Settles || op.exposed)
		return
	}
	op.riskHost, op.exposed = cmp.Or(op.riskHost, r.Host), op.exposed || r.Exposed
	if r.Provisional {
		op.unseen = true
		op.carry(r.Key)
	}
}

// Doubt notes that the write may have reached host, or may yet, outside any
// attempt that has been recorded.
func (op *Op) Doubt(host string, exposed bool) {
	op.mu.Lock()
	defer op.unlock()
	op.doubt, op.riskHost, op.exposed = true, cmp.Or(op.riskHost, host), op.exposed || exposed
}

// Exposed reports whether the write may have been applied in a way that no
// repeat under its key can notice.
func (op *Op) Exposed() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.exposed
}
