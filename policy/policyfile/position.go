package policyfile

import (
	"errors"
	"fmt"
	"strings"

	"github.com/saferetry/saferetry/internal/field"
)

// lineError says on which line a problem is. The line is printed by inFile.
type lineError struct {
	error
	line int
}

func (e *lineError) Unwrap() error { return e.error }

func at(line int, err error) error { return &lineError{error: err, line: line} }

func inFile(path string, err error) error {
	if placed, ok := errors.AsType[*lineError](err); ok {
		return fmt.Errorf("%s:%d: %w", path, placed.line, err)
	}
	return fmt.Errorf("%s: %w", path, err)
}

// lines remembers where each field was written, by its dotted name. The name ""
// stands for the downstream or route as a whole.
type lines map[string]int

// place gives an error from validation the line of the field that it names. If
// that field came from a preset or a default, the nearest section stands in.
func (l lines) place(err error) error {
	name := fieldOf(err)
	for name != "" && l[name] == 0 {
		name = name[:max(strings.LastIndexByte(name, '.'), 0)]
	}
	return at(l[name], err)
}

func fieldOf(err error) string {
	if bad, ok := errors.AsType[*field.Error](err); ok {
		return bad.Name
	}
	return ""
}

func join(section, name string) string {
	if section == "" {
		return name
	}
	return section + "." + name
}
