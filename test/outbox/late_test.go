package outbox_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/test/testdb"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestMessageInDoubtIsOnlyLookedUpAfterGiveUpAfter(t *testing.T) {
	t.Parallel()
	for want, hasLookup := range map[outbox.State]bool{outbox.InDoubt: false, outbox.Delivered: true} {
		t.Run(string(want), func(t *testing.T) {
			d, server := sqlite(t), transporttest.NewServer(t, transporttest.ApplyThenDrop)
			before := openShop(t, d, config{Client: client(t, policy.Keyed()), Backoff: policy.Fixed(time.Hour)})
			id, stop := before.add(message(server.URL, "charge")), before.start()
			before.tried(id, 1)
			stop()
			before.exec("UPDATE saferetry_outbox SET tried_at = tried_at - 48*3600*1000, due_at = 0")
			before.exec("UPDATE river_job SET state = 'available', scheduled_at = created_at")

			var options []transport.Option
			if hasLookup {
				options = append(options, ledgerLookup(server, new(atomic.Int32), 0))
			}
			after := openShop(t, d, config{Client: client(t, policy.Keyed(), options...)})
			after.start()
			if record := after.ends(id, want); len(server.Arrivals()) != 1 || !hasLookup && !strings.Contains(record.Reason, "GiveUpAfter") {
				t.Errorf("the ledger is %v, and the reason %q", server.Arrivals(), record.Reason)
			}
		})
	}
}

func TestLineWaitsUntilARepeatedPutHasSettled(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		const settle = time.Second
		server := unkeyedServer(t, transporttest.Drop)
		var repeated, deleted atomic.Pointer[time.Time]
		timed := roundTripperFunc(func(req *http.Request) (*http.Response, error) {
			map[string]*atomic.Pointer[time.Time]{http.MethodPut: &repeated, http.MethodDelete: &deleted}[req.Method].CompareAndSwap(nil, new(time.Now()))
			return server.Base().RoundTrip(req)
		})
		s := openShop(t, d, config{Client: client(t, policy.Policy{Timeout: policy.Timeouts{Settle: settle}}, transport.WithBase(timed))})
		grant, revoke := ordered(server.URL, "bob", "grant"), ordered(server.URL, "bob", "revoke")
		grant.Request.Method, revoke.Request.Method = http.MethodPut, http.MethodDelete
		s.start()
		s.ends(s.add(grant), outbox.Delivered)
		s.ends(s.add(revoke), outbox.Delivered)
		if gap := deleted.Load().Sub(*repeated.Load()); gap < settle {
			t.Errorf("the DELETE left %v after the PUT that got no answer, want %v", gap, settle)
		}
	})
}

func TestLineWaitsForAPutThatAWrapperRepeated(t *testing.T) {
	t.Parallel()
	underOneKey := func(req *http.Request, chain, _ http.RoundTripper) (*http.Response, error) {
		ctx, _ := policy.Begin(req.Context(), "bob")
		return chain.RoundTrip(req.WithContext(ctx))
	}
	throughTheChain := func(req *http.Request, chain, _ http.RoundTripper) (*http.Response, error) {
		return chain.RoundTrip(req)
	}
	direct := func(req *http.Request, chain, plain http.RoundTripper) (*http.Response, error) {
		if resp, err := plain.RoundTrip(req); err == nil {
			return resp, nil
		}
		return chain.RoundTrip(req) // as the probe does
	}
	for name, sends := range map[string][2]wrapper{
		"under a keyed Begin each":                {underOneKey, underOneKey},
		"under a Begin each":                      {underItsOwnOperation, underItsOwnOperation},
		"past the chain":                          {throughTheChain, pastTheChain},
		"through the chain, after a send past it": {direct, throughTheChain},
	} {
		t.Run(name, func(t *testing.T) {
			d := sqlite(t)
			var asked atomic.Bool
			ledger := make(chan string, 10)
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				method := r.Method
				if asked.Swap(true) {
					ledger <- method
					return
				}
				time.AfterFunc(time.Second, func() { ledger <- method })
				w.WriteHeader(http.StatusGatewayTimeout)
			}))
			defer server.Close()
			chain := client(t, policy.Policy{Timeout: policy.Timeouts{Settle: 2 * time.Second}}).Transport
			repeating := roundTripperFunc(func(req *http.Request) (*http.Response, error) {
				resp, err := sends[0](req, chain, server.Client().Transport)
				if err != nil || resp.StatusCode != http.StatusGatewayTimeout {
					return resp, err
				}
				resp.Body.Close()
				again := req.Clone(req.Context())
				again.Body, _ = req.GetBody()
				return sends[1](again, chain, server.Client().Transport)
			})
			s := openShop(t, d, config{Client: &http.Client{Transport: repeating}})
			grant, revoke := ordered(server.URL, "bob", "grant"), ordered(server.URL, "bob", "revoke")
			grant.Request.Method, revoke.Request.Method = http.MethodPut, http.MethodDelete
			s.start()
			s.ends(s.add(grant), outbox.Delivered)
			s.ends(s.add(revoke), outbox.Delivered)
			if got := <-ledger + " " + <-ledger + " " + <-ledger; got != "PUT PUT DELETE" {
				t.Errorf("the ledger is %s", got)
			}
		})
	}
}

