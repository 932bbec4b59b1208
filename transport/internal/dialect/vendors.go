package dialect

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

func adyen(a Answer) Reading {
	if a.successful() {
		return adyenPayment(a)
	}
	transient := strings.EqualFold(a.Header.Get("Transient-Error"), "true")
	if a.StatusCode != http.StatusConflict && a.StatusCode != http.StatusUnprocessableEntity {
		if transient && a.StatusCode >= 500 {
			return means(Refused) // Adyen says that a transient error has no side effects
		}
		return Reading{}
	}
	members, _ := a.object()
	switch code := strings.Trim(string(members["errorCode"]), `"`); {
	case code == "704":
		return means(InProgress)
	case code == "" && !transient && a.StatusCode == http.StatusUnprocessableEntity:
		return means(Unadvised)
	case code == "":
		return Reading{}
	case transient:
		return means(Refused)
	}
	return means(Rejected)
}

func adyenPayment(a Answer) Reading {
	if a.Request.Method != http.MethodPost {
		return Reading{}
	}
	members, all := a.object()
	switch member[string](members, "resultCode") {
	case "Refused", "Error", "Cancelled":
		return means(Declined)
	case "":
		return cutUnless(all)
	}
	return Reading{}
}

// slackErrors lists the errors that are not a plain rejection.
var slackErrors = map[string]Meaning{
	"ratelimited": Throttled, "rate_limited": Throttled,

	"request_timeout": Refused, "team_added_to_org": Refused, "org_login_required": Refused,

	"": Faulted, "fatal_error": Faulted, "internal_error": Faulted, "service_unavailable": Faulted, "unknown_error": Faulted,
}

// slackDenials lists the rejections that another API would give as a 401 or 403.
var slackDenials = []string{
	"not_authed", "invalid_auth", "account_inactive", "token_revoked", "token_expired",
	"missing_scope", "no_permission", "not_allowed_token_type", "access_denied", "ekm_access_denied",
}

func slack(a Answer) Reading {
	if !a.successful() {
		return Reading{}
	}
	members, all := a.object()
	switch string(members["ok"]) {
	case "":
		return cutUnless(all)
	case "false":
		code := member[string](members, "error")
		if meaning, listed := slackErrors[code]; listed {
			return means(meaning)
		}
		return Reading{Meaning: Rejected, Gaps: slices.Contains(slackDenials, code)}
	}
	return Reading{}
}

// gitHub finds a secondary rate limit that shows in no header.
func gitHub(a Answer) Reading {
	if a.StatusCode != http.StatusForbidden || a.Header.Get("Retry-After") != "" || a.Header.Get("X-Ratelimit-Remaining") == "0" {
		return Reading{}
	}
	members, _ := a.object()
	link := member[string](members, "documentation_url")
	if strings.HasSuffix(link, "secondary-rate-limits") || strings.HasSuffix(link, "#abuse-rate-limits") ||
		strings.Contains(member[string](members, "message"), "secondary rate limit") {
		return Reading{Meaning: Throttled, RetryAfter: time.Minute}
	}
	return Reading{}
}

// openAI finds the 429 for an account with no credit, which waiting does not cure.
func openAI(a Answer) Reading {
	if a.StatusCode != http.StatusTooManyRequests {
		return Reading{}
	}
	members, _ := a.object()
	if e := member[struct{ Code, Type string }](members, "error"); e.Code == "insufficient_quota" || e.Type == "insufficient_quota" {
		return means(Rejected)
	}
	return Reading{}
}

// goCardless replays nothing. It answers a key that has created something with a conflict.
func goCardless(a Answer) Reading {
	if a.StatusCode != http.StatusConflict {
		return Reading{}
	}
	type detail struct{ Reason string }
	members, _ := a.object()
	if slices.Contains(member[struct{ Errors []detail }](members, "error").Errors, detail{"idempotent_creation_conflict"}) {
		return means(Applied)
	}
	return Reading{}
}

// oasis reads Repeatability-Result. A rejection says that this request did not
// run. With 412 the server has forgotten the key, and with 400 it may know the
// key from another request, so an earlier one may have run.
func oasis(a Answer) Reading {
	if a.successful() || !strings.EqualFold(a.Header.Get("Repeatability-Result"), "rejected") {
		return Reading{}
	}
	switch {
	case a.StatusCode == http.StatusBadRequest, a.StatusCode == http.StatusPreconditionFailed:
		return means(KeyReused)
	case a.StatusCode >= 500 && a.StatusCode != http.StatusNotImplemented:
		return means(Refused)
	}
	return Reading{}
}
