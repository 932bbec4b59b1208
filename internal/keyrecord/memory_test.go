package keyrecord_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/saferetry/saferetry/internal/keyrecord"
)

func TestClosedIsBelievedOnlyOfAKeyThatTheServerWouldRemember(t *testing.T) {
	for _, c := range []struct {
		memory []string
		want   bool
	}{
		{nil, true},
		{[]string{"1001"}, true},
		{[]string{"99999999999999999999999"}, true},
		{[]string{keyrecord.FormatMemory(time.Second + 999*time.Microsecond)}, false},
		{[]string{keyrecord.FormatMemory(-time.Hour)}, false},
		{[]string{""}, false},
		{[]string{"+5000"}, false},
		{[]string{"5000", "5000"}, false},
	} {
		if got := keyrecord.Remembers(http.Header{keyrecord.MemoryHeader: c.memory}, time.Second); got != c.want {
			t.Errorf("a memory of %q covers a key of one second: %t, want %t", c.memory, got, c.want)
		}
	}
}
