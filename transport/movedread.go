package transport

import (
	"net/http"
	"strings"
)

// A layer that changes hosts, as a failover does, moves a lookup's reads and a job's
// polls too. Another key store knows nothing of the write, or has a job of its own
// with the same id, so its answer must not be believed.

// checkMoved follows a read that has left for the base, and got resp.
func (x *exchange) checkMoved(resp *http.Response) {
	if asker := x.call.context; asker.IsLookup() && resp.StatusCode/100 != 3 && x.missesWrite() {
		asker.Misdirect()
	}
}

// missesWrite reports whether a read that was addressed to the write's host has gone
// to another key store than the write did.
func (x *exchange) missesWrite() bool {
	asker := x.call.context
	store, addressed := asker.AsksAt(), x.addressedHost()
	asksWritesHost, wanted := addressed == store || addressed == asker.AsksOf(), addressed
	if about := x.subject(); about != nil {
		wanted = hostHeader(about.sender.req)
		asksWritesHost = addressed == wanted || addressed == about.sender.addressedHost()
	}
	switch {
	case store == "" || !asksWritesHost || x.storeName() == store:
		return false
	case x.keyStore != nil: // it was steered to the right endpoint, so only a later layer counts
		_, writeMovedTo, _ := strings.Cut(store, readdressed)
		_, readMovedTo, _ := strings.Cut(*x.keyStore, readdressed)
		return readMovedTo != writeMovedTo
	}
	return hostHeader(x.req) != wanted
}

// addressedHost returns the host that the caller gave to the outermost chain.
func (x *exchange) addressedHost() (host string) {
	for chain := range x.stack {
		host = hostHeader(chain.call.exchange.req)
	}
	return host
}
