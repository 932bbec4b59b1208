package idempotencykey

import "github.com/saferetry/saferetry/internal/newkey"

// New returns a random key: a version 4 UUID.
func New() string { return newkey.Random() }

// Derive returns the key for the given parts, such as an order's id and the
// name of a step. The same parts give the same key in every release, and
// ("ab", "c") differs from ("a", "bc"). A derived key may have been sent before,
// so give it to policy.Resume, and not to policy.Begin.
//
// The key is a version 8 UUID, a shape that vendors accept. It holds the first
// 16 bytes of the SHA-256 of "saferetry/idempotencykey/v1" followed by each
// part's length in bytes (64 bits, big-endian) and its bytes. Whoever knows the
// parts can compute it, so it is no secret.
func Derive(parts ...string) string { return newkey.Derive(parts...) }
