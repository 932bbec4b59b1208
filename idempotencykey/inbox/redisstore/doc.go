// Package redisstore keeps an inbox's records in Redis, so that work runs at most once
// across a fleet. It shares no transaction with the work: work that is cut off is
// answered as unknown.
//
// The promise lasts only while Redis keeps the records. A key whose record is lost
// counts as new, and its repeat runs again. Redis loses records when
//
//   - it evicts them. [New] refuses a Redis whose maxmemory-policy is not noeviction.
//   - it restarts, unless it has "appendonly yes" and "appendfsync always".
//   - it fails over, because a replica may not have the latest writes.
//   - someone flushes it.
//
// The store notices each of these, and will not tell a client that a key from before
// never ran. Where a second run would cost money, use an SQL store.
package redisstore
