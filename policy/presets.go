package policy

import (
	"net/http"
	"time"
)

// The presets follow the vendors' documents and SDKs, not live trials. Where
// those are silent, they take the reading that cannot apply a write twice.

// Inbox returns the policy for a server behind package inbox, with that package's
// default retention of 24 hours. A write whose attempts end in doubt has its key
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
// only that something outside Stripe failed.
func Stripe() Policy {
	return Policy{
		Keyed: true,
		Key:   Key{Methods: Methods(http.MethodPost), Retention: day},
		Answers: Answers{
			InProgress:  Statuses(http.StatusConflict),
			Doubtful:    Statuses(http.StatusFailedDependency),
			RetryHeader: "Stripe-Should-Retry",
		},
	}
}

// Adyen returns the policy for Adyen. A key in progress is a 409 or a 422, and
// a 5xx is retried only if it is marked transient-error. Adyen's regions do not
// share keys. A refused payment is a 200, so it is Succeeded unless a classifier
// reads its resultCode.
func Adyen() Policy {
	return Policy{
		Keyed: true,
		Key:   Key{MaxLength: 64, Methods: Methods(http.MethodPost), SuccessOnly: true, Retention: 7 * day},
		Answers: Answers{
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
			InProgress:    Statuses(http.StatusConflict, http.StatusTooManyRequests),
			IgnoreReplays: true,
		},
	}
}

// GitHub returns the policy for GitHub's REST API, which takes no keys. A 403
// that names a time to come back is a refusal, a 429 that names none means a
// minute, and either holds back all calls. Search has a quota of its own, so
// give it a route. A limit that shows only in the body of a 403 is Permanent.
func GitHub() Policy {
	return Policy{
		Key: Key{Disabled: true},
		Answers: Answers{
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
// the first header, so the timeouts are ten minutes.
func OpenAI() Policy {
	return Policy{
		Key:     Key{Disabled: true},
		Answers: Answers{IgnoreReplays: true, RetryHeader: "X-Should-Retry"},
		Retry:   Retries{MaxRetryAfter: 2 * time.Minute},
		Timeout: Timeouts{Total: 10 * time.Minute, Attempt: 10 * time.Minute, BodyIdle: 10 * time.Minute},
		Rate:    Rate{FollowServer: true},
	}
}
