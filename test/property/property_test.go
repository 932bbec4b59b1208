package property_test

import (
	"flag"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/saferetry/saferetry/policy"
)

func TestMain(m *testing.M) {
	// These are defaults: the command line is parsed afterwards.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	goleak.VerifyTestMain(m)
}

func TestInvariantsHoldInEveryScenario(t *testing.T) {
	path := filepath.Join(t.TempDir(), "body")
	if err := os.WriteFile(path, []byte(filePrefix+payload), 0o600); err != nil {
		t.Fatal(err)
	}
	seen := tally{}
	rapid.Check(t, func(t *rapid.T) {
		s := drawScenario(t)
		var r *run
		// The bubble also fails if a goroutine outlives the scenario.
		rapid.SyncTest(t, func(*rapid.T) { r = play(s, path) })
		checks := []func() error{r.atMostOnce, r.noFalseVerdict, r.noNeedlessDoubt, r.withinLimits, r.sameBytesAndKey, r.leftTidy}
		for _, check := range checks {
			if err := check(); err != nil {
				t.Fatalf("%v\n%v", err, r)
			}
		}
		seen.add(r)
	})
	if !t.Failed() {
		seen.report(t)
	}
}

func (r *run) atMostOnce() error {
	if r.api.effects > 1 {
		return fmt.Errorf("applied %d times", r.api.effects)
	}
	return nil
}

func (r *run) noFalseVerdict() error {
	for i, v := range r.verdicts {
		ofCall := v.From == "a call"
		switch {
		case r.isRead():
			if ofCall && !v.Lost && v.Outcome == policy.Unknown && !r.hasUserLayers() {
				return fmt.Errorf("verdict %d: a read is in doubt", i)
			}
		case v.Outcome == policy.Unknown:
		case v.Outcome == policy.Succeeded:
			if v.Effects == 0 {
				return fmt.Errorf("verdict %d: succeeded, but nothing was applied", i)
			}
		case ofCall && r.Loop == together: // another call may have begun since
		case r.AppliedBefore, slices.ContainsFunc(r.api.arrivals, func(a *arrival) bool { return a.Applied && a.Call <= v.Calls }):
			return fmt.Errorf("verdict %d: %v, but it was applied", i, v.Outcome)
		}
	}
	return nil
}

// noNeedlessDoubt fails a chain that would keep the invariants by always saying Unknown.
func (r *run) noNeedlessDoubt() error {
	if r.clear() && r.verdicts[len(r.verdicts)-1].Outcome == policy.Unknown {
		return fmt.Errorf("unknown, though every answer was clear")
	}
	return nil
}

// clear reports whether nothing happened that could leave a write in doubt.
func (r *run) clear() bool {
	plain := []fault{succeed, throttle, reject, decline, final, applyCut, apply303, movePath, moveHost}
	return !r.isRead() && r.Scope != resumed && r.Cancellation == "" && !r.overlaps() &&
		r.Body != failing && r.Body != stalling && (r.Body.comparable() || r.Loop != blindly) &&
		!slices.Contains(r.Layers, signingIn) && !slices.Contains(r.Layers, loggingIn) &&
		!slices.ContainsFunc(r.api.arrivals, func(a *arrival) bool { return !slices.Contains(plain, a.Fault) })
}

func (r *run) hasUserLayers() bool {
	return slices.ContainsFunc(r.Layers, func(kind layerKind) bool { return slices.Contains(userLayers, kind) })
}

func (r *run) withinLimits() error {
	perCall, writes := map[int]int{}, 0
	for _, a := range r.api.arrivals {
		if perCall[a.Call]++; a.Method != http.MethodGet {
			writes++
		}
	}
	// net/http may resend a read by itself.
	for _, a := range r.api.arrivals {
		if limit := r.Settings.MaxAttempts * r.sendsPerAttempt(); a.Method != http.MethodGet && perCall[a.Call] > limit {
			return fmt.Errorf("call %d arrived %d times, want at most %d", a.Call, perCall[a.Call], limit)
		}
	}
	last := r.verdicts[len(r.verdicts)-1]
	switch {
	case last.From != "Do" && !last.Lost && writes > last.Attempts && last.Outcome != policy.Unknown && !r.overlaps():
		return fmt.Errorf("%d writes arrived, but the report counts %d attempts", writes, last.Attempts)
	case int(r.runs.Load()) > r.Settings.MaxAttempts:
		return fmt.Errorf("the function ran %d times", r.runs.Load())
	case r.ranAfterSuccess:
		return fmt.Errorf("the function ran again after its write succeeded")
	case !r.isRead() && int(r.requests.Load()) > r.Calls:
		return fmt.Errorf("the function ran again after the chain gave up")
	}
	return nil
}

