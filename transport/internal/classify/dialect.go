package classify

import (
	"cmp"
	"net/http"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/dialect"
)

// Reread corrects the verdict v on a response by what the downstream's own format
// says. repeat is true if the same call has sent the write before.
func Reread(p *policy.Policy, a Attempt, v Verdict, r dialect.Reading, resp *http.Response, repeat bool, d Details) Verdict {
	fromRecord, successful := v.Replayed || v.Marked, resp.StatusCode/100 == 2
	switch {
	case r.Meaning == dialect.AsStatus:
		return v
	case r.Meaning == dialect.Applied && !a.Read:
		return Verdict{Outcome: policy.Succeeded, Replayed: true}
	case !successful && (fromRecord || v.Settles || v.Stop == policy.ReasonKeyReused):
		return v // what is known of the key outranks the error
	}

	read := Verdict{Stop: v.Stop, RetryAfter: v.RetryAfter, Replayed: v.Replayed, Marked: v.Marked, Advised: v.Advised, Failed: true, Gaps: r.Gaps}
	switch r.Meaning {
	case dialect.Rejected, dialect.Declined:
		read.Outcome, read.Settles = policy.Permanent, v.Replayed || r.Meaning == dialect.Declined && a.Keyed
	case dialect.Refused, dialect.Throttled:
		read.Outcome, read.Throttled = policy.Transient, r.Meaning == dialect.Throttled
		if read.Throttled {
			inHeaders, _ := delay(p, http.StatusTooManyRequests, resp.Header, d.Now())
			read.RetryAfter = max(inHeaders, r.RetryAfter)
		}
		if v.Replayed { // a repeat would get the same answer
			read.Outcome, read.Settles, read.Throttled = policy.Permanent, true, false
		}
	case dialect.Faulted, dialect.InProgress:
		read.Outcome, read.KeyTaken = either(a, policy.Transient), r.Meaning == dialect.InProgress || v.Replayed
		if v.Replayed {
			read.Stop = policy.ReasonPermanent
		}
	case dialect.Partial:
		read.Outcome, read.Stop = either(a, policy.Succeeded), policy.ReasonPermanent
	case dialect.Failed:
		read.Outcome, read.Stop = either(a, policy.Permanent), policy.ReasonPermanent
	case dialect.Cut: // it is as if the answer had been lost
		read.Outcome, read.Failed = either(a, v.Outcome), false
	case dialect.KeyReused:
		if a.Read || a.NewKey {
			return v
		}
		read.Stop, read.KeyTaken = policy.ReasonKeyReused, true
	case dialect.Unadvised:
		if v.KeyTaken && !repeat { // no attempt of this call can be the one in progress
			v.Stop = cmp.Or(v.Stop, policy.ReasonAdvice)
		}
		return v
	default:
		return v
	}
	if r.MayHaveRun && !a.Read && read.Outcome != policy.Unknown {
		if read.Outcome == policy.Permanent {
			read.Stop = policy.ReasonPermanent
		}
		read.Outcome, read.Settles, read.KeyTaken = policy.Unknown, false, v.Replayed
	}
	if read.Settles && v.Marked && a.InDoubt && OutlivesMemory(a, resp.Header, d) {
		read.Outcome, read.Settles, read.Stop, read.KeyTaken = policy.Unknown, false, policy.ReasonPermanent, true
	}
	read.Accepted = v.Accepted && read.Outcome == policy.Unknown // its job can still be followed
	return read
}

// either returns ofRead for a read, and Unknown for a write.
func either(a Attempt, ofRead policy.Outcome) policy.Outcome {
	if a.Read {
		return ofRead
	}
	return policy.Unknown
}
