package saga_test

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy/saga"
)

type item struct {
	SKU  string `json:"sku"`
	Left int    `json:"left,omitempty"`
}

// oldBasket is the data as an older version of a program knows it.
type oldBasket struct {
	Name  string          `json:"name,omitempty"`
	Top   item            `json:"top,omitzero"`
	Items []item          `json:"items,omitempty"`
	ByID  map[string]item `json:"byId,omitempty"`
}

// dataAfter runs change as the only step of a saga whose stored data is text.
func dataAfter[T any](t *testing.T, text string, change func(*T)) string {
	t.Helper()
	newer, _ := saga.New(saga.Config[json.RawMessage]{Name: "n", Steps: []saga.Step[json.RawMessage]{
		{Name: "s", Do: func(context.Context, *json.RawMessage) error { return nil }},
	}})
	older, _ := saga.New(saga.Config[T]{Name: "n", Steps: []saga.Step[T]{
		{Name: "s", Do: func(_ context.Context, data *T) error { change(data); return nil }},
	}})
	state, err := newer.Start("id", json.RawMessage(text), time.Now())
	if err != nil {
		t.Fatal(err)
	}
	rep, err := older.Resume(t.Context(), state)
	if err != nil {
		t.Fatal(err)
	}
	return string(newer.Report(stored(t, rep.State)).Data)
}

func sameJSON(a, b string) bool {
	read := func(text string) (value any) {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		_ = decoder.Decode(&value)
		return value
	}
	return reflect.DeepEqual(read(a), read(b))
}

func TestAStepKeepsTheFieldsThatItsTypeLacks(t *testing.T) {
	const two = `{"items":[{"sku":"a","hold":1},{"sku":"b","hold":2}]}`
	for name, c := range map[string]struct {
		stored string
		change func(*oldBasket)
		want   string
	}{
		"beside a change":        {`{"name":"x","charge":9007199254740993}`, func(b *oldBasket) { b.Name = "y" }, `{"name":"y","charge":9007199254740993}`},
		"beside a cleared field": {`{"name":"x","charge":1}`, func(b *oldBasket) { b.Name = "" }, `{"charge":1}`},
		"beside another case":    {`{"NAME":"x","charge":1}`, func(b *oldBasket) { b.Name = "" }, `{"charge":1}`},
		"in a struct":            {`{"top":{"hold":1}}`, func(b *oldBasket) { b.Top.SKU = "a" }, `{"top":{"sku":"a","hold":1}}`},
		"in an emptied struct":   {`{"top":{"sku":"a","hold":1}}`, func(b *oldBasket) { b.Top.SKU = "" }, `{"top":{"hold":1}}`},
		"in a map": {`{"byId":{"a":{"sku":"a","hold":1},"b":{"sku":"b","hold":2}}}`,
			func(b *oldBasket) { delete(b.ByID, "a"); b.ByID["b"] = item{"b", 3} }, `{"byId":{"b":{"sku":"b","left":3,"hold":2}}}`},
		"in a list that grows": {two, func(b *oldBasket) { b.Items = append([]item{{SKU: "c"}}, b.Items...) },
			`{"items":[{"sku":"c"},{"sku":"a","hold":1},{"sku":"b","hold":2}]}`},
		"in a list that shrinks and changes": {two, func(b *oldBasket) { b.Items = []item{{"b", 3}} }, `{"items":[{"sku":"b","left":3,"hold":2}]}`},
		"in a list that is sorted and changes": {two, func(b *oldBasket) { b.Items = []item{{"b", 3}, {"a", 4}} },
			`{"items":[{"sku":"b","left":3,"hold":2},{"sku":"a","left":4,"hold":1}]}`},
		"in a list of twins": {`{"items":[{"sku":"a","hold":1},{"sku":"a","hold":2}]}`, func(b *oldBasket) { b.Items[0].Left = 3 },
			`{"items":[{"sku":"a","left":3,"hold":1},{"sku":"a","hold":2}]}`},
		"but not in a list that is cleared": {two, func(b *oldBasket) { b.Items = nil }, `{}`},
	} {
		if got := dataAfter(t, c.stored, c.change); !sameJSON(got, c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

// migrated reads a field that it no longer writes.
type migrated struct{ Cents int }

func (m *migrated) UnmarshalJSON(text []byte) error {
	var read struct{ Cents, Euros int }
	err := json.Unmarshal(text, &read)
	m.Cents = read.Cents + 100*read.Euros
	return err
}

func TestAFieldThatIsKeptNeverOverrulesTheStep(t *testing.T) {
	if got := dataAfter(t, `{"Euros":2}`, func(m *migrated) { m.Cents++ }); got != `{"Cents":201}` {
		t.Errorf("got %s", got)
	}
}

// set is written in the order of its map, which differs from one time to the next.
type set map[string]bool

func (s set) MarshalJSON() ([]byte, error) { return json.Marshal(slices.Collect(maps.Keys(s))) }

func (s *set) UnmarshalJSON(text []byte) error {
	var members []string
	err := json.Unmarshal(text, &members)
	*s = set{}
	for _, member := range members {
		(*s)[member] = true
	}
	return err
}

func TestAFieldIsKeptBesideAValueWhoseJSONVaries(t *testing.T) {
	type basket struct {
		SKUs set
		Hold string
	}
	for range 50 {
		got := dataAfter(t, `{"SKUs":["a","b","c","d","e"],"Charge":"ch_1"}`, func(b *basket) { b.Hold = "h_1" })
		if !strings.Contains(got, `"Charge":"ch_1"`) || !strings.Contains(got, `"Hold":"h_1"`) {
			t.Fatalf("got %s, want both the charge and the hold", got)
		}
	}
}

func TestADefinitionLeavesWhatItCannotFinish(t *testing.T) {
	for name, c := range map[string]struct {
		older  func(*shop, *config)
		script []fault
		want   string
	}{
		"a later step":    {func(_ *shop, c *config) { c.Steps = c.Steps[:2] }, []fault{ok, busy}, "has no ship"},
		"an inquiry":      {func(_ *shop, c *config) { c.Steps[1].Inquire = nil }, []fault{ok, lost}, "has no inquiry for reserve"},
		"an undo":         {func(_ *shop, c *config) { c.Steps[0].Undo, c.Steps[0].InquireUndo = nil, nil }, []fault{ok, rejected}, "has no undo pay"},
		"a finished step": {func(_ *shop, c *config) { c.Steps = c.Steps[1:] }, []fault{ok, busy}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newShop(t, false, c.script...)
				newer, older := define(t, api.checkout(inquiries)), define(t, api.checkout(inquiries, c.older))
				state := advance(t, newer, start(t, newer), 2)
				err := older.Accepts(state, 10*time.Minute-1)
				if errors.Is(err, saga.ErrOtherDefinition) != (c.want != "") || err != nil && !strings.Contains(err.Error(), c.want) {
					t.Errorf("got %v, want %q", err, c.want)
				}
				if err := errors.Join(newer.Accepts(state, 0), older.Accepts(state, 10*time.Minute)); err != nil {
					t.Error(err)
				}
			})
		})
	}
}

