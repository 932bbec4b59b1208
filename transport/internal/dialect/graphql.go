package dialect

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"time"
)

type graphQLError struct {
	Type       string // GitHub's place for the code
	Path       []json.RawMessage
	Locations  []json.RawMessage
	Extensions struct {
		Code       string
		RetryAfter float64 // in seconds
	}
}

// beforeExecution lists the codes with which common servers turn a whole request away.
var beforeExecution = map[string]Meaning{
	"THROTTLED": Throttled, "RATE_LIMITED": Throttled, "RATELIMITED": Throttled, "RATE_LIMIT": Throttled,

	"GRAPHQL_PARSE_FAILED": Rejected, "GRAPHQL_VALIDATION_FAILED": Rejected, "BAD_USER_INPUT": Rejected,
	"OPERATION_RESOLUTION_FAILURE": Rejected, "PERSISTED_QUERY_NOT_FOUND": Rejected,
	"MAX_COST_EXCEEDED": Rejected, "MAX_NODE_LIMIT_EXCEEDED": Rejected,
	"UNAUTHENTICATED": Rejected, "FORBIDDEN": Rejected, "ACCESS_DENIED": Rejected, "SHOP_INACTIVE": Rejected,

	"INTERNAL_SERVER_ERROR": Faulted,
}

func graphQL(a Answer) Reading {
	switch {
	case a.successful():
		return inEachResult(a, graphQLResult)
	case a.StatusCode/100 != 4:
		return Reading{}
	}
	// A resolver can choose the status, after other fields have run.
	ran := false
	reading := inEachResult(a, func(result object) Reading {
		ran = ran || result.has("data") || slices.ContainsFunc(member[[]graphQLError](result, "errors"), graphQLError.inField)
		return graphQLResult(result)
	})
	switch {
	case ran && (a.StatusCode == http.StatusTooManyRequests || a.StatusCode == http.StatusRequestTimeout):
		return means(Faulted)
	case ran:
		return means(Failed)
	case a.StatusCode == http.StatusBadRequest && reading.Meaning == Throttled:
		return reading
	}
	return Reading{}
}

// inField reports whether the error belongs to a field, so that execution had begun.
func (e graphQLError) inField() bool { return len(e.Path) > 0 }

// mayFollowWrite reports whether an error with no path may have come after a mutation ran.
// A gateway passes on the code with which a later service turns it away, and a server may
// strip the paths. Only "data": null then shows that execution had begun. Some servers
// send that with every error, so a code that can only be about the document is believed.
func (e graphQLError) mayFollowWrite(result object) bool {
	switch e.Extensions.Code {
	case "", "GRAPHQL_PARSE_FAILED", "OPERATION_RESOLUTION_FAILURE", "PERSISTED_QUERY_NOT_FOUND":
		return false
	}
	_, executed := result["data"]
	return executed
}

// leavesGap reports whether the error is about the server, the caller or the query, and not
// about what was asked for. That is so for any error that leaves no data and belongs to no
// field, whatever its code. Some servers call an id that they do not know bad input.
func (e graphQLError) leavesGap(result object) bool {
	code := cmp.Or(e.Extensions.Code, e.Type)
	_, known := beforeExecution[code]
	ofQuery := !e.inField() && hasOnlyErrors(result) && code != "NOT_FOUND"
	return code != "BAD_USER_INPUT" && (known || ofQuery || e.meaning(result) == Rejected)
}

// hasOnlyErrors reports whether a result has no data. A body with other members, such as
// a job's status, is no GraphQL result, and its errors may be part of what was read.
func hasOnlyErrors(result object) bool {
	for name := range result {
		if name != "errors" && name != "extensions" && result.has(name) {
			return false
		}
	}
	return true
}

