package transport

import (
	"context"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/internal/keyrecord"
	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
)

// record has the state machine weigh a write's evidence, and tells the operation.
func (a *attempt) record(r *result, under *safety.Protection, now time.Time) {
	earlier, inDoubt := a.behindAnswer(r.resp)
	x, op, repeated := a.x, a.x.call.op, earlier || r.resp != nil && a.wasRepeated()
	if repeated {
		r.noteOverruled()
	}
	if inDoubt {
		r.Outcome = policy.Unknown // a 303, say, is no success after an attempt in doubt
	}
	proved := safety.Weigh(safety.Evidence{
		Outcome: safety.Outcome(r.Outcome), Failed: r.Failed || r.resp != nil && r.status()/100 != 2,
		ForKey: r.Settles, Keyless: !a.facts.Keyed && !r.Replayed && !r.Marked, KeyKnown: r.KeyTaken || r.Advised,
		Accepted: r.StillRuns(r.status()), Repeated: repeated,
	}, *under, now)
	r.Outcome, r.Settles = policy.Outcome(proved.Outcome), r.Settles && !repeated
	// A stream's status comes after every layer has returned, so it is not late for them.
	if r.Outcome == policy.Succeeded && r.stream() == nil && !x.claimSuccess() {
		proved.Outcome = safety.Unknown
	}
	proved.Under = a.asSent(proved.Under)

	by := operation.ByRepeat
	if a.req.Header[keyrecord.CloseHeader] != nil && r.Marked {
		by = operation.ByClose
	} else if r.Replayed || r.Marked {
		by = operation.ByRecord
	}
	// Whatever holds a random key of ours is this write, even if a layer has changed its body since.
	reused := r.Stop == policy.ReasonKeyReused || r.KeyOfOther && r.KeyTaken && !r.Replayed && !r.Marked && !op.MadeKey()
	op.Record(operation.Result{
		Result: proved, Tentative: a.tentative, Replayed: r.Replayed, KeyReused: reused, First: !a.facts.InDoubt, By: by,
	})
	gotJob := (r.status() == http.StatusAccepted || r.Accepted) && (r.Outcome == policy.Succeeded || proved.Accepted) && op.Declared()
	if gotJob {
		op.NoteJob(r.Outcome == policy.Succeeded, a.hasOnlyJob(r))
	}
	if proved.Under != *under || proved.Accepted || gotJob || reused {
		_ = op.SaveTickets(context.WithoutCancel(x.req.Context())) // the ticket has changed, and there is no send to stop
	}
}
