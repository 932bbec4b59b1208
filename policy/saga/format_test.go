package saga_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
)

// samples were stored by a release, and must never be changed. Each
// comes with the end that it reaches, and what it sends on the way.
var samples = map[string]struct {
	status saga.Status
	ledger string
}{
	"new":          {saga.Completed, "pay reserve ship"},
	"retrying":     {saga.Completed, "reserve ship"},
	"interrupted":  {saga.Completed, "reserve? reserve ship"},
	"cancelled":    {saga.Compensated, "release refund"},
	"halted":       {saga.Halted, ""},
	"compensating": {saga.Compensated, "refund"},
	"completed":    {saga.Completed, ""},
	"compensated":  {saga.Compensated, ""},

	// These have the fields that were added to version 1.
	"ticketed":    {saga.Completed, "reserve? reserve ship"},
	"unkeyed":     {saga.Completed, "pay reserve ship"},
	"handed-over": {saga.Completed, "ship"},
}

func sample(t testing.TB, name string) string {
	t.Helper()
	var compact bytes.Buffer
	text, err := os.ReadFile(filepath.Join("testdata", "v1", name+".json"))
	if err == nil {
		err = json.Compact(&compact, text)
	}
	if err != nil {
		t.Fatal(err)
	}
	return compact.String()
}

func TestVersion1StatesStillRun(t *testing.T) {
	const payKey = "2444f2e4-779a-8e3f-8507-a11e92cd2bfd"
	for name, want := range samples {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var state saga.State
				if err := state.UnmarshalJSON([]byte(sample(t, name))); err != nil {
					t.Fatal(err)
				}
				if again, _ := state.MarshalJSON(); string(again) != sample(t, name) {
					t.Errorf("it is stored again as %s", again)
				}
				api := newShop(t, true)
				rep := resume(t, define(t, api.checkout(inquiries)), state)
				api.want(t, rep, want.status, want.ledger)
				if got := rep.Operations[0].Key; got != payKey {
					t.Errorf("the payment's key is now %s", got)
				}
			})
		})
	}
}

func TestAStateThatContradictsItselfIsRefused(t *testing.T) {
	for _, c := range []struct{ sample, from, to, want string }{
		{"new", `{"version"`, `{version`, "invalid character"},
		{"new", `"version":1,`, ``, "version is 0"},
		{"new", `"id":"order-9"`, `"id":""`, "id is 0 bytes"},
		{"new", `"at":0`, `"at":-1`, "at is -1"},
		{"new", `"at":0`, `"at":1`, `step "pay" does not fit`},
		{"new", `"ship"`, `"pay"`, `step "pay" does not fit`},
		{"new", `"next":"run"`, `"next":"ask"`, `next is "ask"`},
		{"new", `"limit":10000000000`, `"limit":0`, "limit is 0s"},
		{"new", `"data"`, `"other"`, "no data"},
		{"retrying", `"at":1`, `"at":0`, `step "reserve" does not fit`},
		{"retrying", `"transient"`, `"fine"`, `outcome is "fine"`},
		{"ticketed", `"ticket1.`, `"ticket1.A`, "ticket is damaged"},
		{"ticketed", `"order-9"`, `"order-8"`, "another operation"},
		{"halted", `"halts":1`, `"halts":0`, "no number"},
		{"compensating", `"undoing":true`, `"undoing":false`, "disagree"},
		{"compensating", `"permanent"`, `"unknown"`, `step "ship" does not fit`},
		{"completed", `"at":3`, `"at":3,"halt":{"reason":"panic"}`, "both finished and halted"},
	} {
		var state saga.State
		err := state.UnmarshalJSON([]byte(strings.Replace(sample(t, c.sample), c.from, c.to, 1)))
		wantError(t, err, c.want)
		if errors.Is(err, saga.ErrNewer) || state.Status() != saga.Halted {
			t.Errorf("%s gave %v and a state that is %s", c.to, err, state.Status())
		}
	}
}

func TestALaterFormatIsNotTakenForCorruption(t *testing.T) {
	for _, text := range []string{`{"version":2}`, `{"deadline":7,"steps":{},"version":2}`} {
		if err := new(saga.State).UnmarshalJSON([]byte(text)); !errors.Is(err, saga.ErrNewer) {
			t.Errorf("%s gave %v, want ErrNewer", text, err)
		}
	}
}

// FuzzState checks that whatever is accepted can be run to an end, stays
// readable, and never runs an operation that it records as done.
func FuzzState(f *testing.F) {
	for name := range samples {
		f.Add([]byte(sample(f, name)))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var state saga.State
		if state.UnmarshalJSON(text) != nil {
			return
		}
		runs := map[string]int{}
		c := config{Name: "checkout"}
		for _, name := range []string{"pay", "reserve", "ship"} {
			c.Steps = append(c.Steps, saga.Step[order]{
				Name: name,
				Do:   func(context.Context, *order) error { runs[name+" false"]++; return nil },
				Undo: func(context.Context, *order) error { runs[name+" true"]++; return nil },
			})
		}
		s := define(t, c)
		before := s.Report(state)
		_ = before.String()
		stored(t, state.Interrupted(time.Now()))
		for moves := 0; state.Status().Active(); moves++ {
			if moves > 20 {
				t.Fatalf("it does not end: %v", s.Report(state))
			}
			now := time.Now()
			if now.Before(state.Due()) {
				now = state.Due()
			}
			state = stored(t, s.Advance(t.Context(), state, now))
		}
		for _, o := range before.Operations {
			if n := runs[fmt.Sprint(o.Step, " ", o.Undo)]; n > 0 && (o.Outcome == policy.Succeeded || o.Outcome == policy.Unknown) {
				t.Errorf("%+v ran again", o)
			}
		}
		if halt := s.Report(state).Halt; halt != nil {
			for finding := range saga.NotFound + 1 {
				next, _ := s.Resolve(state, answer{Halt: halt.Number, Finding: finding}, time.Now())
				stored(t, next)
			}
		}
	})
}
