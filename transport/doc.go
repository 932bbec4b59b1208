// Package transport is a [net/http.RoundTripper] that makes a POST safe to
// retry, and says what became of it.
//
//	client := &http.Client{Transport: transport.MustNew(policy.Keyed())}
//
// [New] builds a chain of total timeout, idempotency key, classified retry,
// hedge, circuit breaker, bulkhead, rate limit and attempt timeout. [ReportOf]
// gives the outcome of a call.
//
// Provided that the policy tells the truth about the downstream, two things
// hold: nothing that the chain does makes a downstream apply a write twice, and
// an outcome in doubt is reported as Unknown. They hold too for each layer used
// alone, or composed with [Chain] in another order.
//
// The chain cannot undo anything; that is the job of package saga. Nor can it
// stop a client below it from retrying.
package transport
