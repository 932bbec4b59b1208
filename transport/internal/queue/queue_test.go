package queue_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/transport/internal/queue"
)

// callerOf reads a name such as "Na1": a rank, a tenant and a number.
func callerOf(name string) queue.Caller {
	ranks := map[byte]queue.Rank{'B': queue.Background, 'N': queue.Normal, 'C': queue.Critical}
	return queue.Caller{Rank: ranks[name[0]], Tenant: uint64(name[1])}
}

func queueOf(names string) *queue.Queue[string] {
	q := new(queue.Queue[string])
	for name := range strings.FieldsSeq(names) {
		q.Push(callerOf(name), name)
	}
	return q
}

func TestRanksGoFirstAndTenantsTakeTurns(t *testing.T) {
	q := queueOf("Ba1 Na1 Na2 Na3 Nb1 Nc1 Nb2 Ca1")
	q.Remove("Nc1")
	want := strings.Fields("Ca1 Na1 Nb1 Na2 Nb2 Na3 Ba1")
	listed := slices.Collect(q.All())
	var popped []string
	for q.Len() > 0 {
		popped = append(popped, q.Pop())
	}
	if !slices.Equal(listed, want) || !slices.Equal(popped, want) || q.Remove("Na1") {
		t.Errorf("listed %v and popped %v", listed, popped)
	}
}

func TestTheTenantThatHoldsLeastIsServed(t *testing.T) {
	if got := queueOf("Na1 Nb1 Nc1").PopLeast(map[uint64]int{'a': 3, 'b': 1, 'c': 2}); got != "Nb1" {
		t.Errorf("got %s", got)
	}
}

func TestWhoIsAheadAndWhoMakesRoom(t *testing.T) {
	for _, c := range []struct {
		waiting, comes string
		ahead          int
		displaced      string
	}{
		{"Na1 Na2 Na3", "Na", 3, ""},
		{"Na1 Na2 Na3", "Nb", 1, "Na3"},
		{"Na1 Na2 Nb1", "Nb", 2, ""},
		{"Na1 Ba1 Bb1 Bb2", "Ca", 0, "Bb2"},
		{"Ca1 Na1", "Ba", 2, ""},
	} {
		q := queueOf(c.waiting)
		ahead := q.Ahead(callerOf(c.comes))
		if displaced, _ := q.Displace(callerOf(c.comes)); ahead != c.ahead || displaced != c.displaced {
			t.Errorf("%+v: %d ahead, and %q displaced", c, ahead, displaced)
		}
	}
}
