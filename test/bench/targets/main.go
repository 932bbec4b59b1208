// Targets reads benchmark results on its standard input, and prints the median
// ratios between clients and our targets. It fails if a call allocates more than it may;
// times vary too much between runs to fail on.
package main

import (
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"slices"
	"text/tabwriter"

	"golang.org/x/perf/benchfmt"
)

func main() {
	log.SetFlags(0)
	if err := report(os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

type series struct{ name, unit string }

// rounds holds one figure from each round. Figures are compared within a round,
// since the machine's speed drifts between them.
type rounds []float64

func (a rounds) with(b rounds, op func(a, b float64) float64) rounds {
	paired := make(rounds, min(len(a), len(b)))
	for i := range paired {
		paired[i] = op(a[i], b[i])
	}
	return paired
}

func (a rounds) over(b rounds) rounds {
	return a.with(b, func(a, b float64) float64 { return a / b })
}

// median is NaN for a benchmark that did not run, which misses every target.
func (a rounds) median() float64 {
	values := slices.Sorted(slices.Values(a))
	if len(values) == 0 {
		return math.NaN()
	}
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

type results map[series]rounds

func (r results) added(row, client, unit string) rounds {
	return r[series{row + "/client=" + client, unit}].with(r[series{row + "/client=net-http", unit}], func(a, b float64) float64 { return a - b })
}

// timeAdded returns what a client adds to a POST, as a share of what failsafe-go adds.
func (r results) timeAdded(client string) float64 {
	return r.added("Stub/POST", client, "sec/op").over(r.added("Stub/POST", "failsafe", "sec/op")).median()
}

func (r results) timeRatio(over, under string) float64 {
	return r[series{over, "sec/op"}].over(r[series{under, "sec/op"}]).median()
}

func read(in io.Reader) (results, error) {
	all, reader := results{}, benchfmt.NewReader(in, "input")
	for reader.Scan() {
		result, ok := reader.Result().(*benchfmt.Result)
		if !ok {
			continue
		}
		base, parts := result.Name.Parts()
		name := string(base)
		for _, part := range parts {
			if part[0] == '/' { // the other kind is the number of cores
				name += string(part)
			}
		}
		for _, v := range result.Values {
			all[series{name, v.Unit}] = append(all[series{name, v.Unit}], v.Value)
		}
	}
	return all, reader.Err()
}

func report(in io.Reader, out io.Writer) error {
	r, err := read(in)
	if err != nil {
		return err
	}
	const crowd = "Loopback/callers=64/client="
	table, missed := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), 0
	fmt.Fprintln(table, "\ttime added to a POST, over failsafe-go's\tshare of throughput, 64 callers")
	for _, client := range []string{"floor", "saferetry", "failsafe", "retryablehttp", "resty"} {
		fmt.Fprintf(table, "%s\t%.2f\t%.2f\n", client, r.timeAdded(client), r.timeRatio(crowd+"net-http", crowd+client))
	}
	fmt.Fprintln(table)
	for _, t := range []struct {
		name        string
		got, atMost float64
		firm        bool // it repeats exactly, so a miss fails the run
	}{
		{"time added to a POST, over failsafe-go's", r.timeAdded("saferetry"), 0.45, false},
		{"KiB added to a POST", r.added("Stub/POST", "saferetry", "B/op").median() / 1024, 1.5, false},
		{"KiB added to a POST, which must not grow", r.added("Stub/POST", "saferetry", "B/op").median() / 1024, 2.2, true},
		{"allocations added to a POST", r.added("Stub/POST", "saferetry", "allocs/op").median(), 8, true},
		{"allocations added to a GET", r.added("Stub/GET", "saferetry", "allocs/op").median(), 7, true},
		{"allocations added over loopback", r.added("Loopback/callers=1", "saferetry", "allocs/op").median(), 18, true},
		{"share of the floor's throughput lost, 64 callers", 1 - r.timeRatio(crowd+"floor", crowd+"saferetry"), 0.05, false},
		{"time added with every feature, over failsafe-go's with its adaptive limiter",
			r.added("Features", "saferetry", "sec/op").over(r.added("Features", "failsafe", "sec/op")).median(), 1, false},
		{"cost with 1,000 hosts, over 10", r.timeRatio("Scale/hosts=1000", "Scale/hosts=10"), 1.25, false},
		{"cost with 1,000 routes, over 10", r.timeRatio("Scale/routes=1000", "Scale/routes=10"), 1.25, false},
		{"cost with 640 callers, over 64", r.timeRatio("Scale/callers=640", "Scale/callers=64"), 1.25, false},
	} {
		verdict := "met"
		if !(t.got <= t.atMost) {
			verdict = "MISSED"
			if t.firm {
				missed++
			}
		}
		fmt.Fprintf(table, "%s\t%.2f\tat most %v\t%s\n", t.name, t.got, t.atMost, verdict)
	}
	if err := table.Flush(); err != nil || missed == 0 {
		return err
	}
	return fmt.Errorf("%d targets for memory missed", missed)
}
