package outbox_test

import (
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/internal/sqlschema"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/test/testdb"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestMessagesOfOneKeyGoInOrderThroughFaults(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		const keys, perKey = 6, 15
		server := transporttest.Config{Plan: transporttest.Plan{Seed: 1, Mix: map[transporttest.Fault]float64{
			transporttest.Drop: .1, transporttest.ApplyThenDrop: .1, transporttest.Refuse(429): .1,
		}}}.NewServer(t)
		s := openShop(t, d, config{Client: client(t, policy.Keyed())})
		if d.Dialect == sqlschema.SQLite {
			s.db.SetMaxOpenConns(1) // SQLite's lock is not fair to so many writers
		}
		for range 3 {
			s.start()
		}
		var wg sync.WaitGroup
		for key := range keys {
			wg.Go(func() {
				for n := range perKey {
					s.add(ordered(server.URL, fmt.Sprint(key), fmt.Sprint(key, " ", n)))
				}
			})
		}
		wg.Wait()
		eventually(t, "all are delivered", func() bool { return s.count("saferetry_outbox WHERE state = 'delivered'") == keys*perKey })

		next := map[string]int{}
		for _, body := range applied(server) {
			key, _, _ := strings.Cut(body, " ")
			if want := fmt.Sprint(key, " ", next[key]); body != want {
				t.Fatalf("the server applied %q, want %q", body, want)
			}
			next[key]++
		}
		eventually(t, "no job is left", func() bool { return s.count("river_job WHERE state <> 'completed'") == 0 })
		if server.Applied() != keys*perKey || s.count("river_job") != keys*perKey {
			t.Errorf("%d were applied by %d jobs, want %d of each", server.Applied(), s.count("river_job"), keys*perKey)
		}
	})
}

func TestStuckMessageHoldsUpOnlyItsOwnKey(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		healthy, declining := unkeyedServer(t), unkeyedServer(t, transporttest.Refuse(400))
		down, lossy := transporttest.Config{Plan: always(transporttest.Refuse(429))}.NewServer(t), unkeyedServer(t, transporttest.ApplyThenDrop)
		s := openShop(t, d, config{Client: client(t, policy.Unkeyed()), Workers: 1, Backoff: policy.Fixed(1e8)})
		retried, doubted := s.add(ordered(down.URL, "a", "a1")), s.add(ordered(lossy.URL, "b", "b1"))
		a2, b2 := s.add(ordered(healthy.URL, "a", "a2")), s.add(ordered(healthy.URL, "b", "b2"))
		s.add(ordered(declining.URL, "c", "c1"))
		s.start()
		s.ends(s.add(ordered(healthy.URL, "c", "c2")), outbox.Delivered)
		s.ends(doubted, outbox.InDoubt)
		s.tried(retried, 2)
		wantApplied(t, healthy, "c2")

		must(t, s.Settle(t.Context(), doubted, 1, policy.Applied))
		s.ends(b2, outbox.Delivered)
		must(t, down.SetPlan(transporttest.Plan{}))
		s.ends(a2, outbox.Delivered)
		wantApplied(t, healthy, "c2", "b2", "a2")
	})
}

func TestOrderIsThatOfTheCommits(t *testing.T) {
	t.Parallel()
	for _, level := range []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead} {
		t.Run(level.String(), func(t *testing.T) {
			server := unkeyedServer(t)
			s := openShop(t, testdb.PostgreSQL(t), config{Client: client(t, policy.Unkeyed())})
			s.start()
			enqueue := func(body string) (*sql.Tx, int64, error) {
				tx, err := s.db.BeginTx(t.Context(), &sql.TxOptions{Isolation: level})
				if err != nil {
					return nil, 0, err
				}
				id, err := s.Enqueue(t.Context(), tx, ordered(server.URL, "line", body))
				return tx, id, err
			}
			slow, _, err := enqueue("slow")
			must(t, err)
			var pid int
			must(t, slow.QueryRow("SELECT pg_backend_pid()").Scan(&pid))

			var quick int64
			done := make(chan error)
			go func() {
				tx, id, err := enqueue("quick")
				if quick = id; tx != nil {
					err = errors.Join(err, tx.Commit())
				}
				done <- err
			}()
			eventually(t, "the second transaction waits", func() bool {
				return s.count(fmt.Sprintf("pg_stat_activity WHERE %d = ANY(pg_blocking_pids(pid))", pid)) == 1
			})
			s.ends(s.add(ordered(server.URL, "another line", "other")), outbox.Delivered)
			must(t, slow.Commit())
			must(t, <-done)
			s.ends(quick, outbox.Delivered)
			wantApplied(t, server, "other", "slow", "quick")
		})
	}
}
