package sagasql_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/policy/saga/sqlsaga"
	"github.com/saferetry/saferetry/test/testdb"
)

func TestRunningAnIDAgainResumesIt(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		const id = `o'); DROP TABLE saferetry_saga; -- $1 ?`
		s := newShop(t, terms{})
		runners := []*runner{newRunner(t, d, s.config()), newRunner(t, d, s.config())}
		var callers sync.WaitGroup
		for i := range 8 {
			callers.Go(func() {
				if _, err := runners[i%2].Run(t.Context(), id, order{ID: id}); err != nil {
					t.Error(err)
				}
			})
		}
		callers.Wait()
		rep, _ := runners[0].Run(t.Context(), id, order{ID: "other data"})
		s.want(t, rep, saga.Completed, "pay reserve ship")
		if rep.Data.ID != id || s.api.Applied() != 3 {
			t.Errorf("got data %v and ledger %v", rep.Data, s.api.Arrivals())
		}
	})
}

func TestOnlyOneOfTwoAnswersIsTaken(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		s := newShop(t, terms{}, lost)
		r := newRunner(t, d, s.config())
		s.want(t, run(t, r, "order-9"), saga.Halted, "pay")
		var people sync.WaitGroup
		var stale atomic.Int32
		for range 4 {
			people.Go(func() {
				if _, err := r.Resolve(t.Context(), "order-9", answer{Halt: 1, Finding: saga.Applied}); errors.Is(err, saga.ErrStale) {
					stale.Add(1)
				}
			})
		}
		people.Wait()
		s.want(t, get(t, r, "order-9"), saga.Completed, "pay reserve ship")
		if stale.Load() != 3 {
			t.Errorf("%d of 4 answers were stale, want 3", stale.Load())
		}
	})
}

// local is a saga of one step that calls no service.
func local(do func(context.Context, *order) error) saga.Config[order] {
	return saga.Config[order]{Name: "checkout", Steps: []saga.Step[order]{{Name: "pay", Do: do, Policy: policy.Idempotent()}}}
}

func TestHaltedSagasAreListedAcrossPagesWhileTheyAreResolved(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		c := local(func(context.Context, *order) error { return saga.AskPerson("all right?") })
		r := newRunner(t, d, c)
		c.Name = "return"
		run(t, newRunner(t, d, c), "another saga's")
		var want, got []string
		for i := range 101 {
			want = append(want, run(t, r, fmt.Sprintf("%03d", i)).ID)
		}
		for rep, err := range r.Halted(t.Context()) {
			if got = append(got, rep.ID); err == nil && len(got) <= 2 {
				_, err = r.Resolve(t.Context(), rep.ID, answer{Halt: rep.Halt.Number, Finding: saga.Applied})
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("listed %q", got)
		}
		for rep := range r.Halted(t.Context()) {
			if rep.ID != "002" {
				t.Errorf("the first is now %v", rep)
			}
			break
		}
	})
}

func TestPurgeTakesOnlyOldFinishedSagas(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		s, db := newShop(t, terms{}, lost, rejected), open(t, d)
		r := newRunner(t, d, s.config())
		for _, id := range []string{"halted", "compensated", "completed"} {
			run(t, r, id)
		}
		orphan(t, db, s.config(), "running", time.Now())
		copyRow(t, db, "completed", 1500)
		execute(t, db, "UPDATE saferetry_saga SET changed = 1")
		run(t, r, "recent")

		if n, err := r.Purge(t.Context(), time.Hour); n != 1502 || err != nil {
			t.Errorf("purged %d, %v; want 1502", n, err)
		}
		for id, gone := range map[string]bool{"halted": false, "running": false, "recent": false, "completed": true, "compensated": true} {
			if _, err := r.Get(t.Context(), id); errors.Is(err, sqlsaga.ErrNotFound) != gone {
				t.Errorf("%s: got %v", id, err)
			}
		}
	})
}

func TestTheCallerThatBeganASagaCancelsIt(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		s := newShop(t, terms{})
		ctx, cancel := context.WithCancel(t.Context())
		c := s.config()
		c.OnEvent = func(saga.Event) { cancel() }
		r := newRunner(t, d, c)
		if _, err := r.Run(ctx, "order-9", order{ID: "order-9"}); !errors.Is(err, saga.ErrCompensated) {
			t.Errorf("got %v", err)
		}
		s.want(t, get(t, r, "order-9"), saga.Compensated, "pay refund")

		if _, err := r.Run(ctx, "order-10", order{ID: "order-10"}); !errors.Is(err, context.Canceled) || s.api.Applied() != 2 {
			t.Errorf("cancelled from the start, got %v and %v", err, s.api.Arrivals())
		}
	})
}

