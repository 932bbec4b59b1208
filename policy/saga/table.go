package saga

import (
	"fmt"
	"strings"
	"text/tabwriter"
)

// Table says, for each action and undo, when the saga retries, compensates and
// halts. It is for people to review, and its layout may change.
func (s *Saga[T]) Table() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "OPERATION\tTRANSIENT\tPERMANENT\tUNKNOWN")
	for _, name := range s.order {
		fmt.Fprintln(table, s.actions[name].row(name, "compensate"))
		if undo := s.undos[name]; undo.run != nil {
			fmt.Fprintln(table, undo.row("undo "+name, "halt"))
		}
	}
	_ = table.Flush() // a strings.Builder takes every write
	return text.String()
}

func (t task[T]) row(label, givingUp string) string {
	retries := t.policy.Retry.MaxAttempts > 1
	transient := givingUp
	if retries {
		transient = fmt.Sprintf("retry (%d attempts), %s", t.policy.Retry.MaxAttempts, givingUp)
	}
	var unknown []string
	switch {
	case t.inquire != nil && t.settle > 0:
		unknown = append(unknown, fmt.Sprintf("inquire (settles in %v)", t.settle))
	case t.inquire != nil:
		unknown = append(unknown, "inquire")
	}
	if t.policy.Keyed && retries {
		unknown = append(unknown, "retry")
	}
	return strings.Join([]string{label, transient, givingUp, strings.Join(append(unknown, "halt"), ", ")}, "\t")
}
