package policy

import (
	"math"
	"time"
)

// Forever turns off the timeout or the cap that it is assigned to.
const Forever time.Duration = math.MaxInt64

// Policy says how one downstream is called. It is comparable, a zero field
// means its default, and the zero Policy is [Unkeyed].
type Policy struct {
	// Keyed is a promise that the downstream commits a write and its key
	// together, and applies each key once. A write that carries a key is then
	// retried even though it may have been applied.
	Keyed bool

	Key      Key
	Answers  Answers
	Proxy    Proxy
	Retry    Retries
	Timeout  Timeouts
	Rate     Rate
	Breaker  Breaker
	Bulkhead Bulkhead
	Hedge    Hedge
	Fallback Fallback
	Remember Remember

	// RequireOperation refuses a write whose context has no [Operation]. It
	// catches a call that forgot its context, as http.Client.Post always does.
	RequireOperation bool

	// Harmless tells [Do] that its function needs no key to be repeated safely, as
	// a query does not. Do then runs it whatever else its context has been used
	// for. It counts only with Keyed and no Key.Retention, and the transport ignores it.
	Harmless bool
}

// Keyed returns the policy for a downstream that deduplicates writes by their
// Idempotency-Key, so that an unanswered POST is retried.
func Keyed() Policy { return Policy{Keyed: true} }

// Unkeyed returns the policy for a downstream that may ignore keys. The key is
// still sent, but a POST that may have been applied is never repeated.
func Unkeyed() Policy { return Policy{} }

// Idempotent returns the policy for giving [Do] a function that is harmless to
// repeat, such as a query. It is [Keyed], with [Policy.Harmless] set.
func Idempotent() Policy { return Policy{Keyed: true, Harmless: true} }

// Key says how the idempotency key travels.
type Key struct {
	// Disabled attaches no key, so Keyed then covers only a key that the caller
	// has put in the header.
	Disabled bool
	// InBody attaches no key either, and is a promise that the body holds the
	// key that was given to the write's [Operation].
	InBody bool
	// Header carries the key. The default is Idempotency-Key.
	Header string
	// MaxLength refuses a longer key before it is sent. The default is 255.
	MaxLength int
	// Quoted sends the key in double quotes, as the IETF draft asks. That includes
	// a key that the caller has put in the header without them.
	Quoted bool
	// FirstSentHeader, if set, carries the time at which the key was first sent, as
	// OASIS Repeatable Requests ask. It is the same on every repeat, so a write
	// under [Resume], which does not know that time, is refused.
	FirstSentHeader string
	// Methods are those on which the downstream takes a key. By default one is
	// made for every write but PUT and DELETE, and an operation's goes on those too.
	Methods MethodSet
	// SuccessOnly says that the downstream records a key only when the write
	// succeeds, and would run it again after a 5xx or another error that leaves
	// doubt. Such an answer is then retried only if Answers.RetryHeader asks for it.
	SuccessOnly bool
	// Retention is how long the downstream keeps a key. A write that may have
	// been applied is not repeated if its key could be older than this when the
	// repeat ends. The default, 0, means that it is not known and not enforced.
	// Any other value must be a millisecond or more.
	//
	// Under [Resume] the key's age is unknown, so only a ticket enforces this across
	// restarts; see [Restore].
	Retention time.Duration
	// Store is a promise that the hosts called under policies with the same Store
	// know each other's keys. By default each host knows only its own, so a write
	// that may have been applied at one host is never sent to another.
	Store string
	// Closable says that the downstream can close a key, as package inbox does.
	// A write that is given up in doubt is then sent once more as a close, which
	// returns the stored answer or makes sure that the write never runs.
	Closable bool
}

// Answers says where a downstream's answers differ from the usual reading.
type Answers struct {
	// Errors names the format of errors that the status alone does not show.
	Errors ErrorFormat

	// Refusals promise that nothing ran, as 421, 425 and 429 always do.
	Refusals StatusSet
	// Throttles are refusals when they name a time to come back, in Retry-After
	// or as a quota at zero.
	Throttles StatusSet
	// Final statuses prove that no attempt with this key was applied, so they
	// are Permanent even after an attempt that was Unknown.
	Final StatusSet
	// Doubtful statuses leave a write Unknown, as a 502 does.
	Doubtful StatusSet
	// InProgress statuses mean that an earlier request with this key is still
	// running. The default is 409 for a keyed write.
	InProgress StatusSet

	// ReplayHeader is "true" on an answer that comes from the record for its
	// key. The default is Idempotent-Replayed. IgnoreReplays turns it off.
	ReplayHeader  string
	IgnoreReplays bool
	// RetryHeader is "true" or "false" to advise for or against a retry. The
	// advice never forces an unsafe one.
	RetryHeader string
	// DefaultRetryAfter stands in for a 429 that names no time to come back.
	DefaultRetryAfter time.Duration

	// SeeOtherSucceeds takes every 303 as proof that a write was applied. By
	// default a 303 to another host, or after an attempt in doubt, is Unknown,
	// because it may lead to a login page.
	SeeOtherSucceeds bool
	// AmbiguousNotFound says that the downstream also answers 404 for what the
	// caller may not touch. A 404 then does not prove that a DELETE was applied.
	AmbiguousNotFound bool

	// FollowAccepted follows the job behind a 202 to its end, within the call's
	// time, and is a promise that a job which fails has applied nothing. A job
	// that is not seen to end leaves the write Unknown. By default a 202 is Succeeded.
	//
	// Any other 2xx is followed too if it has an Operation-Location or an
	// Azure-AsyncOperation. The failure of its job leaves the write Unknown.
	FollowAccepted bool
}

