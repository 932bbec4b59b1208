package policy

import (
	"net/http"
	"time"
)

// The presets follow the vendors' documents and SDKs, not live trials. Where
// those are silent, they take the reading that cannot apply a write twice.

// Inbox returns the policy for a server behind package inbox, with that package's
// default retention of 24 hours. A keyed write whose attempts end in doubt has its key
// closed, so it stays Unknown only if the server cannot be reached or cannot tell.
func Inbox() Policy {
	return Policy{Keyed: true, Key: Key{Retention: day, Closable: true}}
}

const day = 24 * time.Hour

// IETF returns the policy for a downstream that follows the IETF's
// Idempotency-Key draft: the key is quoted, and goes on POST and PATCH. The
// draft defines no replay marker, so one is believed only if the server sends
// Idempotent-Replayed of its own accord.
func IETF() Policy {
	return Policy{
		Keyed:   true,
		Key:     Key{Quoted: true, Methods: Methods(http.MethodPost, http.MethodPatch)},
		Answers: Answers{InProgress: Statuses(http.StatusConflict)},
	}
}

// Stripe returns the policy for Stripe's v1 API. A decline is Permanent. A 500
// is Unknown, as Stripe may finish the work later, and so is a 424, which says
// only that something outside Stripe failed. A 409 is retried, as Stripe's SDKs do.
func Stripe() Policy {
	return Policy{
		Keyed: true,
		Key:   Key{Methods: Methods(http.MethodPost), Retention: day},
		Answers: Answers{
			InProgress:  Statuses(http.StatusConflict),
			Refusals:    Statuses(http.StatusConflict),
			Doubtful:    Statuses(http.StatusFailedDependency),
			RetryHeader: "Stripe-Should-Retry",
		},
	}
}

// Adyen returns the policy for Adyen. A refused payment is Permanent, although it
// comes as a 200. An error is retried only if it is marked transient-error, or
// says that the key is in progress. Adyen's regions do not share keys.
func Adyen() Policy {
	return Policy{
		Keyed: true,
		Key:   Key{MaxLength: 64, Methods: Methods(http.MethodPost), SuccessOnly: true, Retention: 7 * day},
		Answers: Answers{
			Errors:        "adyen",
			InProgress:    Statuses(http.StatusConflict, http.StatusUnprocessableEntity),
			IgnoreReplays: true,
			RetryHeader:   "Transient-Error",
		},
	}
}

// PayPal returns the policy for PayPal. It is not Keyed, because only some
// endpoints honour PayPal-Request-Id: set Keyed on the routes or calls that do.
func PayPal() Policy {
	return Policy{
		Key:     Key{Header: "PayPal-Request-Id", MaxLength: 38, Methods: Methods(http.MethodPost)},
		Answers: Answers{InProgress: Statuses(http.StatusConflict), IgnoreReplays: true},
	}
}

// Mollie returns the policy for Mollie, which keeps a key for one hour. Mollie
// does not say that it records errors, so a write that got a 5xx is not repeated.
func Mollie() Policy {
	return Policy{
		Keyed:   true,
		Key:     Key{Methods: Methods(http.MethodPost), SuccessOnly: true, Retention: time.Hour},
		Answers: Answers{InProgress: Statuses(http.StatusConflict)},
		Rate:    Rate{FollowServer: true},
	}
}

// CheckoutCom returns the policy for Checkout.com. It is not Keyed, because only
// payments, their actions and transfers honour Cko-Idempotency-Key: set Keyed on
// those routes or calls. Even there, a write that got a 5xx would run again, so
// it is not repeated.
func CheckoutCom() Policy {
	return Policy{
		Key: Key{Header: "Cko-Idempotency-Key", Methods: Methods(http.MethodPost), SuccessOnly: true, Retention: day},
		Answers: Answers{
			InProgress:    Statuses(http.StatusConflict),
			IgnoreReplays: true,
		},
	}
}

// GitHub returns the policy for GitHub's REST API, which takes no keys. A 403 or a
// 429 for a rate limit is a refusal, and holds back the calls that share its quota.
// If it names no time to come back, that means a minute.
func GitHub() Policy {
	return Policy{
		Key: Key{Disabled: true},
		Answers: Answers{
			Errors:            "github",
			Throttles:         Statuses(http.StatusForbidden),
			IgnoreReplays:     true,
			DefaultRetryAfter: time.Minute,
			AmbiguousNotFound: true,
		},
		Rate: Rate{FollowServer: true},
	}
}

// OpenAI returns the policy for OpenAI, which promises nothing about keys, so a
// POST that may have run is not repeated. A model may think for minutes before
// the first header, so the timeouts are ten minutes. The 429 for an account with
// no credit is Permanent.
func OpenAI() Policy {
	p := modelAPI()
	p.Answers.Errors = "openai"
	return p
}

// Anthropic returns the policy for Anthropic, which takes no keys, so a POST that
// may have run is not repeated. A 529, which means overload, is a refusal. A model
// may think for minutes before the first header, so the timeouts are ten minutes.
func Anthropic() Policy {
	const overloaded = 529
	p := modelAPI()
	p.Answers.Refusals = Statuses(http.StatusConflict, overloaded)
	return p
}

func modelAPI() Policy {
	return Policy{
		Key:     Key{Disabled: true},
		Answers: Answers{Refusals: Statuses(http.StatusConflict), IgnoreReplays: true, RetryHeader: "X-Should-Retry"},
		Retry:   Retries{MaxRetryAfter: 2 * time.Minute},
		Timeout: Timeouts{Total: 10 * time.Minute, Attempt: 10 * time.Minute, BodyIdle: 10 * time.Minute},
		Rate:    Rate{FollowServer: true},
	}
}

// AWS returns the policy for Amazon's services. Throttling is known by the error's
// code, whatever its status, and is retried. No header carries a key, so a POST
// that may have run is not repeated. For a call that takes a client token, set
// Keyed and Key.InBody.
//
// A retry carries the first attempt's signature, which AWS accepts for five
// minutes, so keep Timeout.Total below that.
func AWS() Policy {
	return Policy{Key: Key{Disabled: true}, Answers: Answers{Errors: "aws", IgnoreReplays: true}}
}

// Slack returns the policy for Slack's Web API, which takes no keys and reports
// errors under a 200. Slack limits each method apart, so a 429 delays only its own call.
func Slack() Policy {
	return Policy{Key: Key{Disabled: true}, Answers: Answers{Errors: "slack", IgnoreReplays: true}}
}

// OASIS returns the policy for an endpoint that follows OASIS Repeatable Requests
// 1.0, as some of Azure's do. The server may run a write again after a 5xx, so that
// is not repeated. The retention is five minutes, which is Azure's shortest.
func OASIS() Policy {
	return Policy{
		Keyed: true,
		Key: Key{
			Header: "Repeatability-Request-ID", FirstSentHeader: "Repeatability-First-Sent",
			SuccessOnly: true, Retention: 5 * time.Minute,
		},
		Answers: Answers{Errors: "oasis", IgnoreReplays: true},
	}
}
