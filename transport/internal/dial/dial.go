// Package dial connects to whichever of a host's addresses answers first.
//
// net.Dialer tries the addresses of one family in turn, and gives each a share
// of its timeout. So a dead first address of two costs 15 s on every connection.
package dial

import (
	"context"
	"net"
	"net/netip"
	"time"
)

const (
	// stagger is how long a try runs before the next begins (RFC 8305, section 5).
	stagger = 250 * time.Millisecond
	// maxTries bounds the sockets of one dial.
	maxTries = 8
)

// Racer dials as Dial does. If that is slow, it tries the host's other addresses
// beside it.
type Racer struct {
	Dial   func(ctx context.Context, network, address string) (net.Conn, error)
	Lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// DialContext returns the first connection that is made. Its error is that of
// the ordinary dial, which tries every address too.
func (r Racer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if _, notIP := netip.ParseAddr(host); err != nil || notIP == nil {
		return r.Dial(ctx, network, address)
	}
	ordinary, stop := context.WithCancel(ctx)
	defer stop()

	// The other tries have no values, so the caller's trace hears of one dial.
	others, stopOthers := context.WithCancel(context.Background())
	defer stopOthers()
	won := make(chan net.Conn, 1)
	timer := time.AfterFunc(stagger, func() {
		if conn := r.race(others, network, host, port); conn != nil {
			won <- conn
			stop()
		}
		close(won)
	})

	conn, err := r.Dial(ordinary, network, address)
	if timer.Stop() {
		return conn, err
	}
	stopOthers()
	switch other := <-won; {
	case other == nil:
	case err != nil:
		return other, nil
	default:
		_ = other.Close()
	}
	return conn, err
}

// race tries all but the first address until one connects, all fail or ctx ends.
func (r Racer) race(ctx context.Context, network, host, port string) net.Conn {
	addresses, err := r.Lookup(ctx, "ip", host)
	if err != nil || len(addresses) < 2 {
		return nil
	}
	// A resolver may rotate its answer, so the first address is tried too, last.
	addresses = append(addresses[1:min(len(addresses), maxTries):min(len(addresses), maxTries)], addresses[0])

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	results := make(chan net.Conn)
	for i, address := range addresses {
		go func() {
			var conn net.Conn
			select {
			case <-time.After(time.Duration(i) * stagger):
				conn, _ = r.Dial(ctx, network, net.JoinHostPort(address.Unmap().String(), port))
			case <-ctx.Done():
			}
			results <- conn
		}()
	}
	var winner net.Conn
	for range addresses {
		switch conn := <-results; {
		case conn == nil:
		case winner == nil:
			winner = conn
			stop()
		default:
			_ = conn.Close()
		}
	}
	return winner
}
