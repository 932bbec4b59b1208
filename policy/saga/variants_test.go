package saga_test

import (
	"encoding/json"
	"slices"
	"testing"
)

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
