package sagasql_test

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/policy/saga/sqlsaga"
	"github.com/saferetry/saferetry/test/testdb"
)

// orphan stores a saga whose process died at its first step, and which is due then.
func orphan(t testing.TB, db *sql.DB, c saga.Config[order], id string, due time.Time) {
	t.Helper()
	s, err := saga.New(c)
	if err != nil {
		t.Fatal(err)
	}
	state, err := s.Start(id, order{ID: id}, due)
	if err != nil {
		t.Fatal(err)
	}
	runTime := state.Interrupted(due).Due().Sub(due)
	text, _ := state.Interrupted(due.Add(-runTime)).MarshalJSON()
	execute(t, db, fmt.Sprintf(`INSERT INTO saferetry_saga VALUES ('%s', 'checkout', 1, 'running', %d, 1, '%s')`, id, due.UnixMilli()+1, text))
}

// copyRow adds n rows like that of id.
func copyRow(t testing.TB, db *sql.DB, id string, n int) {
	t.Helper()
	execute(t, db, fmt.Sprintf(`WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
		INSERT INTO saferetry_saga SELECT id || '-' || i, saga, revision, status, due, changed, state FROM saferetry_saga, n WHERE id = '%s'`, n, id))
}

// The sample was stored by the first release, and must never be changed.
func TestAVersion1DatabaseStillOpens(t *testing.T) {
	dump, err := os.ReadFile("testdata/v1.sql")
	if err != nil {
		t.Fatal(err)
	}
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		execute(t, open(t, d), string(dump))
		s := newShop(t, terms{Keyed: true})
		r := newRunner(t, d, s.config())
		if n, err := r.Recover(t.Context()); n != 1 || err != nil {
			t.Errorf("recovered %d, %v", n, err)
		}
		s.want(t, get(t, r, "compensating"), saga.Compensated, "refund")
		s.want(t, run(t, r, "completed"), saga.Completed, "")
		rep, _ := r.Resolve(t.Context(), "halted", answer{Halt: 1, Finding: saga.Applied})
		s.want(t, rep, saga.Completed, "reserve ship")
	})
}

// The sample is what an administrator runs to add the index, and must never be changed.
func TestTheIndexOfDueSagasCanBeAddedByHand(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		s, db, log := newShop(t, terms{Keyed: true}), open(t, d), new(logbook)
		for _, name := range []string{"testdata/v1.sql", "testdata/due-v1.sql"} {
			script, err := os.ReadFile(name)
			must(t, err)
			execute(t, db, string(script))
		}
		if n, err := runnerOn(t, db, d, s.config(), log.option()).Recover(t.Context()); n != 1 || err != nil || log.has("index") {
			t.Errorf("recovered %d, %v, and logged %q", n, err, &log.text)
		}
	})
}

func TestTheSchemaCanBeAppliedByHand(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		script, err := sqlsaga.Schema(sqlsaga.Dialect(d.Dialect))
		if err != nil {
			t.Fatal(err)
		}
		execute(t, open(t, d), script)
		s := newShop(t, terms{})
		s.want(t, run(t, newRunner(t, d, s.config()), "order-9"), saga.Completed, "pay reserve ship")
	})
}

func TestACorruptRowHaltsUntilItIsRepaired(t *testing.T) {
	for name, c := range map[string]struct{ damage, repair string }{
		"not JSON":      {`'?' || state`, `substr(state, 2)`},
		"a wrong place": {`replace(state, '"at":0', '"at":2')`, `replace(state, '"at":2', '"at":0')`},
		"another row's": {`replace(state, 'bad', 'other')`, `replace(state, 'other', 'bad')`},
	} {
		t.Run(name, func(t *testing.T) {
			testdb.Each(t, func(t *testing.T, d testdb.Database) {
				s, db := newShop(t, terms{Keyed: true}), open(t, d)
				r := runnerOn(t, db, d, s.config())
				orphan(t, db, s.config(), "bad", time.Now())
				orphan(t, db, s.config(), "good", time.Now())
				execute(t, db, "UPDATE saferetry_saga SET state = "+c.damage+" WHERE id = 'bad'")

				if n, err := r.Recover(t.Context()); n != 2 || err != nil {
					t.Errorf("recovered %d, %v", n, err)
				}
				s.want(t, get(t, r, "good"), saga.Completed, "pay reserve ship")
				s.want(t, run(t, r, "bad"), saga.Halted, "")
				var listed []string
				for rep := range r.Halted(t.Context()) {
					listed = append(listed, rep.ID, string(rep.Halt.Reason))
				}
				if got := strings.Join(listed, ": "); got != "bad: corrupt state" {
					t.Errorf("listed %q", got)
				}

				execute(t, db, "UPDATE saferetry_saga SET status = 'running', state = "+c.repair+" WHERE id = 'bad'")
				if n, err := r.Recover(t.Context()); n != 1 || err != nil {
					t.Errorf("recovered %d, %v", n, err)
				}
				s.want(t, get(t, r, "bad"), saga.Completed, "pay reserve ship")
			})
		})
	}
}

func TestALaterReleasesRowIsLeftToIt(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		s, db := newShop(t, terms{Keyed: true}), open(t, d)
		r := runnerOn(t, db, d, s.config())
		orphan(t, db, s.config(), "newer", time.Now())
		orphan(t, db, s.config(), "ours", time.Now())
		execute(t, db, `UPDATE saferetry_saga SET state = '{"version":2}' WHERE id = 'newer'`)
		if n, err := r.Recover(t.Context()); n != 1 || !errors.Is(err, saga.ErrNewer) {
			t.Errorf("recovered %d, %v", n, err)
		}
		var row string
		err := db.QueryRow(`SELECT status || ' ' || state FROM saferetry_saga WHERE id = 'newer'`).Scan(&row)
		if err != nil || row != `running {"version":2}` {
			t.Errorf("the row is now %q, %v", row, err)
		}
	})
}