func TestStoppingRecoveryCancelsNoSaga(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		s := newShop(t, terms{Keyed: true})
		ctx, cancel := context.WithCancel(t.Context())
		c := s.config()
		c.OnEvent = func(e saga.Event) {
			if e.Operation.Outcome == policy.Succeeded {
				cancel()
			}
		}
		r := newRunner(t, d, c)
		orphan(t, open(t, d), c, "order-9", time.Now())
		if n, err := r.Recover(ctx); n != 0 || !errors.Is(err, context.Canceled) {
			t.Errorf("got %d, %v", n, err)
		}
		s.want(t, get(t, r, "order-9"), saga.Running, "pay")
		s.want(t, run(t, r, "order-9"), saga.Completed, "pay reserve ship")
	})
}

func TestASaveThatFailsIsRepeatedAndAStepIsNot(t *testing.T) {
	for name, committed := range map[string]bool{"not committed": false, "committed": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testdb.Each(t, func(t *testing.T, d testdb.Database) {
				saves := 0
				db, err := openWatched(d, func(save func() error) error {
					if saves++; saves%2 == 0 {
						return save()
					}
					if committed {
						_ = save()
					}
					return errors.New("connection lost")
				})
				if err != nil {
					t.Fatal(err)
				}
				defer db.Close()
				s := newShop(t, terms{})
				s.want(t, run(t, runnerOn(t, db, d, s.config()), "order-9"), saga.Completed, "pay reserve ship")
			})
		})
	}
}

func TestNothingIsSentWhileTheDatabaseIsDown(t *testing.T) {
	t.Parallel()
	d, s := testdb.SQLite(t), newShop(t, terms{})
	db := open(t, d)
	r := runnerOn(t, db, d, s.config())
	db.Close()
	rep, err := r.Run(t.Context(), "order-9", order{})
	if err == nil || !strings.Contains(err.Error(), "database is closed") || rep.Status != "" || len(s.api.Arrivals()) > 0 {
		t.Errorf("got %v, %v and %v", rep, err, s.api.Arrivals())
	}
}

func aLateRunCannotOverwriteItsSuccessor(t *testing.T, d testdb.Database) {
	s := newShop(t, terms{Inquires: true})
	frozen, thaw := s.config(), make(chan struct{})
	frozen.OnEvent = func(saga.Event) { <-thaw }
	slow, late := newRunner(t, d, frozen), make(chan error)
	go func() {
		_, err := slow.Run(t.Context(), "order-9", order{ID: "order-9"})
		late <- err
	}()
	s.awaitApplied(t, 1)
	r := newRunner(t, d, s.config())
	run(t, r, "order-9")
	close(thaw)
	if err := <-late; !errors.Is(err, sqlsaga.ErrOvertaken) {
		t.Errorf("got %v, want ErrOvertaken", err)
	}
	s.want(t, get(t, r, "order-9"), saga.Completed, "pay reserve ship")
}

func TestBadArgumentsAreNamed(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		ctx, db, c := t.Context(), open(t, d), local(func(context.Context, *order) error { return nil })
		r := runnerOn(t, db, d, c)
		s, _ := saga.New(c)
		for want, err := range map[string]error{
			`dialect is "mysql"`:        second(sqlsaga.New(ctx, db, "mysql", s)),
			`dialect is ""`:             second(sqlsaga.Schema("")),
			"is nil":                    second(sqlsaga.New(ctx, nil, sqlsaga.SQLite, s)),
			"recovery concurrency is 0": second(sqlsaga.New(ctx, db, sqlsaga.SQLite, s, sqlsaga.WithRecoveryConcurrency(0))),
			"age is -1s":                second(r.Purge(ctx, -time.Second)),
			"id is 0 bytes":             second(r.Run(ctx, "", order{})),
			`"x": no saga has this id`:  second(r.Resolve(ctx, "x", answer{})),
			`"\x00": no saga has this`:  second(r.Get(ctx, "\x00")),
			`"\xff": no saga has this`:  second(r.Resolve(ctx, "\xff", answer{})),
		} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		}
	})
}

func second[T any](_ T, err error) error { return err }
