package sagasql_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/internal/testenv"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/policy/saga/sqlsaga"
	"github.com/saferetry/saferetry/test/testdb"
)

// withWrapping adds a step that backs off once for each saga.
func withWrapping(c saga.Config[order], wrapped *atomic.Int32) saga.Config[order] {
	var tries [100]atomic.Int32
	c.Steps = slices.Insert(c.Steps, 1, saga.Step[order]{
		Name: "wrap", Policy: policy.Policy{Retry: policy.Retries{Backoff: policy.Fixed(50 * time.Millisecond)}},
		Do: func(_ context.Context, o *order) error {
			var n int
			if _, _ = fmt.Sscanf(o.ID, "order-%d", &n); tries[n].Add(1) == 1 {
				return policy.Mark(errors.New("busy"), policy.Transient)
			}
			wrapped.Add(1)
			return nil
		},
	})
	return c
}

func TestTwoDefinitionsWorkSideBySide(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		const sagas = 40
		var wrapped atomic.Int32
		s, db, log := newShop(t, terms{}), open(t, d), new(logbook)
		older, newer := runnerOn(t, db, d, s.config(), log.option()), newRunner(t, d, withWrapping(s.config(), &wrapped))
		work(t, older)
		for i := range sagas {
			startTx(t, db, []*runner{older, newer}[i%2], fmt.Sprint("order-", i))
		}
		eventually(t, func() bool { return log.has("this one has no wrap") })
		work(t, newer)
		for i := range sagas {
			s.want(t, await(t, older, fmt.Sprint("order-", i)), saga.Completed, "pay reserve ship")
		}
		if wrapped.Load() != sagas/2 {
			t.Errorf("%d orders were wrapped", wrapped.Load())
		}
	})
}

func TestAStepThatIsReallyGoneHaltsItsSaga(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		s, db := newShop(t, terms{}), open(t, d)
		r := runnerOn(t, db, d, s.config())
		startTx(t, db, newRunner(t, d, withWrapping(s.config(), new(atomic.Int32))), "order-9")
		if n, err := r.Recover(t.Context()); n != 0 || !errors.Is(err, saga.ErrOtherDefinition) {
			t.Errorf("recovered %d, %v", n, err)
		}
		s.want(t, get(t, r, "order-9"), saga.Running, "")

		execute(t, db, "UPDATE saferetry_saga SET changed = changed - 600000")
		must(t, second(r.Recover(t.Context())))
		rep := get(t, r, "order-9")
		if s.want(t, rep, saga.Halted, "pay"); rep.Halt.Reason != saga.ReasonStepGone {
			t.Errorf("got %v", rep)
		}
		rep, _ = r.Resolve(t.Context(), "order-9", answer{Halt: 1, Finding: saga.Applied})
		s.want(t, rep, saga.Completed, "pay reserve ship")
	})
}

func TestAnOldReplicaKeepsANewField(t *testing.T) {
	type newOrder struct {
		ID     string `json:"id"`
		Charge string `json:"charge"`
	}
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		s := newShop(t, terms{})
		ask := func(context.Context, *newOrder) error { return saga.AskPerson("all right?") }
		definition, err := saga.New(saga.Config[newOrder]{Name: "checkout", Steps: []saga.Step[newOrder]{{Name: "pay", Do: ask}, {Name: "reserve", Do: ask}}})
		must(t, err)
		newer, err := sqlsaga.New(t.Context(), open(t, d), sqlsaga.Dialect(d.Dialect), definition)
		must(t, err)
		_, _ = newer.Run(t.Context(), "order-9", newOrder{Charge: "ch_7"})
		rep, _ := newRunner(t, d, s.config()).Resolve(t.Context(), "order-9", answer{Halt: 1, Finding: saga.Applied, Data: &order{ID: "order-9"}})
		s.want(t, rep, saga.Completed, "reserve")
		if got, err := newer.Get(t.Context(), "order-9"); got.Data != (newOrder{"order-9", "ch_7"}) {
			t.Errorf("got %+v, %v", got.Data, err)
		}
	})
}