func TestAnUndoThatWasAddedIsNotPassedOverByAnOlderDefinition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, false, ok, rejected)
		newer, older := define(t, api.checkout()), define(t, api.checkout(func(_ *shop, c *config) { c.Steps[0].Undo = nil }))
		state := advance(t, older, start(t, newer), 2)
		api.want(t, resume(t, older, state), saga.Halted, "pay (reserve)")
		api.want(t, resume(t, newer, state), saga.Compensated, "pay (reserve) refund")
	})
}

func TestAnUndoThatWasAddedHoldsForAStepThatAPersonConfirmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, false, lost, rejected)
		newer, older := define(t, api.checkout()), define(t, api.checkout(func(_ *shop, c *config) { c.Steps[0].Undo = nil }))
		state, err := newer.Resolve(resume(t, newer, start(t, older)).State, answer{Halt: 1, Finding: saga.Applied}, time.Now())
		if err != nil {
			t.Fatal(err)
		}
		api.want(t, resume(t, older, state), saga.Halted, "pay (reserve)")
	})
}

// asFirstReleased returns state without its ticket and the outlines of its steps.
func asFirstReleased(t *testing.T, state saga.State) saga.State {
	text, _ := state.MarshalJSON()
	if err := state.UnmarshalJSON([]byte(strings.NewReplacer(`"outline"`, `"dropped"`, `"ticket"`, `"dropped"`).Replace(string(text)))); err != nil {
		t.Fatal(err)
	}
	return state
}

func TestAProgramWithoutTheStepsAnswersAHalt(t *testing.T) {
	tool, _ := saga.WithoutSteps[json.RawMessage]("checkout")
	slowShipping := func(s *shop, c *config) {
		c.Steps[2].Policy.Timeout.Attempt, c.Steps[2].Policy.Timeout.Total = time.Minute, time.Minute
		c.Steps[2].Do = func(ctx context.Context, o *order) error { time.Sleep(20 * time.Second); return s.post("ship")(ctx, o) }
	}
	noRelease := func(_ *shop, c *config) { c.Steps[1].Undo = nil }
	for name, c := range map[string]struct {
		changes changes
		script  []fault
		finding saga.Finding
		status  saga.Status
		ledger  string
	}{
		"the next step keeps its timeout":    {changes{slowShipping}, []fault{ok, lost}, saga.Applied, saga.Completed, "pay reserve ship"},
		"a step with no undo is passed over": {changes{noRelease}, []fault{ok, ok, dropped}, saga.Failed, saga.Compensated, "pay reserve (ship) refund"},
		"not found":                          {nil, []fault{dropped}, saga.NotFound, saga.Completed, "(pay) pay reserve ship"},
		"not found, before it has settled":   {changes{settling}, []fault{dropped}, saga.NotFound, saga.Halted, "(pay)"},
	} {
		for _, outlined := range []bool{true, false} {
			t.Run(name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					api := newShop(t, false, c.script...)
					s := define(t, api.checkout(c.changes...))
					state := run(t, s).State
					if !outlined {
						state = asFirstReleased(t, state)
					}
					state, err := tool.Resolve(state, saga.Resolution[json.RawMessage]{Halt: 1, Finding: c.finding}, time.Now())
					if refused := outlined && c.status == saga.Halted; (err != nil) != refused {
						t.Errorf("got %v", err)
					}
					if state.Status().Active() && tool.Accepts(state, time.Hour) == nil {
						t.Error("the tool would run the saga")
					}
					api.want(t, resume(t, s, stored(t, state)), c.status, c.ledger)
				})
			})
		}
	}
	_, err := tool.Start("order-9", nil, time.Now())
	wantError(t, err, "without steps")
}

func TestASagaWithAShortTimeoutHaltsAtAStepThatIsGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, false)
		short := func(_ *shop, c *config) { c.Timeout = 5 * time.Minute }
		older, newer := define(t, api.checkout(short)), define(t, api.checkout(short, func(_ *shop, c *config) { c.Steps = c.Steps[:2] }))
		state, due := advance(t, older, start(t, older), 1), time.Now()
		for newer.Accepts(state, time.Since(due)) != nil {
			time.Sleep(time.Second)
		}
		api.want(t, resume(t, newer, state), saga.Halted, "pay reserve")
	})
}
