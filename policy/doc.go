// Package policy says how a downstream is called, and what became of a call.
//
// A [Policy] is plain, comparable data whose zero fields mean their defaults.
// Start from [Keyed], [Unkeyed] or a vendor's preset such as [Stripe].
//
// A [Report] answers the question that a failed call leaves: did it happen? Its
// [Outcome] is [Unknown] whenever there is any doubt, so [Transient] and
// [Permanent] are promises that nothing was applied.
//
// An [Operation] is one write with one key, however often an SDK, a loop or a
// restarted process tries it. Start one with [Begin], or with [Resume] or
// [Restore] if it may have been sent before. [Do] runs any function as one.
//
// Sending requests is the job of package transport, and undoing several steps
// is the job of package saga.
package policy
