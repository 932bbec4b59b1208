package transport

import (
	"reflect"
	"testing"
)

// The allocator rounds a call's record up to a size class, after adding 8 bytes of
// its own. The next class would cost every such call 128 or 256 bytes more.
func TestACallsRecordStaysInItsSizeClass(t *testing.T) {
	for record, class := range map[reflect.Type]uintptr{reflect.TypeFor[call](): 1408, reflect.TypeFor[bareCall](): 1536} {
		if size := record.Size(); size > class-8 {
			t.Errorf("%v is %d bytes, want at most %d; put what few calls need behind a pointer", record, size, class-8)
		}
	}
}
