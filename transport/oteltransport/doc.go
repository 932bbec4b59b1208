// Package oteltransport builds the chain of package transport with OpenTelemetry
// traces and metrics.
//
//	rt, err := oteltransport.New(policy.Keyed(), oteltransport.Config{})
//
// Each attempt gets a client span and a sample of http.client.request.duration,
// as the semantic conventions for HTTP clients say. Calls by outcome, retries,
// hedges, local refusals and breakers are counted under names that begin with
// "saferetry.".
//
// No password, query value, header or body is recorded, apart from the
// idempotency key. A span holds the URL's path; a metric never does, and each of
// its attributes has a bounded number of values.
//
// The package uses only OpenTelemetry's API. The SDK, its exporters and sampling
// are the program's to set up.
package oteltransport
