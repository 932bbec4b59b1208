package outbox_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/test/testdb"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestKeyIsNotRepeatedPastItsRetention(t *testing.T) {
	d := sqlite(t)
	server := transporttest.NewServer(t, transporttest.ApplyThenDrop)
	p := policy.Keyed()
	p.Key.Retention, p.Timeout.Attempt = time.Second, 500*time.Millisecond
	s := openShop(t, d, config{Client: client(t, p), Backoff: policy.Fixed(600 * time.Millisecond)})
	s.start()
	record := s.ends(s.add(message(server.URL, "charge")), outbox.InDoubt)
	if len(server.Arrivals()) != 1 || !strings.Contains(record.Reason, "Key.Retention") {
		t.Errorf("the ledger is %v, and the reason %q", server.Arrivals(), record.Reason)
	}
}

func TestTryThatRunsOutOfTimeNamesTheSetting(t *testing.T) {
	d := sqlite(t)
	server := unkeyedServer(t, transporttest.ApplyThenHang)
	s := openShop(t, d, config{Client: client(t, policy.Unkeyed()), Timeout: time.Second})
	s.start()
	if record := s.ends(s.add(message(server.URL, "charge")), outbox.InDoubt); !strings.Contains(record.Reason, "Config.Timeout") {
		t.Errorf("the reason is %q", record.Reason)
	}
}

func TestKeysAgeCountsFromTheFirstTryThatSentIt(t *testing.T) {
	d := sqlite(t)
	server := transporttest.NewServer(t, transporttest.Refuse(http.StatusTooManyRequests), transporttest.ApplyThenDrop)
	p := policy.Keyed()
	p.Key.Retention, p.Timeout.Attempt = 4*time.Second, 2*time.Second
	s := openShop(t, d, config{Client: client(t, p), Backoff: policy.Fixed(1100 * time.Millisecond)})
	s.start()
	record := s.ends(s.add(message(server.URL, "charge")), outbox.InDoubt)
	if len(server.Arrivals()) != 2 || !strings.Contains(record.Reason, "Key.Retention") {
		t.Errorf("the ledger is %v, and the reason %q", server.Arrivals(), record.Reason)
	}
}

// ledgerLookup asks the server's ledger, and counts the questions.
func ledgerLookup(server *transporttest.Server, asked *atomic.Int32, failFirst int32) transport.Option {
	return transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
		if asked.Add(1) <= failFirst {
			return policy.Undecided, nil, io.ErrUnexpectedEOF
		}
		for _, a := range server.Arrivals() {
			if a.Applied && a.Key == policy.KeyOf(ctx) {
				return policy.Applied, nil, nil
			}
		}
		return policy.NotFound, nil, nil
	})
}

func TestALaterTryAsksTheLookupThroughACallLayer(t *testing.T) {
	d, server := sqlite(t), unkeyedServer(t, transporttest.ApplyThenHang)
	passing := transport.WithCallLayers(func(next http.RoundTripper) http.RoundTripper { return roundTripperFunc(next.RoundTrip) })
	s := openShop(t, d, config{Timeout: time.Second, Client: client(t, policy.Unkeyed(), passing, ledgerLookup(server, new(atomic.Int32), 0))})
	s.start()
	s.ends(s.add(message(server.URL, "charge")), outbox.Delivered)
	wantApplied(t, server, "charge")
}

func TestLookupSettlesDoubt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fault     transporttest.Fault
		settle    time.Duration
		failFirst int32
		want      outbox.State
		arrivals  int
	}{
		"applied":                          {transporttest.ApplyThenDrop, 0, 0, outbox.Delivered, 1},
		"applied, and the lookup is down":  {transporttest.ApplyThenDrop, 0, 3, outbox.Delivered, 1},
		"applied, and the try's time up":   {transporttest.ApplyThenHang, 0, 0, outbox.Delivered, 1},
		"lost, with Settle beyond one try": {transporttest.Drop, 2 * time.Second, 0, outbox.Delivered, 2},
		"applied only after the try":       {transporttest.Slow(1500 * time.Millisecond), time.Minute, 0, outbox.Delivered, 1},
		"lost, and Settle is not known":    {transporttest.Drop, 0, 0, outbox.InDoubt, 1},
	} {
		t.Run(name, func(t *testing.T) {
			d := sqlite(t)
			server, asked := unkeyedServer(t, c.fault), new(atomic.Int32)
			p := policy.Policy{Timeout: policy.Timeouts{Settle: c.settle}}
			s := openShop(t, d, config{
				Client: client(t, p, ledgerLookup(server, asked, c.failFirst)), Timeout: time.Second, Backoff: policy.Fixed(100 * time.Millisecond),
			})
			s.start()
			s.ends(s.add(message(server.URL, "charge")), c.want)
			if len(server.Arrivals()) != c.arrivals || (server.Applied() == 1) != (c.want == outbox.Delivered) || asked.Load() <= c.failFirst {
				t.Errorf("after %d questions the ledger is %v, want %d arrivals", asked.Load(), server.Arrivals(), c.arrivals)
			}
		})
	}
}

