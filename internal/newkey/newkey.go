// Package newkey makes the keys that package idempotencykey documents.
package newkey

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"

	"github.com/google/uuid"
)

// derivePrefix keeps derived keys apart from other hashes of the same ids.
// Users store these keys, so it can never change.
const derivePrefix = "saferetry/idempotencykey/v1"

// Random returns a random key: a version 4 UUID.
func Random() string {
	var id uuid.UUID // uuid.New would move it to the heap
	_, _ = rand.Read(id[:])
	return format(id, 4)
}

// DerivedVersion is the UUID version of a derived key.
const DerivedVersion = 8

// Derive returns the key for the given parts: a version 8 UUID.
func Derive(parts ...string) string {
	input := append(make([]byte, 0, 128), derivePrefix...)
	for _, part := range parts {
		input = binary.BigEndian.AppendUint64(input, uint64(len(part)))
		input = append(input, part...)
	}
	sum := sha256.Sum256(input)
	return format(uuid.UUID(sum[:16]), DerivedVersion)
}

func format(id uuid.UUID, version byte) string {
	id[6] = id[6]&0x0f | version<<4
	id[8] = id[8]&0x3f | 0x80 // RFC 9562 variant
	return id.String()
}
