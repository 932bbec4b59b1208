// Package classify reads one response: what it proves, and whether to try again.
// It holds no state, and touches no clock or socket.
package classify

import (
	"net/http"
	"strings"
	"time"

	"github.com/saferetry/saferetry/internal/keyrecord"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/limitheader"
)

// IsRead reports whether a method changes nothing.
func IsRead(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY":
		return true
	}
	return false
}

// IsIdempotent reports whether a write's method makes a repeat harmless.
func IsIdempotent(method string) bool {
	return method == http.MethodPut || method == http.MethodDelete
}

// Attempt is what was sent.
type Attempt struct {
	Key     string // "" if it carried none
	Read    bool
	Delete  bool
	Keyed   bool // the downstream honours that key
	NewKey  bool // the key is a random one of ours, and arrives for the first time
	SaidNew bool // the user has said that the key arrives for the first time
	InDoubt bool // an earlier attempt may have been applied
	Dated   bool // that attempt is known to have left after the time from which KeyAge counts

	Ticketed bool // a ticket names the key, so another worker may have sent even a new one
}

// Details gives what only a few verdicts need, and what costs something to find out.
type Details interface {
	Now() time.Time
	// Body returns the start of the response's body.
	Body() []byte
	// BodyIsCut reports whether more of the body was due than Body returns.
	BodyIsCut() bool
	// OnSite reports whether a Location leads to the host that was called.
	OnSite(location string) bool
	// KeyAge returns the time since the key is first known to have been sent. Unless
	// exact is set, the key may be older than that.
	KeyAge() (age time.Duration, exact bool)
}

// Verdict is what one attempt proves.
type Verdict struct {
	Stop       policy.Reason // why it must not be retried, whatever its outcome
	RetryAfter time.Duration
	Outcome    policy.Outcome
	Throttled  bool // the downstream is well, and wants fewer requests

	Settles    bool // it speaks for the earlier attempts too
	Replayed   bool // it is the stored answer to an earlier request
	Marked     bool // it carries the marker of a server that can close keys
	KeyTaken   bool // another request holds the key, or has used it
	KeyOfOther bool // the answer says that this other request is not the same write
	Failed     bool // it is an error, even if its HTTP status is a 2xx
	Advised    bool // the downstream asks for a repeat
	Accepted   bool // a job will do the write, and may yet fail
	NoSuccess  bool // it is a 200 that an inbox has marked as the answer to failed work
	Gaps       bool // the downstream failed or refused to look, so it cannot show that something is absent
}

// StillRuns reports whether the downstream has said, in an answer with this status,
// that it holds the write and may yet apply it.
func (v Verdict) StillRuns(status int) bool {
	over := v.Replayed || v.Marked && v.Stop == policy.ReasonPermanent // the key's record is final, or lost
	return v.Outcome == policy.Unknown && (v.Accepted || status == http.StatusAccepted || v.KeyTaken && !over)
}

// Response returns the verdict on a response. p has its defaults filled in.
func Response(p *policy.Policy, a Attempt, status int, h http.Header, d Details) Verdict {
	record := keyrecord.Read(h, status, a.Key)
	replayed := a.Key != "" && !p.Answers.IgnoreReplays && is(h, p.Answers.ReplayHeader, "true")
	if record == "" && h[keyrecord.Header] != nil {
		replayed = false // both markers were relayed from another request's response
	}
	noSuccess := isProvisional(record, status, replayed) // it only adds doubt, so no policy ignores it
	if noSuccess || p.Answers.IgnoreReplays {
		record = ""
	}
	fromRecord := replayed || record == keyrecord.Stored

	var v Verdict
	switch {
	case record == keyrecord.Unknown:
		v = Verdict{Outcome: policy.Unknown, Stop: policy.ReasonPermanent, KeyTaken: true}
	case p.Answers.FollowAccepted && !a.Read && keyrecord.BeginsJob(status, h):
		v = Verdict{Outcome: policy.Unknown, Stop: policy.ReasonAccepted, Accepted: true}
	case status >= 200 && status < 300, status == http.StatusSwitchingProtocols:
		v.Outcome = policy.Succeeded
	case status >= 300 && status < 400:
		v = redirect(&p.Answers, a, status, h, fromRecord, d)
	case record == keyrecord.Closed:
		v, replayed = closed(h, d), false
	default:
		v = failure(p, a, status, h, record, fromRecord, d)
		if !a.Read && status >= 500 && v.Outcome != policy.Unknown && InboxDoubts(h, d) {
			v.Outcome, v.Settles = policy.Unknown, false // the policy lists the status for the handler's answers
		}
	}
	if !a.Read && !fromRecord && record == "" && (OriginUnreached(h) || FromProxy(&p.Proxy, h)) {
		// The origin has not spoken, so nothing is known of the write or its earlier attempts.
		if v.Settles = false; v.Outcome == policy.Succeeded {
			v.Outcome = policy.Unknown
		}
	}
	v.Replayed, v.Marked, v.NoSuccess = replayed, record != "", noSuccess
	return v
}

