// Soak makes a million writes through the chain, over loopback connections that
// a proxy cuts at random bytes in both directions, and then sets the servers'
// ledger against what each caller was told.
//
// It fails if a write was applied twice, reported falsely, resent unseen or
// changed on the way, or if the heap, the goroutines or the descriptors grew
// between the first tenth of the run and its end.
package main

import (
	"flag"
	"fmt"
	"os"
)

func main() {
	s := defaultSoak()
	flag.IntVar(&s.calls, "calls", s.calls, "how many calls to make")
	flag.Uint64Var(&s.seed, "seed", s.seed, "selects the calls and the cuts; which call meets which cut is up to the scheduler")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "soak: unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}
	if _, err := s.run(os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}
