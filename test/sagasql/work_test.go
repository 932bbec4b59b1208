package sagasql_test

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/policy/saga/sqlsaga"
	"github.com/saferetry/saferetry/test/testdb"
)

var crowd = flag.Int("crowd", 300, "how many sagas start at once on one connection")

// work runs Work until stop is called, or the test ends.
func work(t testing.TB, r *runner) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var worker sync.WaitGroup
	worker.Go(func() {
		if err := r.Work(ctx); err != nil {
			t.Error(err)
		}
	})
	stop = func() { cancel(); worker.Wait() }
	t.Cleanup(stop)
	return stop
}

func startTx(t testing.TB, db *sql.DB, r *runner, id string) {
	t.Helper()
	tx, err := db.BeginTx(t.Context(), nil)
	must(t, err)
	must(t, errors.Join(r.StartTx(t.Context(), tx, id, order{ID: id}), tx.Commit()))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, done func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatal("it did not happen within a minute")
		}
	}
}

// await returns a saga's report once it has ended or halted.
func await(t testing.TB, r *runner, id string) (rep report) {
	t.Helper()
	eventually(t, func() bool { rep = get(t, r, id); return !rep.Status.Active() })
	return rep
}

// holdPayment makes the payment of the order "held" wait, after it is applied,
// until release is closed.
func holdPayment(c *saga.Config[order]) (paid, release chan struct{}) {
	paid, release = make(chan struct{}), make(chan struct{})
	pay := c.Steps[0].Do
	c.Steps[0].Policy.Timeout = policy.Timeouts{Attempt: 2 * time.Minute, Total: 2 * time.Minute}
	c.Steps[0].Do = func(ctx context.Context, o *order) error {
		err := pay(ctx, o)
		if o.ID == "held" {
			close(paid)
			select {
			case <-release:
			case <-ctx.Done():
			}
		}
		return errors.Join(err, ctx.Err())
	}
	return paid, release
}

// logbook is a log that a test can read while it is written.
type logbook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logbook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logbook) has(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), text)
}

func (l *logbook) option() sqlsaga.Option {
	return sqlsaga.WithLogger(slog.New(slog.NewTextHandler(l, nil)))
}

func TestASagaExistsOnlyIfItsTransactionCommits(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		s, db := newShop(t, terms{}), open(t, d)
		r := runnerOn(t, db, d, s.config())
		work(t, newRunner(t, d, s.config()))
		tx, err := db.BeginTx(t.Context(), nil)
		must(t, err)
		must(t, errors.Join(r.StartTx(t.Context(), tx, "rolled back", order{ID: "rolled back"}), tx.Rollback()))
		for range 2 {
			startTx(t, db, r, "order-9")
			s.want(t, await(t, r, "order-9"), saga.Completed, "pay reserve ship")
		}
		if _, err := r.Get(t.Context(), "rolled back"); !errors.Is(err, sqlsaga.ErrNotFound) || s.api.Applied() != 3 {
			t.Errorf("got %v and %v", err, s.api.Arrivals())
		}
	})
}

func TestStoppingWorkFinishesTheStepAndUndoesNothing(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		s, db := newShop(t, terms{}), open(t, d)
		c := s.config()
		paid, release := holdPayment(&c)
		r := runnerOn(t, db, d, c)
		startTx(t, db, r, "held")
		ctx, cancel := context.WithCancel(t.Context())
		go func() { <-paid; cancel(); close(release) }()
		must(t, r.Work(ctx))
		rep := get(t, r, "held")
		if s.want(t, rep, saga.Running, "pay"); len(rep.Operations) != 1 || rep.Operations[0].Outcome != policy.Succeeded || rep.Cancelled {
			t.Errorf("got %v", rep)
		}
		work(t, r)
		s.want(t, await(t, r, "held"), saga.Completed, "pay reserve ship")
	})
}

