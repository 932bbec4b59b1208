package main

import (
	"fmt"
	"io"
	"text/tabwriter"
)

func printTable(out io.Writer, results []result) {
	fmt.Fprintln(out, "load: requests offered for each call; served: calls that succeeded; recovery: time after the trouble ends")
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for i, r := range results {
		if i == 0 || r.layout != results[i-1].layout {
			fmt.Fprintf(table, "\n%s\tsurge: load\tserved\trecovery\toutage: load\tserved\trecovery\tflaky: load\tserved\tduring the surge: critical\tquiet tenants\n", r.layout.name)
		}
		t := r.median()
		fmt.Fprintf(table, "  %s", r.contender)
		for _, during := range troubles {
			fmt.Fprintf(table, "\t%.2f\t%.1f%%", t.load(during), t.served(during))
			if during.watched > during.to {
				fmt.Fprintf(table, "\t%s", recovered(t, during))
			}
		}
		fmt.Fprintf(table, "\t%.1f%%\t%.1f%%\n", t.critical.served(), t.quiet.served())
	}
	table.Flush()
}

func recovered(t *tally, after trouble) string {
	if took, ok := t.recovery(after); ok {
		return fmt.Sprintf("%d s", took)
	}
	return "still down"
}

func printHangTable(out io.Writer, results []hangResult) {
	fmt.Fprintf(out, "\nkeyed writes to %d hosts, while one of them hangs for %d s\n", len(hosts), hang.to-hang.from)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for i, r := range results {
		if i == 0 || r.layout != results[i-1].layout {
			fmt.Fprintf(table, "\n%s\tserved\tsick host's share of requests\n", r.layout.name)
		}
		fmt.Fprintf(table, "  %s\t%.1f%%\t%.1f%%\n", r.spreader, r.median.calls.served(), r.median.sickShare())
	}
	table.Flush()
}
