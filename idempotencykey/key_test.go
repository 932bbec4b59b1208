package idempotencykey_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/saferetry/saferetry/idempotencykey"
)

// The sample was computed from Derive's documented recipe by a separate program.
func TestDerivedKeysNeverChange(t *testing.T) {
	data, err := os.ReadFile("testdata/derived-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	var samples []struct {
		Parts []string
		Key   string
	}
	if err := json.Unmarshal(data, &samples); err != nil || len(samples) == 0 {
		t.Fatalf("%d samples, error %v", len(samples), err)
	}
	seen := map[string]bool{}
	for _, s := range samples {
		got := idempotencykey.Derive(s.Parts...)
		if got != s.Key || seen[got] {
			t.Errorf("Derive(%q) = %s, want %s and no other parts to give it", s.Parts, got, s.Key)
		}
		seen[got] = true
		if id := uuid.MustParse(got); id.Version() != 8 || id.Variant() != uuid.RFC4122 {
			t.Errorf("%s is not a version 8 UUID", got)
		}
	}
}

func TestNewKeysAreDistinctUUIDs(t *testing.T) {
	seen := map[string]bool{}
	for range 10_000 {
		key := idempotencykey.New()
		if id := uuid.MustParse(key); seen[key] || id.Version() != 4 || id.String() != key {
			t.Fatalf("%s is a repeat or not a version 4 UUID", key)
		}
		seen[key] = true
	}
}

var parseCases = []struct{ value, key, fault string }{
	{value: "abc", key: "abc"},
	{value: `"abc"`, key: "abc"},
	{value: " \t\"abc\" ", key: "abc"},
	{value: `"a\"b\\c"`, key: `a"b\c`},
	{value: `a"b c`, key: `a"b c`},
	{value: `"` + strings.Repeat(`\\`, 255) + `"`, key: strings.Repeat(`\`, 255)},
	{value: "", fault: "empty"},
	{value: `""`, fault: "empty"},
	{value: `" a"`, fault: "space"},
	{value: `"abc`, fault: "closing quote is missing"},
	{value: `"abc";v=1`, key: "abc"},
	{value: `"a;b"; x="\"";y`, key: "a;b"},
	{value: `abc;v=1`, key: "abc;v=1"},
	{value: `"abc";V=1`, fault: "follows"},
	{value: `"abc";`, fault: "follows"},
	{value: `"abc", "def"`, fault: "follows"},
	{value: `"a\nb"`, fault: "backslash"},
	{value: `"a\`, fault: "backslash"},
	{value: "a\r\nX: y", fault: "byte 2 is 0x0d"},
	{value: "clé", fault: "byte 3 is 0xc3"},
	{value: strings.Repeat("k", 256), fault: "256 bytes"},
	{value: `"` + strings.Repeat("k", 600) + `"`, fault: "600 bytes"},
	{value: `"k";p=` + strings.Repeat("v", 2000), fault: "2006 bytes"},
}

func TestParse(t *testing.T) {
	for _, c := range parseCases {
		key, err := idempotencykey.Parse(c.value)
		if c.fault == "" && (key != c.key || err != nil) {
			t.Errorf("Parse(%q) = %q, %v; want %q", c.value, key, err, c.key)
		}
		if c.fault != "" && (!errors.Is(err, idempotencykey.ErrInvalid) || !strings.Contains(err.Error(), c.fault)) {
			t.Errorf("Parse(%q) failed with %v, want %q", c.value, err, c.fault)
		}
	}
}

func TestFromHeader(t *testing.T) {
	for _, c := range []struct {
		values []string
		key    string
		err    error
	}{
		{err: idempotencykey.ErrMissing},
		{values: []string{"a", `"a"`}, key: "a"},
		{values: []string{"a", "b"}, err: idempotencykey.ErrInvalid},
		{values: []string{""}, err: idempotencykey.ErrInvalid},
	} {
		key, err := idempotencykey.FromHeader(http.Header{idempotencykey.Header: c.values})
		if key != c.key || !errors.Is(err, c.err) {
			t.Errorf("%q gave %q, %v; want %q, %v", c.values, key, err, c.key, c.err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range parseCases {
		f.Add(c.value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		key, err := idempotencykey.Parse(value)
		if err != nil {
			return
		}
		if again, err := idempotencykey.Parse(idempotencykey.Quote(key)); again != key || err != nil {
			t.Errorf("%q came back from Quote as %q, %v", key, again, err)
		}
	})
}