func TestLineDoesNotWaitAfterAKeyedRepeatOrARefusal(t *testing.T) {
	d, server := sqlite(t), transporttest.NewServer(t, transporttest.ApplyThenDrop, transporttest.Succeed, transporttest.Refuse(429))
	s := openShop(t, d, config{Client: client(t, policy.Policy{Keyed: true, Timeout: policy.Timeouts{Settle: time.Hour}})})
	put := ordered(server.URL, "line", "2")
	put.Request.Method = http.MethodPut
	s.add(ordered(server.URL, "line", "1"))
	s.add(put)
	s.start()
	s.ends(s.add(ordered(server.URL, "line", "3")), outbox.Delivered)
	wantApplied(t, server, "1", "2", "3")
}

func TestPersonsNotFoundCountsOnlyAfterSettle(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		server := unkeyedServer(t, transporttest.Drop)
		s := openShop(t, d, config{Client: client(t, policy.Policy{Timeout: policy.Timeouts{Settle: time.Hour}})})
		s.start()
		seen, tool := s.ends(s.add(message(server.URL, "charge")), outbox.InDoubt), openShop(t, d, config{})
		wantError(t, tool.Resend(t.Context(), seen.ID, seen.Revision, policy.NotFound), "may be on its way until")
		s.exec("UPDATE saferetry_outbox SET lands_by = lands_by - 3601*1000")
		must(t, tool.Resend(t.Context(), seen.ID, seen.Revision, policy.NotFound))
		s.ends(seen.ID, outbox.Delivered)
		wantApplied(t, server, "charge")
	})
}

func TestLateAnswerIsNotAppliedToALaterSend(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		server := unkeyedServer(t, transporttest.Drop, transporttest.ApplyThenDrop)
		s := openShop(t, d, config{Client: client(t, policy.Unkeyed())})
		s.start()
		wantStale := func(seen outbox.Record) {
			t.Helper()
			for _, err := range []error{s.Resend(t.Context(), seen.ID, seen.Revision, policy.NotFound), s.Settle(t.Context(), seen.ID, seen.Revision, policy.Failed)} {
				if !errors.Is(err, outbox.ErrStale) {
					t.Errorf("got %v, want ErrStale", err)
				}
			}
		}
		first := s.ends(s.add(message(server.URL, "charge")), outbox.InDoubt)
		must(t, s.Resend(t.Context(), first.ID, first.Revision, policy.Failed))
		second := s.ends(first.ID, outbox.InDoubt)
		wantStale(first)
		must(t, s.Settle(t.Context(), second.ID, second.Revision, policy.Applied))
		wantStale(second)
		wantApplied(t, server, "charge")
	})
}

func TestFailureOfAnEarlierSendIsNotBelievedOfALaterOne(t *testing.T) {
	t.Parallel()
	for name, status := range map[string]int{"sent again by a person": 402, "tried again by the relay": 401} {
		t.Run(name, func(t *testing.T) {
			d, server := sqlite(t), unkeyedServer(t, transporttest.Refuse(status), transporttest.ApplyThenDrop)
			var asked atomic.Int32
			lagging := transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
				if asked.Add(1) == 1 {
					return policy.Failed, nil, nil
				}
				return policy.Applied, nil, nil
			})
			s := openShop(t, d, config{Client: client(t, policy.Policy{Timeout: policy.Timeouts{Settle: time.Hour}}, lagging)})
			id := s.add(message(server.URL, "charge"))
			s.start()
			if status == 402 {
				must(t, s.Resend(t.Context(), id, s.ends(id, outbox.Rejected).Revision, policy.Undecided))
			}
			s.ends(id, outbox.Delivered)
			wantApplied(t, server, "charge")
		})
	}
}
