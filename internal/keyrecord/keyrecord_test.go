package keyrecord_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/saferetry/saferetry/internal/keyrecord"
)

func TestAMarkerFitsOnlyItsOwnKeyAndStatus(t *testing.T) {
	const marker = `stored;status=402;key="order-9"`
	for _, tt := range []struct {
		values []string
		status int
		key    string
		want   keyrecord.State
	}{
		{[]string{marker}, 402, "order-9", keyrecord.Stored},
		{[]string{marker}, 429, "order-9", ""},
		{[]string{marker}, 402, "order-10", ""},
		{[]string{marker, marker}, 402, "order-9", ""},
		{nil, 402, "order-9", ""},
	} {
		if got := keyrecord.Read(http.Header{keyrecord.Header: tt.values}, tt.status, tt.key); got != tt.want {
			t.Errorf("%q on a %d for %s: got %q, want %q", tt.values, tt.status, tt.key, got, tt.want)
		}
	}
}

func TestAnAgeIsNeverUnderstated(t *testing.T) {
	for age, want := range map[time.Duration]string{-time.Second: "1", 0: "1", 1500 * time.Microsecond: "2"} {
		if got := keyrecord.FormatAge(age); got != want {
			t.Errorf("%v: got %s, want %s", age, got, want)
		}
	}
}
