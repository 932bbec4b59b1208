package sagasql_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/test/testdb"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// course is the way that a saga takes when it is left alone.
type course struct {
	sends   []string
	status  saga.Status
	applied string
}

var (
	forwards = course{[]string{"pay", "reserve", "ship"}, saga.Completed, "pay reserve ship"}
	undoing  = course{[]string{"pay", "reserve", "ship", "undo reserve", "undo pay"}, saga.Compensated, "pay reserve release refund"}
)

func TestKilledAtEveryBoundary(t *testing.T) {
	t.Parallel()
	tests := map[string]databaseTest{}
	for name, c := range map[string]struct {
		terms  terms
		course course
		halts  []string // the sends around which a kill needs a person
	}{
		"inquiry/forwards": {terms{Inquires: true}, forwards, nil},
		"inquiry/undoing":  {terms{Inquires: true}, undoing, nil},
		"keyed/forwards":   {terms{Keyed: true}, forwards, nil},
		// That a repeat is rejected says nothing of the first request.
		"keyed/undoing":    {terms{Keyed: true}, undoing, []string{"ship"}},
		"neither/forwards": {terms{}, forwards, forwards.sends},
		"neither/undoing":  {terms{}, undoing, undoing.sends},
	} {
		tests[name] = func(t *testing.T, d testdb.Database) {
			s := newShop(t, c.terms)
			if c.course.status == saga.Compensated {
				s.Carrier = transporttest.Config{Plan: transporttest.Plan{Mix: map[fault]float64{rejected: 1}}}.NewServer(t).URL
			}
			r := newRunner(t, d, s.config())
			killed := s.killEverywhere(t, d)
			saves := 1 // before each send: its claim, and the key store of a keyed write
			if c.terms.Keyed {
				saves++
			}
			if want := 2 * (saves*len(c.course.sends) + 1); killed != want {
				t.Fatalf("met %d boundaries, want %d: one each side of every save", killed, want)
			}
			job{Database: d, Terms: s.terms}.start(t).wait(t)

			if _, err := r.Get(t.Context(), idAt(1)); err == nil || s.applied(idAt(1)) != "" {
				t.Errorf("killed before its first save, the saga is stored or has applied %q", s.applied(idAt(1)))
			}
			for at := 2; at <= killed; at++ {
				rep := get(t, r, idAt(at))
				if send := (at/2 - 1) / saves; send < len(c.course.sends) && slices.Contains(c.halts, c.course.sends[send]) {
					rep = s.resolveTruthfully(t, r, rep, c.course.sends[send])
				}
				s.want(t, rep, c.course.status, c.course.applied)
			}
		}
	}
	together(t, tests)
}

func idAt(boundary int) string { return fmt.Sprint("killed-at-", boundary) }

// spawning keeps the children from starving each other of their runs' time.
var spawning = make(chan struct{}, 2)

// killEverywhere kills one process at each boundary in turn, until one gets
// through, and returns how many it killed.
func (s *shop) killEverywhere(t *testing.T, d testdb.Database) (killed int) {
	spawning <- struct{}{}
	defer func() { <-spawning }()
	for (job{Database: d, Terms: s.terms, ID: idAt(killed + 1), KillAt: killed + 1}).start(t).wait(t) {
		killed++
	}
	return killed
}

func (s *shop) resolveTruthfully(t *testing.T, r *runner, rep report, send string) report {
	t.Helper()
	if rep.Halt == nil {
		t.Fatalf("want a halt at %s, got %v", send, rep)
	}
	op := rep.Halt.Operation
	if op.Undo && send != "undo "+op.Step || !op.Undo && send != op.Step {
		t.Fatalf("want a halt at %s, got %v", send, rep)
	}
	rep, _ = r.Resolve(t.Context(), rep.ID, answer{Halt: rep.Halt.Number, Finding: s.truth(op.Key)})
	return rep
}