// Retries says how often and how soon a failure is tried again.
type Retries struct {
	// MaxAttempts counts the first, so 1 turns retries off. The default is 4.
	MaxAttempts int
	// Backoff is by default Exponential(200ms, 10s).
	Backoff Backoff
	// MaxRetryAfter is the longest Retry-After to wait for. A longer one ends
	// the call, with the delay in its report. The default is 60s.
	MaxRetryAfter time.Duration
	Budget        Budget
}

// Budget bounds the retries to one host, so that an outage does not multiply
// its load. A retry takes a token, and gets it back if it succeeds.
type Budget struct {
	Disabled bool
	// Tokens is the size of the budget, which starts full. The default is 100.
	Tokens int
	// PerSuccess is what a success adds. The default is 0.2.
	PerSuccess float64
	// PerSecond is the number of tokens added each second. Refilling pauses while
	// failures come less than a minute apart. The default is 0.01.
	PerSecond float64
}

// Timeouts bound the wait for a downstream. Time in which an upload moves does
// not count. [Forever] turns one off.
type Timeouts struct {
	// Total bounds a call and its retries, until response headers. The default is 30s.
	Total time.Duration
	// Attempt bounds one attempt, until response headers. The default is 10s, but
	// the default lets a write that cannot be repeated or looked up run until Total.
	Attempt time.Duration
	// BodyIdle bounds each read of the response's body. The default is 60s.
	BodyIdle time.Duration
	// Settle is a promise: once this long has passed since an attempt ended, its
	// request can no longer take effect, and a lookup sees it if it did. The
	// default, 0, means that a lookup's [NotFound] is never believed.
	Settle time.Duration
}

// Rate bounds the attempts sent to a downstream each second.
type Rate struct {
	// PerSecond is the limit. The default, 0, means none.
	PerSecond float64
	// Burst is how many attempts may leave at once. The default is 1.
	Burst int
	// FollowServer holds back all calls when the downstream answers 429 with
	// Retry-After or shows a quota at zero, and lets them back gradually. An
	// answer to a tenant holds back that tenant alone.
	FollowServer bool
	// PerTenant is each tenant's own limit, in attempts a second, within
	// PerSecond. The default, 0, means none.
	PerTenant float64
	// TenantBurst is how many of a tenant's attempts may leave at once. The default is 1.
	TenantBurst int
}

// Breaker says when calls to a failing host are refused without being sent.
type Breaker struct {
	Disabled bool
	// Failures in a row open the breaker. The default is 20.
	Failures int
	// SlowFailures among those in a row are enough, as each has cost the
	// downstream work. A slow one took at least 1s, and at least FailingFor.
	// The default is 4, or Failures if that is set.
	SlowFailures int
	// FailingFor is the least time that the failures must span, so that a blip
	// does not become an outage. The default is 1s; 1ns turns it off.
	FailingFor time.Duration
	// OpenFor is the time until one probe is let through. The default is 1s.
	OpenFor time.Duration

	// Ratio, if set, also opens the breaker when that share of at least
	// MinAttempts (default 50) fail within Window (default 30s).
	Ratio       float64
	MinAttempts int
	Window      time.Duration
}

// Bulkhead bounds the attempts in flight to a downstream. An attempt holds its
// slot until its response's body ends or is closed, or its context ends.
type Bulkhead struct {
	// MaxInFlight is the number of slots. The default, 0, means no bound.
	MaxInFlight int
	// MaxQueue is how many attempts may wait for a slot. The default is none.
	MaxQueue int
	// Adaptive refuses attempts while a host is overloaded, at a limit that it
	// finds from the host's answers. It needs no other setting.
	Adaptive bool
}

// Hedge sends a second attempt of a slow read; the first success wins. A hedge
// counts as an attempt and spends the retry budget. Writes are never hedged.
type Hedge struct {
	// After is how long the first attempt runs alone. The default, 0, means no hedging.
	After time.Duration
}

// Remember bounds the memory that a downstream's state takes. Only a host or a
// tenant with something to remember counts, such as an open breaker or a spent
// token. Past a bound, some are forgotten, and an event says so.
type Remember struct {
	// Hosts is the bound on hosts. The default is 100,000.
	Hosts int
	// Tenants is the bound on tenants, counted at each host. The default is 100,000.
	Tenants int
}