// graphQLResult believes that nothing ran only if there is no data and no error
// belongs to a field. An error in one field says nothing of that field's effects.
func graphQLResult(result object) Reading {
	if !result.has("errors") {
		return means(userErrors(member[object](result, "data")))
	}
	errs := member[[]graphQLError](result, "errors")
	gaps := slices.ContainsFunc(errs, func(e graphQLError) bool { return e.leavesGap(result) })
	if result.has("data") {
		return Reading{Meaning: Partial, Gaps: gaps}
	} else if len(errs) == 0 {
		return Reading{Meaning: Failed, Gaps: hasOnlyErrors(result)}
	}
	reading := Reading{Meaning: errs[0].meaning(result), Gaps: gaps}
	for _, e := range errs {
		if e.meaning(result) != reading.Meaning {
			return Reading{Meaning: Failed, Gaps: gaps}
		}
		reading.RetryAfter = max(reading.RetryAfter, seconds(e.Extensions.RetryAfter))
		reading.MayHaveRun = reading.MayHaveRun || e.mayFollowWrite(result)
	}
	if reading.Meaning == Throttled {
		reading.RetryAfter = cmp.Or(reading.RetryAfter, timeToAfford(result))
	}
	return reading
}

func (e graphQLError) meaning(result object) Meaning {
	meaning, known := beforeExecution[cmp.Or(e.Extensions.Code, e.Type)]
	_, executed := result["data"] // the specification leaves it out only if execution never began
	switch {
	case known && (!e.inField() || meaning == Faulted):
		return meaning
	case len(e.Locations) > 0 && !executed && !e.inField():
		return Rejected // it points at a mistake in the query
	}
	return Failed
}

// userErrors reads the convention of Shopify, whose mutations report a bad input
// within their data. Some of them then still apply the rest of their input.
func userErrors(data object) Meaning {
	for name := range data {
		payload := member[object](data, name)
		if !payload.has("userErrors") {
			continue
		}
		for field := range payload {
			if field != "userErrors" && field != "__typename" && payload.has(field) {
				return Partial
			}
		}
		if delete(payload, "__typename"); len(data) > 1 || len(payload) == 1 {
			return Partial // another mutation ran, or nothing shows that this one made nothing
		}
		return Rejected
	}
	return AsStatus
}

// timeToAfford returns how long Shopify's bucket takes to refill to the query's cost.
func timeToAfford(result object) time.Duration {
	cost := member[struct {
		RequestedQueryCost float64
		ThrottleStatus     struct{ CurrentlyAvailable, RestoreRate float64 }
	}](member[object](result, "extensions"), "cost")
	if cost.ThrottleStatus.RestoreRate <= 0 {
		return 0
	}
	return seconds((cost.RequestedQueryCost - cost.ThrottleStatus.CurrentlyAvailable) / cost.ThrottleStatus.RestoreRate)
}

func seconds(n float64) time.Duration {
	const century = 100 * 365 * 24 * 3600
	return time.Duration(min(max(n, 0), century) * float64(time.Second))
}

func jsonRPC(a Answer) Reading {
	if !a.successful() {
		return Reading{}
	}
	return inEachResult(a, func(result object) Reading {
		if !result.has("error") {
			return Reading{}
		}
		switch member[int](member[object](result, "error"), "code") {
		case -32700, -32600, -32601: // the request or its method is bad
			return Reading{Meaning: Rejected, Gaps: true}
		case -32602: // its parameters are, as an unknown id may be
			return means(Rejected)
		case -32603:
			return means(Faulted)
		}
		return means(Failed) // the application's own code, which promises nothing
	})
}

// inEachResult reads a body that is one result or a batch. An error may come
// last, so a body that is not whole proves nothing.
func inEachResult(a Answer, read func(object) Reading) Reading {
	start, whole := a.Start()
	if start = trimStart(start); len(start) == 0 || start[0] != '[' {
		result, all := objectIn(start, whole)
		if !all {
			return means(Cut)
		}
		return read(result)
	}
	var batch []object
	if json.Unmarshal(start, &batch) != nil {
		return means(Cut)
	}
	var all Reading
	for _, result := range batch {
		if one := read(result); one.Meaning != AsStatus {
			all = Reading{Meaning: Partial, Gaps: all.Gaps || one.Gaps || one.Meaning == Faulted}
		}
	}
	return all
}
