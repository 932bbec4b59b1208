//go:build unix

package outboxkill_test

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/internal/sqlschema"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/test/testdb"
)

var (
	messages = flag.Int("messages", 200, "how many messages flow while processes are killed and frozen")
	seed     = flag.Uint64("seed", 1, "selects the faults")
	defaults = flag.Bool("defaults", false, "wait for a dead relay's message under the default Timeout, which takes over a minute")
)

const (
	orderingKeys = 20
	perFault     = 50 // messages
	timeout      = time.Second
)

// stage is an outbox, and a receiver in a process of its own.
type stage struct {
	t            *testing.T
	role         role // of a relay
	box          *outbox.Outbox[*sql.Tx]
	shop, ledger *sql.DB
	receiver     *process
}

func newStage(t *testing.T, kind receiverKind, newDatabase func(testing.TB) testdb.Database, timeout time.Duration) *stage {
	shop, ledger := newDatabase(t), newDatabase(t)
	socket, url := listen(t)
	s := &stage{t: t, role: role{Relay: true, Kind: kind, Database: shop, URL: url, Timeout: timeout}, shop: shop.Open(t), ledger: ledger.Open(t)}
	serial := map[sqlschema.Dialect]string{sqlschema.SQLite: "INTEGER", sqlschema.PostgreSQL: "BIGSERIAL"}[shop.Dialect]
	_, err := s.ledger.Exec("CREATE TABLE effects (n " + serial + " PRIMARY KEY, message TEXT); CREATE INDEX effects_message ON effects (message)")
	must(t, err)
	_, err = s.shop.Exec("CREATE TABLE results (n " + serial + " PRIMARY KEY, message TEXT, state TEXT)")
	must(t, err)
	s.box, err = s.role.openOutbox(t.Context(), s.shop, nil)
	must(t, err)
	s.receiver = startProcess(t, role{Kind: kind, Database: ledger}, socket)
	return s
}

// enqueue commits the messages with the given numbers.
func (s *stage) enqueue(from, to int) {
	tx, err := s.shop.Begin()
	must(s.t, err)
	for n := from; n < to; n++ {
		req, err := http.NewRequest(http.MethodPost, fmt.Sprint(s.role.URL, "/", n), nil)
		must(s.t, err)
		m := outbox.Message{Request: req, Order: fmt.Sprint(n % orderingKeys), Ref: fmt.Sprint(n)}
		_, err = s.box.Enqueue(s.t.Context(), tx, m)
		for sqlschema.Busy(err) { // a frozen relay may hold SQLite's one lock
			_, err = s.box.Enqueue(s.t.Context(), tx, m)
		}
		must(s.t, err)
	}
	must(s.t, tx.Commit())
}

// await waits until at most so many messages have not ended. It frees the ordering
// key of each message in doubt, where the receiver makes that unavoidable.
func (s *stage) await(left int) {
	last, moved := -1, time.Now()
	for pause := time.Duration(0); ; time.Sleep(pause) {
		began := time.Now()
		counts, err := s.box.Count(s.t.Context())
		must(s.t, err)
		pause = max(10*time.Millisecond, 5*time.Since(began)) // on a slow machine, watching must not starve the relays
		for record, err := range s.box.List(s.t.Context()) {
			must(s.t, err)
			if s.role.Kind != unkeyed || record.State != outbox.InDoubt {
				s.t.Fatalf("message %s is %s: %s", record.Ref, record.State, record.Reason)
			}
			// A relay may keep SQLite's one lock for longer than Settle waits. The next round tries again.
			if err := s.box.Settle(s.t.Context(), record.ID, record.Revision, policy.Failed); !sqlschema.Busy(err) && !errors.Is(err, context.DeadlineExceeded) {
				must(s.t, err)
			}
		}
		switch open := counts.Waiting + counts.InDoubt; {
		case open <= left:
			return
		case open != last:
			last, moved = open, time.Now()
		case time.Since(moved) > 2*time.Minute:
			s.t.Fatalf("%d messages have stood still for two minutes", open)
		}
	}
}

