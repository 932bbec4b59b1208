// Package idempotencykey makes, derives, reads and checks idempotency keys.
//
// A key names one operation, so that a downstream can tell a repeat from a new
// request. [New] makes a key that lives as long as the process remembers it.
// [Derive] computes one from ids that are already stored, so that a restarted
// process arrives at the same key.
//
// Attaching keys to requests is the job of package transport, and honouring
// them is the job of package inbox.
package idempotencykey
