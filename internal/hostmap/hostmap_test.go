package hostmap_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/internal/hostmap"
)

func TestWhatIsWorthLeastIsForgottenFirst(t *testing.T) {
	worths := map[string]hostmap.Worth{"idle": hostmap.Nothing, "counts": hostmap.Counts, "holds": hostmap.Holds, "pinned": hostmap.Pinned}
	kind := func(key string) string { return strings.Fields(key)[0] }
	m, forgotten := hostmap.New(func(string) int { return 0 }, func(key string, _ int) hostmap.Worth { return worths[kind(key)] }), 0
	m.SetLimit(100, func(n int) { forgotten += n })
	add := func(name string, n int) map[string]int {
		for i := range n {
			m.Get(fmt.Sprint(name, " ", i))
		}
		kept := map[string]int{}
		for key := range m.All() {
			kept[kind(key)]++
		}
		return kept
	}

	add("pinned", 10)
	add("counts", 90)
	if kept := add("idle", 1000); kept["counts"] != 90 || kept["idle"] > 13 || forgotten > 0 {
		t.Errorf("at the limit: kept %v, and forgot %d", kept, forgotten)
	}
	if kept := add("holds", 1000); kept["pinned"] != 10 || kept["counts"] > 0 || kept["holds"] > 103 || forgotten != 1090-kept["holds"] {
		t.Errorf("past it: kept %v, and forgot %d", kept, forgotten)
	}
}
