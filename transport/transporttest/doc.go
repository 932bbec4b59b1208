// Package transporttest shows what a client does when a write goes wrong, and
// whether a server makes it safe to try again.
//
// A [Server] is a downstream that misbehaves as a [Plan] says, and keeps a
// ledger of what arrived and what it applied. Assert on the ledger: the client's
// own view is the thing under test. An [Injector] plays the same plans in front
// of a test server of your own. An [Audit] tests such a server's handling of
// keys, and says whether policy.Keyed is true of it.
//
// Nothing here depends on package transport, so it serves any HTTP client.
// Faults below HTTP, such as a connection cut at a given byte, are left to a
// TCP proxy.
package transporttest
