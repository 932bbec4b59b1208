package dial_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/transport/internal/dial"
)

var errTimedOut = errors.New("timed out")

type conn struct {
	net.Conn
	address string
	open    *atomic.Int32
}

func (c conn) Close() error {
	c.open.Add(-1)
	return nil
}

func TestTheFirstAddressThatAnswersWins(t *testing.T) {
	const name, second, third = "api.test:443", "192.0.2.2:443", "192.0.2.3:443"
	for title, c := range map[string]struct {
		takes  map[string]time.Duration // any other address is dead
		winner string
		took   time.Duration
	}{
		"a healthy host is dialled once": {map[string]time.Duration{name: time.Millisecond, second: 0}, name, time.Millisecond},
		"the first address is dead":      {map[string]time.Duration{name: 15 * time.Second, second: 0}, second, 250 * time.Millisecond},
		"two are dead":                   {map[string]time.Duration{name: 20 * time.Second, third: 0}, third, 500 * time.Millisecond},
		"all are far away":               {map[string]time.Duration{name: time.Second, second: time.Second}, name, time.Second},
		"two connect at once":            {map[string]time.Duration{name: time.Second, second: 750 * time.Millisecond}, "", time.Second},
		"all are dead":                   {nil, "", 30 * time.Second},
	} {
		t.Run(title, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var open atomic.Int32
				racer := dial.Racer{
					Dial: func(ctx context.Context, _, address string) (net.Conn, error) {
						takes, alive := c.takes[address]
						if !alive {
							takes = 30 * time.Second
						}
						select {
						case <-time.After(takes):
						case <-ctx.Done():
							return nil, ctx.Err()
						}
						if !alive {
							return nil, errTimedOut
						}
						open.Add(1)
						return conn{address: address, open: &open}, nil
					},
					Lookup: func(context.Context, string, string) ([]netip.Addr, error) {
						return []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("192.0.2.3")}, nil
					},
				}
				began := time.Now()
				got, err := racer.DialContext(t.Context(), "tcp", name)
				if took := time.Since(began); took != c.took {
					t.Errorf("took %v, want %v", took, c.took)
				}
				if c.takes == nil {
					if !errors.Is(err, errTimedOut) {
						t.Errorf("got %v, want the ordinary dial's error", err)
					}
				} else if err != nil || open.Load() != 1 || c.winner != "" && got.(conn).address != c.winner {
					t.Errorf("got %v, %v, with %d open", got, err, open.Load())
				}
			})
		})
	}
}
