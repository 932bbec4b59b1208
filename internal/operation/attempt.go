package operation

// Send describes an attempt that is about to leave.
type Send struct {
	Key        string // the one that it carries, or ""
	Keyed      bool   // the downstream deduplicates it by Key
	Idempotent bool   // its method makes a repeat harmless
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
	if op.given != "" && s.Key != "" && s.Key != op.given {
		return Admission{}, op.refusal("the request's key differs from the operation's; hand the SDK the operation's key")
	}
	risk := op.atRisk()
	if risk && !s.Idempotent && !s.Keyed {
		return Admission{}, op.refusal("the write may have been applied, and without a key that the downstream honours a repeat could apply it twice")
	}
	if risk && op.attempts > 0 && s.Key != op.sentKey {
		return Admission{}, op.refusal("the write may have been applied under another key; hand the SDK the operation's key")
	}

	if s.Key != "" && s.Key != op.key {
		op.key, op.madeKey = s.Key, false
	}
	op.sentKey = s.Key
	op.sending++
	op.attempts++
	return Admission{FirstArrival: !risk && (op.madeKey || op.declared), InDoubt: risk}, nil
}

// Withdraw takes back an admitted attempt that has not left.
func (op *Op) Withdraw() {
	op.mu.Lock()
	defer op.unlock()
	op.sending--
	op.attempts--
}

// Record ends an attempt. Doubt sticks, unless the answer settles what became
// of every attempt with this key.
func (op *Op) Record(outcome Outcome, settles bool) {
	op.mu.Lock()
	defer op.unlock()
	op.sending--
	switch {
	case outcome == Succeeded:
		op.applied = true
	case outcome == Unknown:
		op.doubt = true
	case settles:
		op.doubt = false
	}
}

// AtRisk reports whether the write may have been applied.
func (op *Op) AtRisk() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.atRisk()
}
