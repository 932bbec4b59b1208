// Package wire checks both invariants where they are hardest to keep: against
// real sockets, raw HTTP/2 frames, TLS, proxies, and bases and layers that are
// not ours. Every server is on loopback and keeps a count of what reached it.
package wire
