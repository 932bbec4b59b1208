//go:build unix

package nginx_test

import (
	"context"
	"net/http"
	"slices"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// beforeRetry runs act once, ahead of the first retry.
func beforeRetry(act func()) transport.Option {
	return transport.WithObserver(func(_ context.Context, e transport.Event) {
		if e.Kind == transport.EventRetry && e.Attempt == 1 {
			act()
		}
	})
}

func TestOriginIsKilledAfterItCommits(t *testing.T) {
	for _, c := range []struct {
		name             string
		policy           policy.Policy
		then             func(*testing.T, origin, *proxy)
		outcome          policy.Outcome
		attempts, status int
	}{
		{"Unkeyed", policy.Unkeyed(), nil, policy.Unknown, 1, 502},
		{"Keyed, and it stays dead", policy.Keyed(), nil, policy.Unknown, 4, 502},
		{"Keyed, and it restarts", policy.Keyed(), func(t *testing.T, o origin, _ *proxy) { o.start(t) }, policy.Succeeded, 2, 201},
		// A refused dial is proof about that attempt only.
		{"Keyed, and nginx dies too", policy.Keyed(), func(_ *testing.T, _ origin, px *proxy) { px.kill() }, policy.Unknown, 4, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, http2 bool) {
				o := newOrigin(t)
				px := startProxy(t, http2, o.address(), "")
				o.start(t)
				client := px.client(t, c.policy, beforeRetry(func() {
					if c.then != nil {
						c.then(t, o, px)
					}
				}))
				px.warm(t, client)

				rep := px.post(client, "/charges", "order 9")

				if rep.Outcome != c.outcome || rep.Attempts != c.attempts || c.status != 0 && rep.Status != c.status {
					t.Errorf("got %+v, want %v after %d attempts", rep, c.outcome, c.attempts)
				}
				if got := o.commits(); !slices.Equal(got, []string{rep.Key}) {
					t.Errorf("committed %q, want %q once", got, rep.Key)
				}
			})
		})
	}
}

// This 502 is the same as the one after a commit, so the outcome must be too.
func TestOriginThatNeverRanLeavesAWriteUnknown(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		px := startProxy(t, http2, newOrigin(t).address(), "")
		client := px.client(t, policy.Unkeyed())
		if rep := px.post(client, "/charges", "order 9"); rep.Outcome != policy.Unknown || rep.Attempts != 1 || rep.Status != http.StatusBadGateway {
			t.Errorf("write: %+v, want Unknown after one 502", rep)
		}
		if rep := finish(client.Get(px.url)); rep.Outcome != policy.Transient || rep.Attempts != 4 {
			t.Errorf("read: %+v, want Transient after 4 attempts", rep)
		}
	})
}
