package sendproof

import "net"

// A closed socket goes on sending what its peer has not acknowledged, for minutes and
// even after its process has died. A write could then land long after a lookup has
// found nothing.

// DropUnsentOnClose has a close of the attempt's connection discard such bytes. It is for
// [Target.Connected]. The connection closes as usual again once it is answered, since a
// server may answer before it has read the whole request. forGood prevents that, for
// HTTP/2, whose connection is shared, and for a body that follows a 100 Continue.
func (w *Witness) DropUnsentOnClose(forGood bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	setLinger(w.conn, 0)
	w.restoresLinger = !forGood
}

// restoreLinger must run before the connection can serve another request. The lock must be held.
func (w *Witness) restoreLinger() {
	if w.restoresLinger {
		setLinger(w.conn, -1)
		w.restoresLinger = false
	}
}

func setLinger(conn net.Conn, seconds int) {
	switch c := conn.(type) {
	case interface{ SetLinger(seconds int) error }:
		_ = c.SetLinger(seconds) // it fails only if the connection is closed
	case interface{ NetConn() net.Conn }:
		setLinger(c.NetConn(), seconds)
	}
}
