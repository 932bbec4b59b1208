// Package transporttest shows what a client does when a write goes wrong.
//
// A [Server] is a downstream that misbehaves as a [Plan] says, and keeps a
// ledger of what arrived and what it applied. Assert on the ledger: the client's
// own view is the thing under test.
//
// Nothing here depends on package transport, so it serves any HTTP client.
package transporttest