func TestGivingUpInDoubtClosesTheKey(t *testing.T) {
	t.Parallel()
	for want, reaches := range map[outbox.State]bool{outbox.GivenUp: false, outbox.Delivered: true} {
		t.Run(string(want), func(t *testing.T) {
			d := sqlite(t)
			in, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "shop" })
			must(t, err)
			var effects atomic.Int32
			handler := in.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { effects.Add(1) }))
			// A proxy in front loses each request, or each answer, except those of a close.
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Idempotent-Close") != "" {
					handler.ServeHTTP(w, r)
					return
				}
				if reaches {
					handler.ServeHTTP(httptest.NewRecorder(), r)
				}
				w.WriteHeader(http.StatusBadGateway)
			}))
			defer server.Close()
			s := openShop(t, d, config{Client: client(t, policy.Inbox()), GiveUpAfter: 100 * time.Millisecond})
			s.start()
			record := s.ends(s.add(message(server.URL, "charge")), want)

			late := post(t.Context(), server.URL, "charge")
			late.Header.Set("Idempotency-Key", record.Key)
			handler.ServeHTTP(httptest.NewRecorder(), late)
			if got := effects.Load(); got > 1 || (got == 1) != reaches {
				t.Errorf("after a late copy, the message has had %d effects", got)
			}
		})
	}
}

// gate is a layer that holds each POST until it is opened.
type gate struct {
	reached chan struct{}
	open    func()
	opened  context.Context
}

func newGate(t *testing.T) *gate {
	g := &gate{reached: make(chan struct{}, 100)}
	g.opened, g.open = context.WithCancel(t.Context())
	return g
}

func (g *gate) layer(next http.RoundTripper) http.RoundTripper {
	return roundTripperFunc(func(req *http.Request) (*http.Response, error) {
		if req.Method == http.MethodPost {
			g.reached <- struct{}{}
			<-g.opened.Done()
		}
		return next.RoundTrip(req)
	})
}

// rescue does what River may do to a job whose worker is only paused.
func (s *shop) rescue() { s.exec("UPDATE river_job SET state = 'available' WHERE state = 'running'") }

func TestRelayThatWasPausedBeforeItsClaimSendsNothing(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		server, g := unkeyedServer(t), newGate(t)
		paused := openShop(t, d, config{Client: &http.Client{Transport: g.layer(client(t, policy.Unkeyed()).Transport)}, Workers: 1})
		id := paused.add(message(server.URL, "charge"))
		stop := paused.start()
		<-g.reached

		other := openShop(t, d, config{Client: client(t, policy.Unkeyed())})
		other.rescue()
		other.start()
		other.ends(id, outbox.Delivered) // and not in doubt, as no send had begun
		g.open()
		stop()
		other.ends(id, outbox.Delivered)
		wantApplied(t, server, "charge")
	})
}

func TestClaimIsLeftAloneUntilItsDeadlineAndSettleCountsFromThere(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		const timeout, settle = time.Second, time.Second
		server, g := unkeyedServer(t), newGate(t)
		deadline := make(chan time.Time, 1)
		base := roundTripperFunc(func(req *http.Request) (*http.Response, error) {
			at, _ := req.Context().Deadline()
			deadline <- at
			return g.layer(server.Base()).RoundTrip(req)
		})
		paused := openShop(t, d, config{Client: client(t, policy.Unkeyed(), transport.WithBase(base)), Workers: 1, Timeout: timeout})
		id := paused.add(message(server.URL, "charge"))
		stop := paused.start()
		earliest := (<-deadline).Add(settle)

		checked := roundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if early := time.Until(earliest); early > 0 {
				t.Errorf("the message was sent again %v too early", early)
			}
			return server.Base().RoundTrip(req)
		})
		p := policy.Policy{Timeout: policy.Timeouts{Settle: settle}}
		other := openShop(t, d, config{Client: client(t, p, transport.WithBase(checked), ledgerLookup(server, new(atomic.Int32), 0))})
		other.rescue()
		other.start()
		other.ends(id, outbox.Delivered)
		g.open()
		stop()
		other.ends(id, outbox.Delivered)
		wantApplied(t, server, "charge")
	})
}

func TestNothingIsSentWhileTheTicketCannotBeStored(t *testing.T) {
	d := sqlite(t)
	server := unkeyedServer(t)
	s := openShop(t, d, config{Client: client(t, policy.Unkeyed())})
	s.exec("CREATE TRIGGER full BEFORE UPDATE ON saferetry_outbox WHEN new.send_by > 0 BEGIN SELECT raise(ABORT, 'disk full'); END")
	id := s.add(message(server.URL, "charge"))
	s.start()
	s.tried(id, 2)
	if reason := s.get(id).Reason; len(server.Arrivals()) != 0 || !strings.Contains(reason, "disk full") {
		t.Errorf("the ledger is %v, and the reason %q", server.Arrivals(), reason)
	}
	s.exec("DROP TRIGGER full")
	s.ends(id, outbox.Delivered)
	wantApplied(t, server, "charge")
}

func TestShutdownLetsATryFinish(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		server := unkeyedServer(t, transporttest.Slow(500*time.Millisecond))
		s := openShop(t, d, config{Client: client(t, policy.Unkeyed())})
		first, second := s.add(ordered(server.URL, "line", "1")), s.add(ordered(server.URL, "line", "2"))
		stop := s.start()
		eventually(t, "the first arrives", func() bool { return len(server.Arrivals()) > 0 })
		stop()
		if state := s.get(first).State; state != outbox.Delivered || s.count("river_job WHERE state = 'running'") != 0 {
			t.Errorf("after the shutdown the message is %s, and %d jobs run", state, s.count("river_job WHERE state = 'running'"))
		}
		s.start()
		s.ends(second, outbox.Delivered)
		wantApplied(t, server, "1", "2")
	})
}
