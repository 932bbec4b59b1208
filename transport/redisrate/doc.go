// Package redisrate shares one rate limit among many processes, through Redis.
// Give a [Limiter] to transport.WithLimiter, and every attempt of every process
// that uses the same key draws on the same quota.
//
// Redis is never the reason that a call fails. If it is slow, down or answers
// with an error, each process logs a warning and keeps to its own share of the
// limit, then returns to the shared one within three seconds of Redis's return.
//
// The fleet keeps to the limit during such a time only if the shares add up to
// no more than it, and all processes reach Redis or none does. Connecting,
// authenticating and closing are left to the client that you pass in.
package redisrate