// isProvisional reports whether an inbox set its marker before middleware answered failed
// work. Such a marker only rules out a success, and says nothing of the key's record.
func isProvisional(record keyrecord.State, status int, replayed bool) bool {
	return record == keyrecord.Unknown && status == http.StatusOK && !replayed
}

// WithoutSuccess returns the verdict on an answer that cannot be a success. An error
// that has been found in its body stands.
func (v Verdict) WithoutSuccess() Verdict {
	if v.Outcome != policy.Succeeded && !v.Accepted {
		return v
	}
	return Verdict{Outcome: policy.Unknown, Stop: policy.ReasonPermanent, KeyTaken: true, Marked: true}
}

func redirect(answers *policy.Answers, a Attempt, status int, h http.Header, fromRecord bool, d Details) Verdict {
	location := h.Get("Location")
	switch {
	case a.Read:
		return Verdict{Outcome: policy.Succeeded}
	case status == http.StatusSeeOther && (answers.SeeOtherSucceeds || fromRecord || !a.InDoubt && d.OnSite(location)):
		return Verdict{Outcome: policy.Succeeded}
	case status == http.StatusTemporaryRedirect, status == http.StatusPermanentRedirect && location != "" && h["Range"] == nil:
		// If it is followed, the next hop decides. A 308 with no place to go, or with
		// a range, is how a resumable upload says that a chunk was stored.
		return Verdict{Outcome: policy.Permanent, Stop: policy.ReasonRedirect}
	}
	// It may lead to a receipt, or to a login page.
	return Verdict{Outcome: policy.Unknown, Stop: policy.ReasonRedirect}
}

// closed believes that a key is closed only if the server's records reach back to
// the key's first use.
func closed(h http.Header, d Details) Verdict {
	if age, exact := d.KeyAge(); exact && keyrecord.Remembers(h, age) {
		return Verdict{Outcome: policy.Permanent, Settles: true}
	}
	return Verdict{Outcome: policy.Unknown, Stop: policy.ReasonPermanent, KeyTaken: true}
}

// OutlivesMemory reports whether the key is known to be older than the server's records.
// The least age that it can have is enough to show that.
func OutlivesMemory(a Attempt, h http.Header, d Details) bool {
	if h[keyrecord.MemoryHeader] == nil {
		return false
	}
	if reach, ok := keyrecord.ParseMillis(h[keyrecord.MemoryHeader]); ok && reach == 0 && h[keyrecord.Header] != nil {
		return true // this record speaks for no earlier run, whatever the key's age
	}
	age, exact := d.KeyAge()
	return (exact || a.Dated) && !keyrecord.Remembers(h, age)
}

// Distrusts reports whether the policy lists a status as a refusal or as doubtful. It may do
// so for the 404 of a router that has no backend, which says nothing of the resource.
func Distrusts(answers *policy.Answers, status int) bool {
	return answers.Refusals.Has(status) || answers.Doubtful.Has(status)
}

