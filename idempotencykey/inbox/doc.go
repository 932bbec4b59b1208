// Package inbox makes a request or a message that arrives twice take effect once.
//
// An [Inbox] is HTTP middleware that follows the IETF Idempotency-Key draft: the
// first request with a key runs, and a repeat gets its answer. A [Consumer] does
// the same for messages from a queue. Both keep their records in a [Store], and
// the store decides how much they can promise.
//
// With package sqlstore or pgxstore, the handler's writes and the record of the key
// commit in one transaction. Whenever the process dies, a sender that retries gets
// exactly one effect.
//
// Without a shared transaction (the memory store, Redis, or an effect outside the
// database), the work runs at most once. Work that was cut off is answered as
// unknown until its record expires or a person settles it: see [WithKeepUnknown].
//
// Either promise lasts as long as the record is retained. Authentication is left
// to middleware in front of the inbox, and retrying to the sender.
package inbox
