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
	if err := op.check(s); err != nil {
		return Admission{}, err
	}
	risk := op.atRisk()
	if s.Key != "" && s.Key != op.key {
		op.key, op.madeKey = s.Key, false
	}
	op.sentKey = s.Key
	op.sending++
	op.attempts++
	return Admission{FirstArrival: !risk && (op.madeKey || op.declared), InDoubt: risk}, nil
}

func (op *Op) check(s Send) error {
	switch {
	case op.given != "" && s.Key != "" && s.Key != op.given:
		return op.refusal("the request's key differs from the operation's; hand the SDK the operation's key")
	case !op.atRisk():
		return nil
	case !s.Idempotent && !s.Keyed:
		return op.refusal("the write may have been applied, and no key that the downstream honours protects a repeat")
	case !s.Idempotent && op.keySpent:
		return op.refusal("the write may have been applied, and this downstream would run it again after an error")
	case op.attempts > 0 && s.Key != op.sentKey:
		return op.refusal("the write may have been applied under another key; hand the SDK the operation's key")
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
	Outcome  Outcome
	Admitted bool // false if a user's layer answered in the downstream's place
	Settles  bool // it says what became of every attempt with this key
	KeySpent bool // the key no longer protects a repeat
}

// Record ends an attempt. Doubt sticks, unless the result settles it.
func (op *Op) Record(r Result) {
	op.mu.Lock()
	defer op.unlock()
	if r.Admitted {
		op.sending--
	}
	op.keySpent = op.keySpent || r.KeySpent
	switch {
	case r.Outcome == Succeeded:
		op.applied = true
	case r.Outcome == Unknown:
		op.doubt = true
	case r.Settles:
		op.doubt = false
	}
}
