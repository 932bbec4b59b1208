// Package bench measures what a successful call costs, beside bare net/http and
// the peers. Run it with "make bench"; docs/performance.md explains the rows.
package bench
