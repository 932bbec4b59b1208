package transporttest

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/saferetry/saferetry/policy"
)

// Findings are what an [Audit] learned about an endpoint.
type Findings struct {
	// Policy fits what was seen. Its Keyed field is the verdict, and is true
	// only if every check was made and none failed, other than a check of closes.
	// Only Keyed, Key and Answers are ever set.
	Policy policy.Policy

	// Checks are those that were made, in order.
	Checks []Check

	complete bool
}

// A Check is one question that an audit put to the server.
type Check struct {
	Name   string // such as "concurrent duplicates"
	Grade  Grade
	Detail string // what happened; never a query or a body
}

// A Grade says how a server did in a [Check].
type Grade string

// The grades.
const (
	Pass Grade = "pass"
	Warn Grade = "warn" // retries are safe, but something else deserves attention
	Fail Grade = "fail" // Keyed is not true of the endpoint, or its closes cannot be trusted
)

func graded(grade Grade, format string, args ...any) (Check, error) {
	return Check{Grade: grade, Detail: fmt.Sprintf(format, args...)}, nil
}

func (f Findings) failed() *Check {
	if at := slices.IndexFunc(f.Checks, func(c Check) bool { return c.Grade == Fail }); at >= 0 {
		return &f.Checks[at]
	}
	return nil
}

// Err returns nil if every check was made and none failed, and otherwise says why not.
func (f Findings) Err() error {
	if c := f.failed(); c != nil && f.Policy.Keyed {
		return fmt.Errorf("the endpoint is Keyed, but its closes cannot be trusted: %s: %s", c.Name, c.Detail)
	} else if c != nil {
		return fmt.Errorf("the endpoint is not Keyed: %s: %s", c.Name, c.Detail)
	}
	if !f.complete {
		return errors.New("the audit did not finish, so the endpoint is not known to be Keyed")
	}
	return nil
}

// String lists the checks, then the policy as Go source.
func (f Findings) String() string {
	var b strings.Builder
	for _, c := range f.Checks {
		fmt.Fprintf(&b, "%s  %s: %s\n", c.Grade, c.Name, c.Detail)
	}
	p := f.Policy
	if p.Keyed {
		b.WriteString("p := policy.Keyed()")
	} else {
		b.WriteString("p := policy.Unkeyed()")
	}
	set := func(differs bool, field, source string) {
		if differs {
			fmt.Fprintf(&b, "\np.%s = %s", field, source)
		}
	}
	set(p.Key.Header != "", "Key.Header", fmt.Sprintf("%q", p.Key.Header))
	set(p.Key.MaxLength != 0, "Key.MaxLength", fmt.Sprint(p.Key.MaxLength))
	set(p.Key.Quoted, "Key.Quoted", "true")
	set(p.Key.SuccessOnly, "Key.SuccessOnly", "true")
	set(p.Key.Closable, "Key.Closable", "true")
	set(p.Key.Methods != policy.MethodSet{}, "Key.Methods", `policy.Methods("`+members(p.Key.Methods, `", "`)+`")`)
	set(p.Answers.InProgress != policy.StatusSet{}, "Answers.InProgress", "policy.Statuses("+members(p.Answers.InProgress, ", ")+")")
	set(p.Answers.ReplayHeader != "", "Answers.ReplayHeader", fmt.Sprintf("%q", p.Answers.ReplayHeader))
	set(p.Answers.IgnoreReplays, "Answers.IgnoreReplays", "true")
	return b.String()
}

// members joins the members of a set that prints as "[a b]".
func members(set fmt.Stringer, separator string) string {
	return strings.Join(strings.Fields(strings.Trim(set.String(), "[]")), separator)
}

// fittingPolicy turns what the checks saw into settings.
func (a *auditor) fittingPolicy(keyed bool) policy.Policy {
	p := policy.Policy{Keyed: keyed, Key: a.Key}
	if !keyed {
		return p
	}
	// PUT and DELETE are retried under any policy, but by default get no key.
	if method := a.first.req.Method; p.Key.Methods == (policy.MethodSet{}) && (method == http.MethodPut || method == http.MethodDelete) {
		p.Key.Methods = policy.Methods(http.MethodPost, http.MethodPatch, method)
	}
	// Any other 4xx to a duplicate would be read as a reason to stop trying.
	conflicts := map[int]bool{http.StatusConflict: true}
	for _, answer := range a.toDuplicates {
		if answer.status/100 == 4 && !answer.turnedAway() {
			conflicts[answer.status] = true
		}
	}
	if len(conflicts) > 1 {
		p.Answers.InProgress = policy.Statuses(slices.Collect(maps.Keys(conflicts))...)
	}
	switch marker := a.replayMarker(); {
	case a.misleads(marker):
		p.Answers.IgnoreReplays = true
	case marker != replayedHeader:
		p.Answers.ReplayHeader = marker
	}
	return p
}

// replayMarker returns the header that marked the repeat, or else the default.
func (a *auditor) replayMarker() string {
	if a.toRepeat.says(replayedHeader) {
		return replayedHeader
	}
	for _, name := range slices.Sorted(maps.Keys(a.toRepeat.header)) {
		lower := strings.ToLower(name)
		named := strings.Contains(lower, "replay") || strings.Contains(lower, "idempoten")
		if named && a.toRepeat.says(name) && !a.toFirst.says(name) {
			return name
		}
	}
	return replayedHeader
}

// misleads reports whether marker was seen on an answer that is no replay. The
// chain takes a marked 4xx as proof that nothing was applied, and every key here
// belongs to a write that was.
func (a *auditor) misleads(marker string) bool {
	rejection := func(h heard) bool { return h.status/100 == 4 && h.says(marker) }
	return a.toFirst.says(marker) || rejection(a.toChanged) || slices.ContainsFunc(a.toDuplicates, rejection)
}
