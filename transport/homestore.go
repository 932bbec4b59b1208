package transport

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"net/http"
	"slices"

	"github.com/saferetry/saferetry/policy"
)

// A key that the chain did not make may have been sent before, by a process of which
// nothing is known. Only the key store that got it then would know it again. So
// every process puts the key stores in the same order for a key, by rendezvous
// hashing, and the write goes to the first that can take it.

// callersKey returns the key of a write, unless the chain made it.
func (x *exchange) callersKey() string {
	op := x.call.op
	if key, _ := x.honouredKey(); key != "" && (!op.MadeKey() || key != op.Key()) { // send reports a bad key
		return key
	}
	return ""
}

// candidate is a key store that a key may go to.
type candidate struct {
	name    string
	standby int // 0 if it has a preferred endpoint, or else 1
	unable  int // the fewest times that one of its endpoints could not take the write; -1 if none is left
	score   [sha256.Size]byte
}

func (c *candidate) compare(other *candidate) int {
	return cmp.Or(c.unable-other.unable, c.standby-other.standby, bytes.Compare(other.score[:], c.score[:]))
}

// homeOf returns the key store for a write with the caller's key, which is not at
// risk. unable and refused list the endpoints that have turned it away. The
// endpoints' health is no part of this, because it differs by process.
func (t *tour) homeOf(key string, unable, refused []*member) string {
	stores := map[string]candidate{}
	for _, m := range t.set.group.Members {
		name := m.Value.storeFor(t.called)
		c, known := stores[name]
		if !known {
			// Releases that run side by side must agree on this hash, so it must not change.
			text := append(append(append(make([]byte, 0, 128), name...), '\n'), key...)
			c = candidate{name: name, standby: 1, unable: -1, score: sha256.Sum256(text)}
		}
		if !m.Standby {
			c.standby = 0
		}
		if n := timesIn(unable, m); (n == 0 || !slices.Contains(refused, m)) && (c.unable < 0 || n < c.unable) {
			c.unable = n
		}
		stores[name] = c
	}
	var home candidate // it has no name if every endpoint has refused the attempt
	for _, c := range stores {
		if c.unable >= 0 && (home.name == "" || c.compare(&home) < 0) {
			home = c
		}
	}
	return home.name
}

func timesIn(list []*member, m *member) (n int) {
	for _, other := range list {
		if other == m {
			n++
		}
	}
	return n
}

// showsUnable reports whether r proves that its endpoint cannot take the write. One
// that is only busy, as a 429 or the adaptive limit says, will take it soon.
func (r *result) showsUnable() bool {
	switch {
	case r == nil, r.Outcome != policy.Transient && r.Outcome != policy.Permanent:
		return false
	case r.local:
		return r.Stop == policy.ReasonBreaker || r.hostIsSilent()
	}
	return r.resp == nil || r.status() == http.StatusMisdirectedRequest || r.status() >= 500 && !r.Throttled
}
