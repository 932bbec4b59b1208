package transport

import (
	"reflect"
	"testing"
)

// The allocator rounds a call's record up to a size class, after adding 8 bytes of
// its own. The next class would cost every call 256 bytes more.
func TestACallsRecordStaysInItsSizeClass(t *testing.T) {
	if size := reflect.TypeFor[call]().Size(); size > 1792-8 {
		t.Errorf("it is %d bytes; put what few calls need behind a pointer", size)
	}
}