func TestResolvingWithoutTheStepsLeavesTheRestToAWorker(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		s := newShop(t, terms{}, lost)
		r, placeholder := newRunner(t, d, s.config()), local(func(context.Context, *order) error { panic("it ran") })
		placeholder.Steps[0].Name = "none"
		run(t, r, "order-9")
		rep, err := newRunner(t, d, placeholder).Resolve(t.Context(), "order-9", answer{Halt: 1, Finding: saga.Applied})
		if s.want(t, rep, saga.Running, "pay"); !errors.Is(err, saga.ErrOtherDefinition) {
			t.Errorf("got %v", err)
		}
		if err := tool(t, d).Answer(t.Context(), "order-9", answer{Halt: 1}); !errors.Is(err, saga.ErrStale) {
			t.Errorf("got %v, want ErrStale", err)
		}
		work(t, r)
		s.want(t, await(t, r, "order-9"), saga.Completed, "pay reserve ship")
	})
}

// It is not parallel, because its build would starve the tests that have timeouts.
func TestTheFirstReleaseRunsBesideThisOne(t *testing.T) {
	released := testenv.ReleasedTests(t, "internal/integration/sagasql")
	together(t, map[string]databaseTest{"each finishes the other's sagas": func(t *testing.T, d testdb.Database) {
		s, db := newShop(t, terms{Keyed: true}), open(t, d)
		old, current := job{Database: d, Terms: s.terms, program: released}, job{Database: d, Terms: s.terms}
		killed := func(j job, id string) {
			j.ID, j.KillAt = id, 5 // once the payment has been sent
			j.start(t).wait(t)
		}
		killed(old, "old")
		r := runnerOn(t, db, d, s.config())
		must(t, second(r.Recover(t.Context())))

		killed(current, "new")
		startTx(t, db, r, "cancelled")
		must(t, r.Cancel(t.Context(), "cancelled"))
		old.start(t).wait(t)
		s.want(t, get(t, r, "cancelled"), saga.Compensated, "")

		ids := []string{"old", "new"}
		for i := range 20 {
			ids = append(ids, fmt.Sprint("order-", i))
			startTx(t, db, r, ids[len(ids)-1])
		}
		s.want(t, get(t, r, "new"), saga.Completed, "pay reserve ship")
		both := []*process{old.start(t), current.start(t)}
		for _, p := range both {
			p.wait(t)
		}
		for _, id := range ids {
			s.want(t, get(t, r, id), saga.Completed, "pay reserve ship")
		}
	}})
}

func TestTablesThatCannotBeChangedServeEveryCall(t *testing.T) {
	d, s, log := testdb.PostgreSQL(t), newShop(t, terms{}), new(logbook)
	dump, err := os.ReadFile("testdata/v1.sql")
	must(t, err)
	owner, role := open(t, d), "sagas_"+strings.ToLower(rand.Text())
	var schema string
	must(t, owner.QueryRowContext(t.Context(), "SELECT current_schema()").Scan(&schema))
	execute(t, owner, string(dump)+fmt.Sprintf(`; DELETE FROM saferetry_saga; CREATE ROLE %[1]s; GRANT USAGE ON SCHEMA %[2]s TO %[1]s;
		GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA %[2]s TO %[1]s`, role, schema))
	defer execute(t, owner, fmt.Sprintf("DROP OWNED BY %[1]s; DROP ROLE %[1]s", role))

	d.DSN += "&role=" + role
	db := open(t, d)
	r := runnerOn(t, db, d, s.config(), log.option())
	startTx(t, db, r, "order-9")
	startTx(t, db, r, "cancelled")
	must(t, r.Cancel(t.Context(), "cancelled"))
	defer work(t, r)()
	s.want(t, await(t, r, "order-9"), saga.Completed, "pay reserve ship")
	s.want(t, await(t, r, "cancelled"), saga.Compensated, "")
	if !log.has("index of due sagas") {
		t.Error("the missing index was not logged")
	}
}
