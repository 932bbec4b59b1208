// Package field checks settings. Its error names the field, so that a policy
// file can point at the line that set it.
package field

import (
	"fmt"
	"time"
)

// Error says that a setting is out of range.
type Error struct {
	Name  string // as a policy file spells it, such as "retry.maxAttempts"
	Value string
	Want  string
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s is %s, want %s", e.Name, e.Value, e.Want)
}

// Number is the type of a numeric setting.
type Number interface {
	int | float64 | time.Duration
}

// Range returns an error unless low <= value <= high. NaN is in no range.
func Range[N Number](name string, value, low, high N) error {
	if value >= low && value <= high {
		return nil
	}
	return &Error{Name: name, Value: text(value), Want: text(low) + " to " + text(high)}
}

// AtLeast returns an error if value is below low.
func AtLeast[N Number](name string, value, low N) error {
	if value >= low {
		return nil
	}
	return &Error{Name: name, Value: text(value), Want: text(low) + " or more"}
}

func text[N Number](n N) string {
	return fmt.Sprint(n)
}
