// Package outbox commits a request together with the data that calls for it, and
// sends it afterwards, so that a crash neither loses it nor applies it twice.
//
// [Outbox.Enqueue] stores a request in your transaction. [Outbox.Relay] sends it
// through your client, whose policy decides when a repeat is safe. Each message ends
// [Delivered], [Rejected], [GivenUp] or [InDoubt], and [Config.OnResult] hears that
// in the transaction that records it.
//
// The queue is River's (https://riverqueue.com), on SQLite for one machine or on
// PostgreSQL for many. The package is a module of its own, so that a program without
// it does not depend on River.
package outbox
