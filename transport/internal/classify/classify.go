// Package classify reads one response: what it proves, and whether to try again.
// It holds no state, and touches no clock or socket.
package classify

import (
	"net/http"
	"strings"
	"time"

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
	Read         bool
	Delete       bool
	HasKey       bool
	Keyed        bool // the downstream honours that key
	FirstArrival bool // it has certainly never seen the key
	InDoubt      bool // an earlier attempt may have been applied
}

// Verdict is what one attempt proves.
type Verdict struct {
	Outcome    policy.Outcome
	Stop       policy.Reason // why it must not be retried, whatever its outcome
	RetryAfter time.Duration
	Settles    bool // it speaks for the earlier attempts too
	KeySpent   bool // the key no longer protects a repeat
	Throttled  bool // the downstream is well, and wants fewer requests
}

// Response returns the verdict on a response. p has its defaults filled in.
func Response(p *policy.Policy, a Attempt, status int, h http.Header, now func() time.Time) Verdict {
	switch {
	case status >= 200 && status < 300, status == http.StatusSwitchingProtocols:
		return Verdict{Outcome: policy.Succeeded}
	case status >= 300 && status < 400:
		return redirect(a, status)
	}

	var v Verdict
	v.RetryAfter, v.Throttled = delay(p, status, h, now())
	v.Outcome = failure(&p.Answers, a, status, v.Throttled)
	replayed := a.HasKey && !p.Answers.IgnoreReplays && is(h, p.Answers.ReplayHeader, "true")
	switch {
	case a.Delete && a.InDoubt && (status == http.StatusNotFound || status == http.StatusGone):
		return Verdict{Outcome: policy.Succeeded}
	case p.Answers.Final.Has(status), replayed && status < 500 && !doubtful(&p.Answers, status):
		return Verdict{Outcome: policy.Permanent, Settles: true}
	case replayed:
		return Verdict{Outcome: policy.Unknown, Stop: policy.ReasonPermanent}
	}

	if v.Outcome == policy.Unknown && a.Keyed && p.Key.SuccessOnly && !inProgress(&p.Answers, a, status) {
		v.KeySpent = !is(h, p.Answers.RetryHeader, "true")
	}
	if is(h, p.Answers.RetryHeader, "false") {
		v.Stop = policy.ReasonAdvice
	} else if v.Outcome == policy.Permanent && is(h, p.Answers.RetryHeader, "true") {
		v.Outcome = policy.Transient
	}
	return v
}

func redirect(a Attempt, status int) Verdict {
	switch {
	case a.Read, status == http.StatusSeeOther, status == http.StatusNotModified:
		return Verdict{Outcome: policy.Succeeded}
	case status == http.StatusTemporaryRedirect, status == http.StatusPermanentRedirect:
		return Verdict{Outcome: policy.Permanent, Stop: policy.ReasonRedirect} // if it is followed, the next hop decides
	}
	// It may lead to a receipt, or to a login page.
	return Verdict{Outcome: policy.Unknown, Stop: policy.ReasonRedirect}
}

func failure(answers *policy.Answers, a Attempt, status int, throttled bool) policy.Outcome {
	switch {
	case inProgress(answers, a, status):
		return policy.Unknown
	case answers.Refusals.Has(status):
		return policy.Transient
	case doubtful(answers, status) && a.Read:
		return policy.Transient
	case answers.Doubtful.Has(status), doubtful(answers, status) && !throttled:
		return policy.Unknown
	case throttled, status == http.StatusMisdirectedRequest, status == http.StatusTooEarly:
		return policy.Transient
	}
	return policy.Permanent
}

// doubtful reports whether a status can follow a commit. A proxy may answer 408,
// 502, 503 or 504 after the origin has committed, with or without Retry-After.
func doubtful(answers *policy.Answers, status int) bool {
	if answers.Doubtful.Has(status) {
		return true
	}
	if status == http.StatusNotImplemented || status == http.StatusHTTPVersionNotSupported {
		return false
	}
	return status == http.StatusRequestTimeout || status >= 500 || status < 400
}

func inProgress(answers *policy.Answers, a Attempt, status int) bool {
	if a.Read || !a.HasKey || a.FirstArrival {
		return false
	}
	if answers.InProgress == (policy.StatusSet{}) {
		return a.Keyed && status == http.StatusConflict
	}
	return answers.InProgress.Has(status)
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

func is(h http.Header, name, value string) bool {
	values := h[name]
	return len(values) > 0 && strings.EqualFold(values[0], value)
}
