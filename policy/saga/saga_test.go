package saga_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
)

func TestNewNamesWhatIsWrong(t *testing.T) {
	for want, change := range map[string]func(*config){
		"name is 0 bytes long":           func(c *config) { c.Name = "" },
		"name is 256 bytes long":         func(c *config) { c.Steps[0].Name = strings.Repeat("x", 256) },
		"no control characters":          func(c *config) { c.Steps[0].Name = "a\x00" },
		"the number of steps is 0":       func(c *config) { c.Steps = nil },
		"the number of steps is 102":     func(c *config) { c.Steps = slices.Repeat(c.Steps, 34) },
		"timeout is -1s":                 func(c *config) { c.Timeout = -time.Second },
		"they would share a key":         func(c *config) { c.Steps[1].Name = "pay" },
		`step "ship": it has no Do`:      func(c *config) { c.Steps[2].Do = nil },
		"but no Undo":                    func(c *config) { c.Steps[2].UndoPolicy = &policy.Policy{} },
		"settle is -1s":                  func(c *config) { c.Steps[0].Settle = -time.Second },
		"policy: retry.maxAttempts":      func(c *config) { c.Steps[0].Policy.Retry.MaxAttempts = -1 },
		"undo policy: retry.maxAttempts": func(c *config) { c.Steps[0].UndoPolicy = &policy.Policy{Retry: policy.Retries{MaxAttempts: -1}} },
		"the lesser of timeout.attempt": func(c *config) {
			c.Steps[0].Policy.Timeout = policy.Timeouts{Total: policy.Forever, Attempt: policy.Forever}
		},
	} {
		c := new(shop).checkout()
		change(&c)
		_, err := saga.New(c)
		wantError(t, err, want)
	}
}

func oneStep[T any]() (*saga.Saga[T], error) {
	return saga.New(saga.Config[T]{Name: "n", Steps: []saga.Step[T]{{Name: "s", Do: func(context.Context, *T) error { return nil }}}})
}

func TestDataThatJSONWouldDropIsRefused(t *testing.T) {
	type line struct{ charge string }
	_, err := oneStep[struct{ Lines []*line }]()
	wantError(t, err, "field charge")
	_ = line{}.charge

	type tree struct {
		order
		At       time.Time
		Children []tree
	}
	if _, err := oneStep[tree](); err != nil {
		t.Error(err)
	}
}

func TestBadInputRunsNothing(t *testing.T) {
	s := define(t, new(shop).checkout()) // it has no client, so a run would halt
	huge := order{Receipts: map[string]string{"x": strings.Repeat("x", 256<<10)}}
	for _, c := range []struct {
		id   string
		data order
		want string
	}{
		{"", order{}, "id is 0 bytes"},
		{strings.Repeat("x", 256), order{}, "id is 256 bytes"},
		{"\xff", order{}, "want UTF-8"},
		{"order-9", huge, "keep a reference to it instead"},
	} {
		_, err := s.Run(t.Context(), c.id, c.data)
		wantError(t, err, c.want)
		if policy.OutcomeOf(err) != policy.Permanent {
			t.Errorf("%v is %v, want permanent", err, policy.OutcomeOf(err))
		}
	}
}

func TestFindingsAreText(t *testing.T) {
	for want, name := range map[saga.Finding]string{saga.Undecided: "undecided", saga.Applied: "applied", saga.Failed: "failed", saga.NotFound: "not found"} {
		var got saga.Finding
		text, _ := want.MarshalText()
		if err := got.UnmarshalText(text); err != nil || got != want || string(text) != name {
			t.Errorf("%q became %q and %v, %v", name, text, got, err)
		}
	}
	wantError(t, new(saga.Finding).UnmarshalText([]byte("paid")), `finding is "paid"`)
}
