package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"io"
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

func TestHowAMessageEnds(t *testing.T) {
	type script = []transporttest.Fault
	refuse, lost := transporttest.Refuse, transporttest.ApplyThenDrop
	keyed, unkeyed := policy.Keyed(), policy.Unkeyed()
	successOnly := policy.Policy{Keyed: true, Key: policy.Key{SuccessOnly: true}}
	shortKeys := policy.Policy{Key: policy.Key{MaxLength: 36}}

	t.Parallel()
	for name, c := range map[string]struct {
		policy            policy.Policy
		script            script
		key               string
		want              outbox.State
		arrivals, applied int
	}{
		"applied":                         {unkeyed, nil, "", outbox.Delivered, 1, 1},
		"declined":                        {keyed, script{refuse(402)}, "", outbox.Rejected, 1, 0},
		"throttled for a while":           {unkeyed, script{refuse(429), refuse(429)}, "", outbox.Delivered, 3, 1},
		"credentials wrong for a while":   {unkeyed, script{refuse(401), refuse(401)}, "", outbox.Delivered, 3, 1},
		"answers lost, with a key":        {keyed, script{lost, lost}, "", outbox.Delivered, 3, 1},
		"answer lost, without a key":      {unkeyed, script{lost}, "", outbox.InDoubt, 1, 1},
		"request lost, without a key":     {unkeyed, script{transporttest.Drop}, "", outbox.InDoubt, 1, 0},
		"a refusal does not lift doubt":   {keyed, script{lost, refuse(429), refuse(403), refuse(403)}, "", outbox.InDoubt, 3, 1},
		"a 500 spends the key":            {successOnly, script{transporttest.ApplyThenStatus(500)}, "", outbox.InDoubt, 1, 1},
		"the chain will never send it":    {shortKeys, nil, strings.Repeat("k", 37), outbox.GivenUp, 0, 0},
		"the answer's body is broken off": {unkeyed, script{transporttest.ApplyThenTruncate}, "", outbox.Delivered, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			d := sqlite(t)
			server := transporttest.Config{IgnoreKeys: !c.policy.Keyed, Plan: transporttest.Plan{Script: c.script}}.NewServer(t)
			s := openShop(t, d, config{Client: client(t, c.policy)})
			m := message(server.URL+"/charges?token=s3cret", "charge")
			m.Key = c.key
			id := s.add(m)
			stop := s.start()
			record := s.ends(id, c.want)
			stop()

			arrivals := server.Arrivals()
			if len(arrivals) != c.arrivals || server.Applied() != c.applied {
				t.Errorf("the ledger is %v, want %d arrivals and %d applied", arrivals, c.arrivals, c.applied)
			}
			for _, a := range arrivals {
				if a.Key != record.Key {
					t.Errorf("a try had the key %q, and the record has %q", a.Key, record.Key)
				}
			}
			if (record.Reason == "") != (c.want == outbox.Delivered) || strings.Contains(record.Reason, "s3cret") || record.Ended.IsZero() {
				t.Errorf("the record is %+v", record)
			}
			events := s.heard()
			if last := events[len(events)-1]; len(events) != record.Tries || last.State != c.want || last.ID != id || "http://"+last.Host != server.URL {
				t.Errorf("after %d tries, the events are %+v", record.Tries, events)
			}
		})
	}
}

func TestMessageThatNeverLeftIsGivenUpAndNotInDoubt(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		server := unkeyedServer(t)
		down, err := transporttest.NewInjector(server.Base(), always(transporttest.FailToConnect))
		must(t, err)
		s := openShop(t, d, config{Client: client(t, policy.Unkeyed(), transport.WithBase(down)), GiveUpAfter: 300 * time.Millisecond})
		s.start()
		if record := s.ends(s.add(message(server.URL, "charge")), outbox.GivenUp); !strings.Contains(record.Reason, "not applied") {
			t.Errorf("the reason is %q", record.Reason)
		}
		wantApplied(t, server)
	})
}

