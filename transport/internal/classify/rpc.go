package classify

import (
	"cmp"
	"maps"
	"net/http"

	"github.com/saferetry/saferetry/internal/keyrecord"
	"github.com/saferetry/saferetry/internal/rpcstatus"
	"github.com/saferetry/saferetry/policy"
)

// RPC returns the verdict on an RPC's status. Each code is read as the HTTP status
// that Connect gives it, so a policy's lists of statuses serve all three protocols.
// several says that the request may have held more than one message.
func RPC(p *policy.Policy, a Attempt, s rpcstatus.Status, several bool, resp *http.Response, d Details) Verdict {
	status, h := s.Code.HTTPStatus(), make(http.Header, len(resp.Header)+len(s.Metadata))
	maps.Copy(h, resp.Header)
	maps.Copy(h, s.Metadata)
	if state := keyrecord.Read(h, resp.StatusCode, a.Key); state != "" {
		h[keyrecord.Header] = []string{keyrecord.Format(state, status, a.Key)} // it names the status that was sent
	}
	v := Response(p, a, status, h, d)
	if s.Code == rpcstatus.OK {
		return v
	}

	v.Failed = true
	listed := p.Answers.Refusals.Has(status) || p.Answers.Final.Has(status)
	switch {
	case s.Messages > 0: // the handler had begun to answer, and gRPC never retries then
		v.Outcome, v.Settles, v.Stop = either(a, v.Outcome), false, cmp.Or(v.Stop, policy.ReasonAdvice)
	case listed:
	case several && !v.Marked && !v.Replayed: // the status may speak of the last message alone
		v.Outcome, v.Settles = either(a, v.Outcome), false
		if status < 500 {
			v.Stop = cmp.Or(v.Stop, policy.ReasonAdvice)
		}
	case s.Code == rpcstatus.ResourceExhausted: // also sent when the handler's reply is too large
		v.Outcome, v.Settles, v.Throttled = either(a, v.Outcome), false, v.RetryAfter > 0
	case s.Code == rpcstatus.AlreadyExists && !v.Marked:
		v.Stop = cmp.Or(v.Stop, policy.ReasonPermanent)
	case s.Code == rpcstatus.Aborted && v.Outcome == policy.Permanent && !v.Settles:
		v.Outcome = policy.Transient
		if !a.Read && v.RetryAfter == 0 { // the caller is to start again from its own reads
			v.Stop = cmp.Or(v.Stop, policy.ReasonAdvice)
		}
	}
	if s.ForbidsRetry() {
		v.Stop = cmp.Or(v.Stop, policy.ReasonAdvice)
	}
	return v
}

// NoStatus returns the verdict on an RPC whose answer ended without a status.
func NoStatus(a Attempt) Verdict { return Verdict{Outcome: either(a, policy.Transient)} }

// Pending returns the verdict on an RPC whose status is still to come.
func Pending(a Attempt) Verdict {
	return Verdict{Outcome: either(a, policy.Succeeded), Stop: policy.ReasonPending}
}