func TestKillsAndFreezesApplyNoMessageTwice(t *testing.T) {
	for _, c := range []struct {
		name     string
		kind     receiverKind
		database func(testing.TB) testdb.Database
	}{
		{"sqlite", keyed, testdb.SQLite}, {"sqlite", unkeyed, testdb.SQLite},
		{"postgresql", keyed, testdb.PostgreSQL}, {"postgresql", unkeyed, testdb.PostgreSQL}, {"postgresql", withLookup, testdb.PostgreSQL},
	} {
		t.Run(c.name+"/"+string(c.kind), func(t *testing.T) {
			t.Parallel()
			s := newStage(t, c.kind, c.database, timeout)
			processes := []*process{s.receiver, startProcess(t, s.role, nil), startProcess(t, s.role, nil), startProcess(t, s.role, nil)}
			random, kills, freezes := rand.New(rand.NewPCG(*seed, 0)), 0, 0
			for n := 0; n < *messages; n += perFault {
				s.enqueue(n, min(n+perFault, *messages))
				s.await(min(n, 2*perFault) + perFault/2 + random.IntN(perFault/4)) // so each fault meets messages on their way
				if victim := processes[random.IntN(len(processes))]; random.IntN(2) == 0 {
					kills++
					victim.kill()
					victim.start()
				} else {
					freezes++ // some outlast the claim, the rescue of the job and Settle
					victim.freeze(time.Duration(random.Int64N(int64(4 * timeout))))
				}
			}
			s.await(0)
			for _, p := range processes {
				p.freeze(0) // whatever a frozen process still has to send must arrive before the count
			}
			time.Sleep(timeout / 2)
			inDoubt := s.check()
			t.Logf("%d messages, %d kills, %d freezes, %d tried more than once, %d in doubt",
				*messages, kills, freezes, s.count("saferetry_outbox WHERE tries > 1"), inDoubt)
		})
	}
}

func (s *stage) count(rows string) (n int) {
	must(s.t, s.shop.QueryRow("SELECT count(*) FROM "+rows).Scan(&n))
	return n
}

// check compares the receiver's ledger with what OnResult heard, and returns how
// many messages were in doubt.
func (s *stage) check() (inDoubt int) {
	heard, effects := make([][]outbox.State, *messages), make([]int, *messages)
	s.each(s.shop, "SELECT message, state FROM results ORDER BY n", func(n int, state string) { heard[n] = append(heard[n], outbox.State(state)) })
	doubted := func(n int) bool { return slices.Equal(heard[n], []outbox.State{outbox.InDoubt, outbox.Rejected}) }

	next := make([]int, orderingKeys)
	s.each(s.ledger, "SELECT message, '' FROM effects ORDER BY n", func(n int, _ string) {
		if effects[n]++; doubted(n) {
			return // the test freed its key without knowing
		}
		if n < next[n%orderingKeys] {
			s.t.Errorf("message %d was applied after message %d", n, next[n%orderingKeys])
		}
		next[n%orderingKeys] = n
	})
	for n := range *messages {
		if doubted(n) && effects[n] <= 1 {
			inDoubt++
		} else if effects[n] != 1 || !slices.Equal(heard[n], []outbox.State{outbox.Delivered}) {
			s.t.Errorf("message %d had %d effects, and OnResult heard %q", n, effects[n], heard[n])
		}
	}
	return inDoubt
}

func (s *stage) each(db *sql.DB, query string, visit func(n int, text string)) {
	rows, err := db.Query(query)
	must(s.t, err)
	defer rows.Close()
	for rows.Next() {
		var message, text string
		must(s.t, rows.Scan(&message, &text))
		n, err := strconv.Atoi(message)
		must(s.t, err)
		visit(n, text)
	}
	must(s.t, rows.Err())
}

func TestDeadRelaysMessageMovesAgain(t *testing.T) {
	timeout := timeout
	if *defaults {
		timeout = 0
	}
	for name, database := range map[string]func(testing.TB) testdb.Database{"sqlite": testdb.SQLite, "postgresql": testdb.PostgreSQL} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStage(t, keyed, database, timeout)
			s.receiver.freeze(time.Hour)
			s.enqueue(0, 1)
			doomed := startProcess(t, s.role, nil)
			for giveUp := time.Now().Add(time.Minute); s.count("saferetry_outbox WHERE send_by > 0") == 0; time.Sleep(5 * time.Millisecond) {
				if time.Now().After(giveUp) {
					t.Fatal("the message was never claimed")
				}
			}
			doomed.kill()
			died := time.Now()
			s.receiver.freeze(0)
			startProcess(t, s.role, nil)
			s.await(0)
			t.Logf("delivered %v after the kill", time.Since(died).Round(100*time.Millisecond))

			var effects int
			must(t, s.ledger.QueryRow("SELECT count(*) FROM effects").Scan(&effects))
			if effects != 1 {
				t.Errorf("the message had %d effects", effects)
			}
		})
	}
}
