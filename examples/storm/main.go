// Storm puts retrying clients through a surge, an outage and a flaky spell of a
// server with a queue, and shows whose retries keep it down. A second scene
// sends keyed writes to five hosts, one of which hangs. The libraries' own code
// runs, in virtual time, over simulated servers; no socket is opened.
//
//	go run . -runs 3 -chart ../../docs/storm.svg
package main

import (
	"cmp"
	"flag"
	"log"
	"os"
	"slices"
	"testing"
	"testing/synctest"
)

func main() {
	log.SetFlags(0)
	runs := flag.Int("runs", 1, "runs for each contender, of which the median by calls served in the surge, or in the hang, is shown")
	chart := flag.String("chart", "", "write the chart to this SVG `file`")
	flag.Parse()
	if *runs < 1 || flag.NArg() > 0 {
		log.Fatal("usage: storm [-runs 1 or more] [-chart file.svg]")
	}
	// Go offers virtual time only inside a test, so the program runs as one.
	testing.Main(nil, []testing.InternalTest{{Name: "storm", F: func(t *testing.T) {
		results := compare(t, *runs)
		printTable(os.Stdout, results)
		printHangTable(os.Stdout, compareHangs(t, *runs))
		if *chart != "" {
			if err := os.WriteFile(*chart, drawChart(results), 0o644); err != nil {
				log.Fatal(err)
			}
		}
		os.Exit(0)
	}}}, nil, nil)
}

// A result is the storms of one contender in one layout, worst first.
type result struct {
	layout    layout
	contender string
	storms    []*tally
}

func (r result) median() *tally { return r.storms[len(r.storms)/2] }

func compare(t *testing.T, runs int) (results []result) {
	for _, l := range layouts {
		for _, c := range contenders {
			results = append(results, measure(t, c, l, runs))
		}
	}
	return results
}

func measure(t *testing.T, c contender, l layout, runs int) result {
	r := result{layout: l, contender: c.name}
	for seed := range uint64(runs) {
		synctest.Test(t, func(*testing.T) { r.storms = append(r.storms, storm(c, l, seed)) })
	}
	slices.SortFunc(r.storms, func(a, b *tally) int { return cmp.Compare(a.served(surge), b.served(surge)) })
	return r
}
