package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/saferetry/saferetry/internal/field"
)

const (
	firstErrorStatus = 400
	lastErrorStatus  = 599
)

// StatusSet is a comparable set of statuses from 400 to 599. The zero value is empty.
type StatusSet struct {
	bits [4]uint64
	bad  string // a code out of range, for Validate to report
}

// Statuses returns the set of the given statuses.
func Statuses(codes ...int) StatusSet {
	var s StatusSet
	for _, code := range codes {
		if code < firstErrorStatus || code > lastErrorStatus {
			s.bad = strconv.Itoa(code)
			continue
		}
		bit := code - firstErrorStatus
		s.bits[bit/64] |= 1 << (bit % 64)
	}
	return s
}

// Has reports whether the set holds code.
func (s StatusSet) Has(code int) bool {
	bit := code - firstErrorStatus
	return bit >= 0 && code <= lastErrorStatus && s.bits[bit/64]&(1<<(bit%64)) != 0
}

// String lists the statuses, such as "[409 422]".
func (s StatusSet) String() string {
	var codes []int
	for code := firstErrorStatus; code <= lastErrorStatus; code++ {
		if s.Has(code) {
			codes = append(codes, code)
		}
	}
	return fmt.Sprint(codes)
}

func (s StatusSet) check(name string) error {
	if s.bad == "" {
		return nil
	}
	return &field.Error{Name: name, Value: s.bad, Want: "statuses from 400 to 599"}
}

func (s StatusSet) checkApart(name string, other StatusSet, otherName string) error {
	for i := range s.bits {
		if s.bits[i]&other.bits[i] != 0 {
			return &field.Error{Name: name, Value: s.String(), Want: "no status that is also in " + otherName}
		}
	}
	return nil
}

// MethodSet is a comparable set of HTTP methods. The zero value means the default.
type MethodSet struct {
	names string // sorted, with a space between
	bad   string // a name that is no method, for Validate to report
}

// Methods returns the set of the given methods, in upper case.
func Methods(names ...string) MethodSet {
	var s MethodSet
	upper := make([]string, len(names))
	for i, name := range names {
		if !field.IsToken(name) {
			s.bad = strconv.Quote(name)
		}
		upper[i] = strings.ToUpper(name)
	}
	slices.Sort(upper)
	s.names = strings.Join(slices.Compact(upper), " ")
	return s
}

// Has reports whether the set holds method.
func (s MethodSet) Has(method string) bool {
	for name := range strings.FieldsSeq(s.names) {
		if name == method {
			return true
		}
	}
	return false
}

// String lists the methods, such as "[DELETE POST]".
func (s MethodSet) String() string { return "[" + s.names + "]" }

func (s MethodSet) check(name string) error {
	if s.bad == "" {
		return nil
	}
	return &field.Error{Name: name, Value: s.bad, Want: "methods such as POST"}
}
