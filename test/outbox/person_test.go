package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/test/testdb"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func (s *shop) listed(states ...outbox.State) (ids []int64) {
	for record, err := range s.List(s.t.Context(), states...) {
		must(s.t, err)
		ids = append(ids, record.ID)
	}
	return ids
}

func TestPersonListsAndSettles(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		server := unkeyedServer(t, transporttest.ApplyThenDrop, transporttest.Refuse(429))
		s := openShop(t, d, config{Client: client(t, policy.Unkeyed()), GiveUpAfter: 1, OnResult: func(ctx context.Context, tx *sql.Tx, r outbox.Result) error {
			_, err := tx.ExecContext(ctx, "INSERT INTO results VALUES ($1, $2)", r.ID, string(r.State))
			return err
		}})
		s.exec("CREATE TABLE results (id BIGINT, state TEXT)")
		stop := s.start()
		doubt := s.ends(s.add(message(server.URL, "1")), outbox.InDoubt).ID
		givenUp := s.ends(s.add(message(server.URL, "2")), outbox.GivenUp).ID
		stop()
		waiting := s.add(message(server.URL, "3"))

		counts, err := s.Count(t.Context())
		must(t, err)
		if got := s.listed(); !slices.Equal(got, []int64{doubt, givenUp}) || counts.Waiting != 1 || counts.InDoubt != 1 || counts.GivenUp != 1 {
			t.Errorf("listed %v, and counted %+v", got, counts)
		}
		wantError(t, s.Settle(t.Context(), doubt, 1, policy.NotFound), "want Applied or Failed")
		wantError(t, s.Settle(t.Context(), givenUp, 1, policy.Applied), "it is given up")
		wantError(t, s.Settle(t.Context(), waiting, 1, policy.Failed), "it is waiting")
		if err := s.Settle(t.Context(), 999, 1, policy.Failed); !errors.Is(err, outbox.ErrNotFound) {
			t.Errorf("got %v, want ErrNotFound", err)
		}

		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() { _ = s.Settle(t.Context(), doubt, 1, policy.Applied) }) // all but one are stale
		}
		wg.Wait()
		wantError(t, s.Settle(t.Context(), doubt, 2, policy.Failed), "it is delivered")
		must(t, s.Settle(t.Context(), givenUp, 1, policy.Failed))
		if len(s.listed()) != 0 || s.count("results WHERE state = 'delivered'") != 1 || s.count("results") != 3 {
			t.Errorf("%v are listed, and OnResult heard %d results; want none and 3", s.listed(), s.count("results"))
		}
	})
}

func TestListGoesPastOnePage(t *testing.T) {
	s := openShop(t, sqlite(t), config{})
	var want []int64
	for range 101 {
		want = append(want, s.add(message("http://127.0.0.1", "")))
	}
	if got := s.listed(outbox.Delivered, outbox.Waiting); !slices.Equal(got, want) {
		t.Errorf("listed %v", got)
	}
	var last error
	for _, last = range s.List(t.Context(), "stuck") {
		continue
	}
	wantError(t, last, `the state is "stuck"`)
}

func TestMessageInDoubtIsSentAgainOnlyOnAPersonsWordAndKeepsItsPlace(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		server := unkeyedServer(t, transporttest.Drop)
		s := openShop(t, d, config{Client: client(t, policy.Unkeyed())})
		m := ordered(server.URL, "line", "1")
		m.Request.Header.Set("Idempotency-Key", "first key")
		first, second := s.add(m), s.add(ordered(server.URL, "line", "2"))
		s.start()
		s.ends(first, outbox.InDoubt)

		wantError(t, s.Resend(t.Context(), first, 1, policy.Undecided), "look it up")
		wantError(t, s.Resend(t.Context(), first, 1, policy.Applied), "use Settle")
		wantError(t, s.Resend(t.Context(), second, 1, policy.Failed), "applied twice")
		wantError(t, s.Resend(t.Context(), first, 1, policy.NotFound), "may be on its way until")
		s.exec("UPDATE saferetry_outbox SET send_by = send_by - 61*1000 WHERE state = 'in doubt'")
		must(t, s.Resend(t.Context(), first, 1, policy.NotFound))
		s.ends(second, outbox.Delivered)
		wantError(t, s.Resend(t.Context(), first, 2, policy.NotFound), "applied twice")

		wantApplied(t, server, "1", "2")
		if a := server.Arrivals(); a[0].Key != "first key" || a[1].Key == a[0].Key || a[1].Key != s.get(first).Key {
			t.Errorf("the ledger is %v, want a new key", a)
		}
	})
}

func TestRejectedMessageIsSentAgainAtTheBackOfItsLine(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		server := transporttest.NewServer(t, transporttest.Refuse(402))
		s := openShop(t, d, config{Client: client(t, policy.Keyed())})
		stop := s.start()
		rejected := s.ends(s.add(ordered(server.URL, "line", "1")), outbox.Rejected)
		stop()
		s.add(ordered(server.URL, "line", "2"))
		must(t, s.Resend(t.Context(), rejected.ID, 1, policy.Undecided))
		s.start()
		if again := s.ends(rejected.ID, outbox.Delivered); again.Key == rejected.Key || again.Tries != 1 {
			t.Errorf("the record is %+v", again)
		}
		wantApplied(t, server, "2", "1")
	})
}

func TestKeyInTheBodyCannotBeRenewed(t *testing.T) {
	d := sqlite(t)
	server := transporttest.NewServer(t, transporttest.Refuse(402))
	s := openShop(t, d, config{Client: client(t, policy.Policy{Keyed: true, Key: policy.Key{InBody: true}})})
	m := message(server.URL, `{"key":"order-17"}`)
	m.Key = "order-17"
	s.start()
	wantError(t, s.Resend(t.Context(), s.ends(s.add(m), outbox.Rejected).ID, 1, policy.Undecided), "its key is in its body")
}
