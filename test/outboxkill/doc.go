// Package outboxkill kills and freezes an outbox's relays and their receiver, which
// are real processes, and checks the receiver's ledger.
package outboxkill