func TestTimeToGiveUpCountsFromTheFirstTry(t *testing.T) {
	d := sqlite(t)
	server := transporttest.NewServer(t, transporttest.Refuse(429))
	s := openShop(t, d, config{Client: client(t, policy.Keyed())})
	id := s.add(message(server.URL, "charge"))
	s.exec("UPDATE saferetry_outbox SET enqueued_at = enqueued_at - 48*3600*1000")
	s.start()
	s.ends(id, outbox.Delivered)
}

func TestNextTryWaitsAsTheDownstreamAsks(t *testing.T) {
	d := sqlite(t)
	server := transporttest.NewServer(t, transporttest.Refuse(429).WithRetryAfter(time.Hour))
	s := openShop(t, d, config{Client: client(t, policy.Keyed())})
	id := s.add(message(server.URL, "charge"))
	s.start()
	eventually(t, "the job is put off", func() bool { return s.count("river_job WHERE state = 'scheduled'") == 1 })
	if e := s.heard()[0]; e.State != outbox.Waiting || e.Wait < 59*time.Minute || s.get(id).Status != 429 {
		t.Errorf("the event is %+v", e)
	}
}

func TestResultIsHeardOnceInTheTransactionThatRecordsIt(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		server := unkeyedServer(t)
		var calls atomic.Int32
		s := openShop(t, d, config{Client: client(t, policy.Unkeyed()), OnResult: func(ctx context.Context, tx *sql.Tx, r outbox.Result) error {
			answer, _ := io.ReadAll(r.Response.Body)
			sent, _ := io.ReadAll(r.Request.Body)
			_, err := tx.ExecContext(ctx, "INSERT INTO results VALUES ($1)",
				strings.Join([]string{r.Ref, string(r.State), string(sent), r.Response.Status, strings.TrimSpace(string(answer))}, ", "))
			switch calls.Add(1) {
			case 1:
				return errors.New("not now")
			case 2:
				panic("nor now")
			}
			return err
		}})
		s.exec("CREATE TABLE results (result TEXT)")
		m := message(server.URL, "charge")
		m.Ref = "order '17'"
		id := s.add(m)
		stop := s.start()
		s.ends(id, outbox.Delivered)
		stop()

		var result string
		must(t, s.db.QueryRow("SELECT result FROM results").Scan(&result))
		if want := `order '17', delivered, charge, 201 Created, {"id":1}`; result != want || s.count("results") != 1 {
			t.Errorf("OnResult left %d rows, with %q; want one with %q", s.count("results"), result, want)
		}
		wantApplied(t, server, "charge")
		events := s.heard()
		wantError(t, events[0].Err, "not now")
		wantError(t, events[1].Err, "nor now")
	})
}

func TestLongResponseIsCutWithAnError(t *testing.T) {
	d := sqlite(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 5000)) }))
	defer server.Close()
	s := openShop(t, d, config{Client: client(t, policy.Keyed()), MaxBytes: 1000, OnResult: func(_ context.Context, _ *sql.Tx, r outbox.Result) error {
		if body, err := io.ReadAll(r.Response.Body); len(body) != 1000 || !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("read %d bytes and %v, want 1000 and an error", len(body), err)
		}
		return nil
	}})
	s.start()
	s.ends(s.add(message(server.URL, "")), outbox.Delivered)
}

func TestOnlyFinishedMessagesAreDeleted(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		server := unkeyedServer(t, transporttest.Drop)
		s := openShop(t, d, config{Client: client(t, policy.Unkeyed()), Timeout: time.Second, Keep: time.Hour})
		s.start()
		doubt := s.ends(s.add(message(server.URL, "in doubt")), outbox.InDoubt).ID
		old := s.ends(s.add(message(server.URL, "old")), outbox.Delivered).ID
		recent := s.ends(s.add(message(server.URL, "recent")), outbox.Delivered).ID
		s.exec("UPDATE saferetry_outbox SET ended_at = ended_at - 2*3600*1000 WHERE id <> $1", recent)

		eventually(t, "the old one is gone", func() bool { _, err := s.Get(t.Context(), old); return errors.Is(err, outbox.ErrNotFound) })
		s.ends(doubt, outbox.InDoubt)
		s.ends(recent, outbox.Delivered)
	})
}