func (r *run) sameBytesAndKey() error {
	keys := map[int]string{}
	for i, a := range r.api.arrivals {
		if a.Method == http.MethodGet {
			if a.Key != "" && r.isRead() {
				return fmt.Errorf("arrival %d: a read has a key", i)
			}
			continue
		}
		group := 0 // one key for all, unless the caller brings several
		if r.Key == freshKeys {
			group = a.Call
		}
		if _, ok := keys[group]; !ok {
			keys[group] = a.Key
		}
		switch {
		case a.Whole && !a.Intact:
			return fmt.Errorf("arrival %d: another body came as whole", i)
		case a.Key != keys[group], r.Key == headerKey && a.Key != givenKey:
			return fmt.Errorf("arrival %d: the key changed", i)
		}
	}
	if last := r.verdicts[len(r.verdicts)-1]; keys[0] != "" && last.From != "Do" && !last.Lost && last.Key != keys[0] {
		return fmt.Errorf("the report names the key %q", last.Key)
	}
	return nil
}

func (r *run) leftTidy() error {
	if open := r.bodies.leftOpen(); open != 0 {
		return fmt.Errorf("%d request bodies were left open", open)
	}
	if r.changedRequest.Load() {
		return fmt.Errorf("the caller's request was changed")
	}
	for i, v := range r.verdicts {
		if err := v.Err(); err != nil && strings.Contains(err.Error(), "%!") {
			return fmt.Errorf("verdict %d: a garbled error", i)
		}
	}
	return nil
}

func (r *run) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%+v\n", *r.scenario)
	for i, a := range r.api.arrivals {
		fmt.Fprintf(&text, "arrival %d: %+v\n", i, *a)
	}
	for i, v := range r.verdicts {
		fmt.Fprintf(&text, "verdict %d: %+v\n", i, v)
	}
	return text.String()
}

// tally counts what the scenarios reached, so that a generator which has gone
// blunt fails the test.
type tally map[string]int

func (seen tally) add(r *run) {
	last := r.verdicts[len(r.verdicts)-1].Outcome
	seen["scenarios"]++
	seen["arrivals"] += len(r.api.arrivals)
	for name, reached := range map[string]bool{
		"outcome " + last.String(): true,
		"unknown and applied":      last == policy.Unknown && r.api.effects == 1,
		"unknown and not applied":  last == policy.Unknown && r.api.effects == 0,
		"every answer clear":       r.clear(),
		"sent again once applied":  r.sentAgainOnceApplied(),
	} {
		if reached {
			seen[name]++
		} else {
			seen[name] += 0
		}
	}
}

func (r *run) sentAgainOnceApplied() bool {
	first := slices.IndexFunc(r.api.arrivals, func(a *arrival) bool { return a.Applied })
	return first >= 0 && slices.ContainsFunc(r.api.arrivals[first+1:], func(a *arrival) bool { return a.Method != http.MethodGet })
}

func (seen tally) report(t *testing.T) {
	for _, outcome := range []policy.Outcome{policy.Succeeded, policy.Transient, policy.Permanent, policy.Unknown} {
		seen["outcome "+outcome.String()] += 0
	}
	for _, name := range slices.Sorted(maps.Keys(seen)) {
		t.Logf("%8d %s", seen[name], name)
		if seen["scenarios"] >= 1000 && seen[name] < seen["scenarios"]/100 {
			t.Errorf("under 1%% of the scenarios reach %q", name)
		}
	}
}