func failure(p *policy.Policy, a Attempt, status int, h http.Header, record keyrecord.State, fromRecord bool, d Details) Verdict {
	answers := &p.Answers
	mayBeClosed := p.Key.Closable && a.Keyed && record != keyrecord.Stored // a gateway may have dropped the marker
	gone := status == http.StatusGone && !mayBeClosed || status == http.StatusNotFound && !answers.AmbiguousNotFound
	switch {
	case a.Delete && a.InDoubt && gone && !Distrusts(answers, status):
		return Verdict{Outcome: policy.Succeeded}
	case record == keyrecord.Stored && a.InDoubt && OutlivesMemory(a, h, d):
		return Verdict{Outcome: policy.Unknown, Stop: policy.ReasonPermanent, KeyTaken: true}
	case fromRecord && status < 500 && !doubtful(answers, a, status), fromRecord && answers.Final.Has(status):
		return Verdict{Outcome: policy.Permanent, Settles: true}
	case fromRecord:
		return Verdict{Outcome: policy.Unknown, Stop: policy.ReasonPermanent, KeyTaken: true}
	}

	var v Verdict
	v.RetryAfter, v.Throttled = delay(p, status, h, d.Now())
	switch use := keyUse(answers, a, status, h, record, d); {
	case use == keyReused:
		return Verdict{Outcome: policy.Unknown, Stop: policy.ReasonKeyReused, KeyTaken: true}
	case use == keyInProgress:
		v.Outcome, v.KeyTaken = policy.Unknown, true
	case answers.Final.Has(status):
		return Verdict{Outcome: policy.Permanent, Settles: true}
	case status == http.StatusRequestEntityTooLarge && namesTime(h, d) && !answers.Doubtful.Has(status):
		v.Outcome = policy.Transient // RFC 9110 marks a passing 413 this way
	default:
		v.Outcome = byStatus(answers, a, status, v.Throttled)
		if v.Outcome == policy.Unknown && notForwarded(&p.Proxy, status, h, d) {
			v.Outcome = policy.Transient
		}
	}

	if v.Advised = is(h, answers.RetryHeader, "true"); v.Advised && v.Outcome == policy.Permanent {
		v.Outcome = policy.Transient
	} else if is(h, answers.RetryHeader, "false") {
		v.Stop = policy.ReasonAdvice
		if status == http.StatusConflict && v.Outcome == policy.Transient {
			v.Outcome = policy.Permanent // this conflict will last
		}
	}
	return v
}

func byStatus(answers *policy.Answers, a Attempt, status int, throttled bool) policy.Outcome {
	switch {
	case answers.Refusals.Has(status), doubtful(answers, a, status) && a.Read:
		return policy.Transient
	case answers.Doubtful.Has(status), doubtful(answers, a, status) && !throttled:
		return policy.Unknown
	case throttled, status == http.StatusMisdirectedRequest, status == http.StatusTooEarly:
		return policy.Transient
	}
	return policy.Permanent
}

// statusClientClosed is what gateways answer for work that was cancelled halfway.
const statusClientClosed = 499

// doubtful reports whether a status can follow a commit. A proxy may answer 408,
// 499, 502, 503 or 504 after the origin has committed, with or without Retry-After.
func doubtful(answers *policy.Answers, a Attempt, status int) bool {
	switch {
	case answers.Doubtful.Has(status), status == http.StatusRequestTimeout:
		return true
	case status == statusClientClosed:
		return !a.Read
	case status == http.StatusNotImplemented, status == http.StatusHTTPVersionNotSupported:
		return false
	}
	return status >= 500 || status < 400
}

// delay returns the time that the downstream asks for, and whether it is throttling.
func delay(p *policy.Policy, status int, h http.Header, now time.Time) (time.Duration, bool) {
	wait, named := limitheader.RetryAfter(h, now)
	mayThrottle := p.Answers.Throttles.Has(status)
	tooMany := status == http.StatusTooManyRequests
	if !named && (mayThrottle || tooMany && p.Rate.FollowServer) {
		wait, named = limitheader.Exhausted(h, now)
	}
	if !named && tooMany {
		wait = p.Answers.DefaultRetryAfter
	}
	return wait, tooMany || mayThrottle && named
}

func namesTime(h http.Header, d Details) bool {
	_, named := limitheader.RetryAfter(h, d.Now())
	return named
}

func is(h http.Header, name, value string) bool {
	values := h[name]
	return len(values) > 0 && strings.EqualFold(values[0], value)
}