func TestASlowStepHoldsUpNoOtherSaga(t *testing.T) {
	for name, begin := range map[string]func(*testing.T, *runner) (wait func()){
		"Work": func(t *testing.T, r *runner) func() { work(t, r); return func() { await(t, r, "held") } },
		"Recover": func(t *testing.T, r *runner) func() {
			done := make(chan error)
			go func() { done <- second(r.Recover(t.Context())) }()
			return func() { must(t, <-done) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			testdb.Each(t, func(t *testing.T, d testdb.Database) {
				s, db := newShop(t, terms{}), open(t, d)
				c := s.config()
				paid, release := holdPayment(&c)
				other := runnerOn(t, db, d, c)
				startTx(t, db, other, "held")
				wait := begin(t, newRunner(t, d, c))
				<-paid
				startTx(t, db, other, "quick")
				s.want(t, await(t, other, "quick"), saga.Completed, "pay reserve ship")
				close(release)
				wait()
				s.want(t, get(t, other, "held"), saga.Completed, "pay reserve ship")
			})
		})
	}
}

func TestWorkTakesABacklogInOrder(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		var want, got []string
		db := open(t, d)
		r := runnerOn(t, db, d, local(func(_ context.Context, o *order) error { got = append(got, o.ID); return nil }), sqlsaga.WithRecoveryConcurrency(1))
		for i := range 120 { // more than a page
			want = append(want, fmt.Sprint(999-i))
			startTx(t, db, r, want[i])
		}
		execute(t, db, "UPDATE saferetry_saga SET changed = 1000 - CAST(id AS INTEGER)")
		if n, err := r.Recover(t.Context()); n != len(want) || err != nil || !slices.Equal(got, want) {
			t.Errorf("ran %d, %v: %q", n, err, got)
		}
	})
}

func TestWorkOutlivesAFailingDatabase(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		s, db, log := newShop(t, terms{}), open(t, d), new(logbook)
		r := runnerOn(t, db, d, s.config(), log.option())
		startTx(t, db, r, "order-9")
		execute(t, db, "ALTER TABLE saferetry_saga RENAME TO away")
		work(t, r)
		eventually(t, func() bool { return log.has("could not be read") })
		execute(t, db, "ALTER TABLE away RENAME TO saferetry_saga")
		s.want(t, await(t, r, "order-9"), saga.Completed, "pay reserve ship")
	})
}

// The crowd takes longer to store than any one run may take.
func TestACrowdOnOneConnectionWaitsItsTurn(t *testing.T) {
	t.Parallel()
	together(t, map[string]databaseTest{"crowd": func(t *testing.T, d testdb.Database) {
		db, err := openWatched(d, func(save func() error) error { time.Sleep(3 * time.Second / time.Duration(*crowd)); return save() })
		must(t, err)
		defer db.Close()
		db.SetMaxOpenConns(1)
		c := local(func(context.Context, *order) error { return nil })
		c.Steps[0].Policy = policy.Policy{Timeout: policy.Timeouts{Attempt: runLimit}}
		r := runnerOn(t, db, d, c)
		defer work(t, newRunner(t, d, c))() // which would take over a saga whose result came late
		var callers sync.WaitGroup
		for i := range *crowd {
			callers.Go(func() {
				if _, err := r.Run(t.Context(), fmt.Sprint(i), order{}); err != nil {
					t.Error(err)
				}
			})
		}
		callers.Wait()
	}})
}

func TestUnfinishedSagasAreListedAndCounted(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		s, db := newShop(t, terms{}, lost), open(t, d)
		r := runnerOn(t, db, d, s.config())
		run(t, r, "halted")
		run(t, r, "completed")
		startTx(t, db, r, "b")
		orphan(t, db, s.config(), "a", time.Now().Add(-time.Hour))
		var listed []string
		for rep, err := range r.Running(t.Context()) {
			must(t, err)
			listed = append(listed, rep.Data.ID)
		}
		counts, err := r.Count(t.Context())
		counts.Overdue = counts.Overdue.Round(time.Hour)
		if want := (saga.Counts{Saga: "checkout", Active: 2, Halted: 1, Overdue: time.Hour}); counts != want || err != nil || !slices.Equal(listed, []string{"a", "b"}) {
			t.Errorf("listed %q, and counted %+v, %v", listed, counts, err)
		}
	})
}
