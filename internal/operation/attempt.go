package operation

import (
	"github.com/saferetry/saferetry/internal/safety"
)

// Admission is what the record says of an attempt that it lets through.
type Admission struct {
	InDoubt bool // another attempt may have been applied
	Dated   bool // see [safety.State.DoubtIsDated]
	SaidNew bool // none may have been, and the user has said that the key is new
	NewKey  bool // none may have been, and the key is a random one of ours

	Ticketed bool // a ticket names the key, so another worker may hold it too
}

// Admit lets an attempt through unless it could apply the write a second time.
// Each admitted attempt ends with [Op.Record] or [Op.Withdraw].
//
// A tentative attempt may still be changed by the layers below, so it is refused
// only if no change could help. mayGetKey says that it may be keyed by then.
func (op *Op) Admit(a safety.Attempt, mayGetKey bool) (Admission, error) {
	op.mu.Lock()
	defer op.unlock()
	if op.decl != nil {
		if op.decl.concluded {
			return Admission{}, op.refusal("policy.Do has returned, and has reported the write as not applied; " +
				"have its function wait for the goroutine that sends it")
		}
		a.Retention = op.decl.terms.Within(a.Retention)
	}
	// Layers that have once sent the write by a way of their own will do so again.
	a.Tentative = a.Tentative && !op.bypassed
	addressed := a.Protection
	if a.Tentative {
		a.Protection = op.atBest(a.Protection, mayGetKey)
	} else if fixed := op.fixedKey(); fixed != "" && a.Key != "" && a.Key != fixed {
		return Admission{}, op.refusal("the request's key differs from the operation's; hand the SDK the operation's key")
	}

	if why := op.refusesAfterDo(a); why != safety.Admitted {
		return Admission{}, op.refusal(string(why) + op.ifAnotherWrite())
	}
	risk, dated := op.state.AtRisk(), op.whole().DoubtIsDated()
	next, why := op.state.Admit(a)
	if why != safety.Admitted {
		// The same request to another host or tenant may be meant as another write.
		op.strayed = op.strayed || op.state.Applied() && op.readdressed(addressed)
		return Admission{}, op.refusal(op.explain(why, a))
	}
	made := op.madeKey && (a.Key == "" || a.Key == op.key)
	if !a.Tentative {
		op.carry(a.Key)
	}
	if op.decl != nil && !a.Tentative {
		op.decl.repeated = risk
	}
	op.state = next
	op.attempts++
	ticketed := op.decl != nil && (op.decl.ticketed || op.decl.hooks != nil)
	return Admission{InDoubt: risk, Dated: dated, SaidNew: !risk && op.saidNew(a.Key), NewKey: !risk && made, Ticketed: ticketed}, nil
}

// Repeated reports whether the operation's latest attempt left while another was at risk.
func (op *Op) Repeated() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.decl != nil && op.decl.repeated
}

// atBest returns the protection that a tentative attempt may have as it leaves.
func (op *Op) atBest(p safety.Protection, mayGetKey bool) safety.Protection {
	under, seen := op.state.Under()
	switch {
	case !op.state.AtRisk(), p.Basis == safety.Nothing && !mayGetKey:
		return p
	case seen:
		return under
	case p.Basis == safety.Nothing:
		p.Basis, p.Key = safety.Key, under.Key
	}
	return p
}

// readdressed reports whether the caller, and not a redirect or a layer, has sent
// the write to another key store, or for another tenant.
func (op *Op) readdressed(p safety.Protection) bool {
	under, seen := op.state.Under()
	return seen && op.decl != nil && (op.decl.otherHost && p.Store != under.Store || p.Tenant != under.Tenant)
}

// fixedKey returns the key that every attempt must carry, or "" if any will do.
func (op *Op) fixedKey() string {
	if op.decl != nil && op.decl.ticketed {
		return op.key
	}
	return op.Given()
}

func (op *Op) carry(key string) {
	if key != "" && key != op.key {
		op.key, op.madeKey = key, false
	}
}

