// Package circuit keeps a circuit breaker for each host, on gobreaker.
//
// A breaker opens when its host has been failing for a while, refuses work at
// once while it is open, and then lets one probe through at a time until one
// succeeds. One host's failures never touch another's breaker.
//
// Memory is bounded. A breaker with nothing to remember is dropped freely, and
// [Settings.MaxHosts] bounds the rest. A forced breaker is never forgotten.
//
// The caller says what counts as a failure. Package transport does so for HTTP.
package circuit
