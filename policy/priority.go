package policy

import "strconv"

// Priority says which calls go first when a limit cannot serve them all. Give it
// to transport.Prioritize. The zero value is Normal.
type Priority int8

// The priorities.
const (
	Background Priority = iota - 1 // it gets what the others leave
	Normal
	Critical // it goes before all others
)

func (p Priority) String() string {
	switch p {
	case Background:
		return "background"
	case Normal:
		return "normal"
	case Critical:
		return "critical"
	}
	return "Priority(" + strconv.Itoa(int(p)) + ")"
}
