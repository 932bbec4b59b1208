package main

import (
	"errors"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/saferetry/saferetry/policy"
)

// A rule is something that must never be true of a call.
type rule struct {
	name   string
	broken func(e entry) bool
}

var rules = [...]rule{
	{"applied twice", func(e entry) bool { return e.applied > 1 }},
	{"applied, but reported as not", func(e entry) bool {
		return e.applied > 0 && (e.told == policy.Transient || e.told == policy.Permanent)
	}},
	{"not applied, but reported as succeeded", func(e entry) bool { return e.applied == 0 && e.told == policy.Succeeded }},
	{"sent more often than reported or allowed", func(e entry) bool { return e.arrivals > e.attempts || e.attempts > maxAttempts }},
	{"sent with another key or body", func(e entry) bool { return e.changed }},
}

// A row sums up one lane, or all of them.
type row struct {
	name                    string
	calls, bodiless         int
	requestCuts, answerCuts int64
	arrivals, applied       int
	succeeded, notApplied   int
	unknown, unknownApplied int
}

type totals struct {
	lanes      []row
	all        row
	violations [len(rules)]struct {
		count int
		first string
	}
}

func reconcile(book *ledger, lanes []*lane, seed uint64) totals {
	t := totals{all: row{name: "all"}}
	for _, l := range lanes {
		r := row{name: l.String(), requestCuts: l.cutter.requestCuts.Load(), answerCuts: l.cutter.answerCuts.Load()}
		t.lanes = append(t.lanes, r)
		t.all.requestCuts += r.requestCuts
		t.all.answerCuts += r.answerCuts
	}
	book.mu.Lock()
	defer book.mu.Unlock()
	for id, e := range book.entries {
		w, lane := writeOf(seed, id), &t.lanes[id%len(lanes)]
		lane.add(w, e)
		t.all.add(w, e)
		for i, r := range rules {
			if v := &t.violations[i]; r.broken(e) {
				if v.count++; v.count == 1 {
					v.first = fmt.Sprintf("call %d (%s, %d bytes, streamed %v, deadline %v): %d arrivals, applied %d times, told %v after %d attempts",
						id, lane.name, len(w.body), w.streamed, w.deadline, e.arrivals, e.applied, e.told, e.attempts)
				}
			}
		}
	}
	return t
}

func (r *row) add(w write, e entry) {
	r.calls++
	r.arrivals += int(e.arrivals)
	r.applied += int(e.applied)
	if w.body == nil {
		r.bodiless++
	}
	switch e.told {
	case policy.Succeeded:
		r.succeeded++
	case policy.Unknown:
		r.unknown++
		r.unknownApplied += min(int(e.applied), 1)
	default:
		r.notApplied++
	}
}

func (t totals) print(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "\n\t\twithout\tcuts in\tcuts in\t\t\ttold\ttold not\ttold\tof those,\t\n",
		"\tcalls\ta body\trequests\tanswers\tarrivals\tapplied\tsucceeded\tapplied\tunknown\tapplied\t\n")
	for _, r := range append(t.lanes, t.all) {
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t\n", r.name, r.calls, r.bodiless,
			r.requestCuts, r.answerCuts, r.arrivals, r.applied, r.succeeded, r.notApplied, r.unknown, r.unknownApplied)
	}
	table.Flush()
	fmt.Fprintln(w)
	for i, r := range rules {
		fmt.Fprintf(w, "%s: %d\n", r.name, t.violations[i].count)
	}
}

// err also fails a run that kept the rules only because so little happened.
func (t totals) err() error {
	var errs []error
	for i, v := range t.violations {
		if v.count > 0 {
			errs = append(errs, fmt.Errorf("%d calls were %s; the first is %s", v.count, rules[i].name, v.first))
		}
	}
	for _, r := range t.lanes {
		if r.succeeded < r.calls/2 {
			errs = append(errs, fmt.Errorf("%s: only %d of %d calls succeeded, which proves little", r.name, r.succeeded, r.calls))
		}
	}
	if t.all.requestCuts == 0 || t.all.answerCuts == 0 {
		errs = append(errs, errors.New("connections were not cut in both directions, which proves little"))
	}
	return errors.Join(errs...)
}