func (op *Op) explain(why safety.Refusal, a safety.Attempt) string {
	_, seen := op.state.Under()
	switch {
	case op.decl != nil && op.decl.repeats:
		return "an operation around this one may have made the same write already, in an earlier call or process, " +
			"and a repeat under a policy.Begin of its own could be applied too; give each write its own " +
			"policy.Resume with a derived key or, if the downstream ignores keys, its own ticket"
	case op.decl != nil && op.decl.cleared != nil && op.decl.cleared.void:
		return "an earlier run may have applied the write at a host, or for a tenant, that the lookup did not ask; " +
			"make its reads with the write's transport.ForTenant; " +
			"if several hosts know each other's writes, give their policies one Key.Store, and otherwise keep a ticket"
	case op.Resumed() && op.key == "" && a.Key == "" && op.decl.restored:
		return "the write may have been applied, and its ticket is damaged or holds no key; look it up"
	case op.Resumed() && op.key == "" && a.Key == "":
		return "the write may have been applied, and policy.Resume was not given the key that it had"
	case why == safety.Unprotected && op.Resumed() && op.attempts == 0 && seen:
		return "its ticket says that the write may have been applied, and no key that the downstream honours protects a repeat; look it up"
	case why == safety.Unprotected && op.Resumed() && op.attempts == 0:
		return "the operation was resumed, so an earlier process may have applied the write, and no key that the " +
			"downstream honours protects a repeat; look it up. For jobs that have not yet been delivered, replace policy.Resume " +
			"with a ticket: Operation.OnTicket to save it, policy.Restore if one is saved, and policy.Begin if none is"
	}
	return string(why)
}

// Withdraw takes back an admitted attempt that has not left.
func (op *Op) Withdraw() {
	op.mu.Lock()
	defer op.unlock()
	op.state = op.state.Withdraw()
	op.attempts--
}

// Result is how an admitted attempt ended.
type Result struct {
	safety.Result
	Tentative bool       // it was admitted as such, and never asked again
	Replayed  bool       // the answer came from the key's record, made by an earlier request
	KeyReused bool       // the downstream holds the key for another request, which a lookup would find
	First     bool       // nothing was at risk when it was admitted
	By        Settlement // what has settled any doubt, if this result does
}

// Record ends an attempt.
func (op *Op) Record(r Result) {
	op.mu.Lock()
	defer op.unlock()
	if was, _ := op.state.Under(); was.Basis == safety.KeyOnSuccess && r.Under.Basis == safety.Nothing {
		op.spendOuters()
	}
	op.change(op.state.Record(r.Result), r.By)
	op.replayed, op.notNew = r.Replayed, op.notNew || r.Replayed && r.First
	op.keyReused = op.keyReused || r.KeyReused
	// The record may be that of the write for which a function used the key.
	op.strayed = op.strayed || r.Replayed && r.First && op.decl != nil && op.decl.runs.doneBy != nil
	if r.Tentative && !r.Outcome.NotApplied() {
		op.bypassed = true
		op.carry(r.Under.Key)
	}
}

// Learn takes in a result that ends no admitted attempt: that of a send which we
// did not make, or one that arrives after its attempt has been recorded.
func (op *Op) Learn(r safety.Result) {
	op.mu.Lock()
	defer op.unlock()
	op.change(op.state.Learn(r), NotSettled)
}

// Stray notes that what was applied may not be the operation's write.
func (op *Op) Stray() {
	op.mu.Lock()
	defer op.unlock()
	op.strayed = op.strayed || op.state.Applied()
}

// LoseTrack notes that the write on the operation's context is on another operation's record.
func (op *Op) LoseTrack() {
	op.mu.Lock()
	defer op.unlock()
	op.strayed = true
}

func (op *Op) change(next safety.State, by Settlement) {
	if next.InDoubt() {
		op.settledBy = NotSettled
	} else if op.state.InDoubt() {
		op.settledBy = by
	}
	op.state = next
}
