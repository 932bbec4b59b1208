package saga_test

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestAValueThatAStepChangesDoesNotNameItsItem(t *testing.T) {
	type line struct {
		SKU, Size string
		Qty       int
	}
	type newLine struct {
		line
		Hold string
	}
	lines := []newLine{{line{"shirt", "M", 3}, "shirt-M"}, {line{"shirt", "L", 2}, "shirt-L"}, {line{"cap", "M", 5}, "cap-M"}, {line{"cap", "L", 7}, "cap-L"}}
	warehouse := transporttest.Config{IgnoreKeys: true}.NewServer(t)
	newer, _ := saga.New(saga.Config[[]newLine]{Name: "n", Steps: []saga.Step[[]newLine]{
		{Name: "trim", Do: func(context.Context, *[]newLine) error { return nil }},
		{Name: "ship", Do: func(_ context.Context, l *[]newLine) error {
			text, _ := json.Marshal((*l)[0])
			resp, err := http.Post(warehouse.URL, "application/json", strings.NewReader(string(text)))
			if err != nil {
				return err
			}
			return resp.Body.Close()
		}},
	}})
	older, _ := saga.New(saga.Config[[]line]{Name: "n", Steps: []saga.Step[[]line]{
		{Name: "trim", Do: func(_ context.Context, l *[]line) error { (*l)[0].Qty--; (*l)[1].Qty--; return nil }}, // stock is short
		{Name: "ship", Do: func(context.Context, *[]line) error { return http.ErrNotSupported }},
	}})
	state, _ := newer.Start("id", lines, time.Now())
	rep, err := newer.Resume(t.Context(), older.Advance(t.Context(), state, time.Now()))
	if err != nil {
		t.Fatal(err)
	}
	lines[0].Qty, lines[1].Qty = 2, 1
	if shipped := warehouse.Arrivals()[0].Body; !slices.Equal(rep.Data, lines) || !strings.Contains(shipped, "shirt-M") {
		t.Errorf("shipped %s, and the data is %v; want %v", shipped, rep.Data, lines)
	}
}

func TestItemsAreToldApartBySeveralFieldsTogether(t *testing.T) {
	type line struct {
		SKU, Size string
		Packed    bool
	}
	type newLine struct {
		line
		Hold string
	}
	for name, change := range map[string]func([]line) []line{
		"a line is added": func(l []line) []line { return append(l, line{SKU: "postage"}) },
		"they are sorted": func(l []line) []line { slices.Reverse(l); return l },
	} {
		held := map[string]string{} // the warehouse's ledger
		var lines []newLine
		for _, l := range []line{{SKU: "shirt", Size: "M"}, {SKU: "shirt", Size: "L"}, {SKU: "cap", Size: "M"}, {SKU: "cap", Size: "L"}} {
			lines, held["hold-"+l.SKU+l.Size] = append(lines, newLine{l, "hold-" + l.SKU + l.Size}), l.SKU+l.Size
		}
		text, _ := json.Marshal(lines)
		after := dataAfter(t, string(text), func(l *[]line) {
			for i := range *l {
				(*l)[i].Packed = true
			}
			*l = change(*l)
		})
		lines = nil
		_ = json.Unmarshal([]byte(after), &lines)
		for _, l := range lines {
			if l.SKU != "postage" && held[l.Hold] != l.SKU+l.Size {
				t.Errorf("%s: %s %s has the hold %q", name, l.SKU, l.Size, l.Hold)
			}
		}
	}
}
