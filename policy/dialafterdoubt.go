package policy

import (
	"errors"
	"net"
	"reflect"
)

func failedDial(err error) *net.OpError {
	if network, ok := errors.AsType[*net.OpError](err); ok && network.Op == "dial" {
		return network
	}
	return nil
}

// dialAfterDoubt has the text of a run's error, and hides the failed dial in it.
type dialAfterDoubt struct{ cause error }

func (e dialAfterDoubt) Error() string { return "the last run met: " + e.cause.Error() }

// Is matches all that the cause matches, except for what lies inside the dial's error.
func (e dialAfterDoubt) Is(target error) bool {
	dial := failedDial(e.cause)
	return errors.Is(e.cause, target) && (dial.Timeout() || !errors.Is(dial, target))
}

// As finds all that the cause holds, with the same exception.
func (e dialAfterDoubt) As(target any) bool {
	probe := reflect.New(reflect.TypeOf(target).Elem()).Interface()
	return !errors.As(failedDial(e.cause), probe) && errors.As(e.cause, target)
}
