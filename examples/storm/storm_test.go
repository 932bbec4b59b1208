package main

import (
	"bytes"
	"encoding/xml"
	"errors"
	"flag"
	"io"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/saferetry/saferetry/policy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func stormOf(t *testing.T, name string, l layout) *tally {
	i := slices.IndexFunc(contenders, func(c contender) bool { return c.name == name })
	return measure(t, contenders[i], l, 1).median()
}

var allStorms = flag.Bool("all", false, "also run the storms of the peers and of a bulkhead")

func needAllStorms(t *testing.T) {
	if !*allStorms {
		t.Skip("needs -all")
	}
}

// Jitter is not seeded, so the margins here allow for the spread between runs.
func TestOurDefaultsRideOutTheStorm(t *testing.T) {
	for i, leastInSurge := range []float64{77.5, 71.5} {
		t.Run(layouts[i].name, func(t *testing.T) {
			ours := stormOf(t, "saferetry", layouts[i])
			for during, least := range map[trouble]float64{surge: leastInSurge, outage: 56, flaky: 98} {
				if served := ours.served(during); served < least {
					t.Errorf("%s: %.1f%% served, want %v%%", during.name, served, least)
				}
			}
			for _, after := range []trouble{surge, outage} {
				if took, ok := ours.recovery(after); !ok || took > 2 {
					t.Errorf("recovery after the %s: %s", after.name, recovered(ours, after))
				}
			}
			if load := ours.load(surge); load > 1 {
				t.Errorf("the surge met %.2f requests a call", load)
			}
		})
	}
}

func TestTheAdaptiveLimitServesTheSurgeAndItsCriticalCalls(t *testing.T) {
	ours := stormOf(t, "saferetry, adaptive", layouts[0])
	if ours.served(surge) < 87 || ours.critical.served() < 99 || ours.quiet.served() < 99 {
		t.Errorf("%.1f%% served; %.1f%% of critical calls, %.1f%% of quiet tenants'", ours.served(surge), ours.critical.served(), ours.quiet.served())
	}
}

func TestRetriesWithNoBreakerKeepTheServerDown(t *testing.T) {
	needAllStorms(t)
	storm := stormOf(t, "go-retryablehttp", layouts[0])
	if took, ok := storm.recovery(surge); ok || storm.load(surge) < 2 {
		t.Errorf("recovered: %v (%d s), at %.2f requests a call", ok, took, storm.load(surge))
	}
}

func TestOurDefaultsKeepUpWithATunedPeer(t *testing.T) {
	needAllStorms(t)
	for _, l := range layouts {
		ours, peer := stormOf(t, "saferetry", l), stormOf(t, "failsafe-go", l)
		for _, during := range troubles {
			if ours.served(during) < peer.served(during)-1.5 {
				t.Errorf("%s, %s: we served %.1f%%, and failsafe-go %.1f%%", l.name, during.name, ours.served(during), peer.served(during))
			}
		}
	}
}

func TestBulkheadKeepsTheQueueShort(t *testing.T) {
	needAllStorms(t)
	bounded := contender{transport: withSaferetry(policy.Bulkhead{MaxInFlight: 200})}
	served := measure(t, bounded, layouts[0], 1).median().served(surge)
	t.Logf("%.1f%% of calls served in the surge", served)
	if served < 88 {
		t.Error("want 88% or more")
	}
}

// failingIn returns a tally of 100 calls a second, of which 6 fail in the given seconds.
func failingIn(bad ...int) *tally {
	t := &tally{critical: group{4, 3}, quiet: group{2, 1}}
	for second := range seconds {
		t.calls[second], t.offered[second], t.useful[second] = 100, 150, 100
	}
	for _, second := range bad {
		t.failed[second], t.useful[second] = 6, 94
	}
	return t
}

func TestRecoveryMustLast(t *testing.T) {
	for want, storm := range map[string]*tally{
		"0 s":        failingIn(surge.from, surge.to-1),
		"2 s":        failingIn(surge.to, surge.to+1),
		"8 s":        failingIn(surge.to, surge.to+7),
		"still down": failingIn(surge.watched - 5),
	} {
		if got := recovered(storm, surge); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestTableAndChartShowTheTally(t *testing.T) {
	results := []result{{layouts[0], "<one> & only", []*tally{failingIn(outage.from, outage.to)}}}

	var table strings.Builder
	printTable(&table, results)
	const row = "<one> & only 1.50 100.0% 0 s 1.50 99.5% 1 s 1.50 100.0% 75.0% 50.0%"
	if got := strings.Join(strings.Fields(table.String()), " "); !strings.HasSuffix(got, row) {
		t.Errorf("got %s, want the row %s", got, row)
	}

	var text strings.Builder
	for svg := xml.NewDecoder(bytes.NewReader(drawChart(results))); ; {
		token, err := svg.Token()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			t.Fatal(err)
		}
		if data, ok := token.(xml.CharData); ok {
			text.Write(data)
		}
	}
	if !strings.Contains(text.String(), "<one> & only") {
		t.Errorf("the chart does not name its contender:\n%s", &text)
	}
}
