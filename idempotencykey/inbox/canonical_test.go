package inbox_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
)

var jsonPairs = []struct {
	first, second string
	same          bool
}{
	{`{"a":1,"b":{"c":[1,2],"d":null}}`, ` { "b": {"d":null, "c":[1, 2]}, "a": 1 }` + "\n", true},
	{`["é/😀"]`, `["\u00e9\/\ud83d\ude00"]`, true},
	{`not JSON`, `not JSON`, true},
	{`{"a":1,"a":2}`, `{"a":1,"a":2}`, true},
	{`not JSON`, `not  JSON`, false},
	{`[1,2]`, `[2,1]`, false},
	{`[[1],2]`, `[[1,2]]`, false},
	{`["a","b"]`, `["ab"]`, false},
	{`{"a":1,"b":2}`, `{"a":2,"b":1}`, false},
	{`{"a":1}`, `{"a":"1"}`, false},
	{`{"a":null}`, `{}`, false},
	{`{}`, `[]`, false},
	{`true`, `false`, false},
	{`9007199254740992`, `9007199254740993`, false},
	{`1`, `1.0`, false},
	{`{"a":1,"a":2}`, `{"a":2,"a":1}`, false},
	{`{"a":1,"a":2}`, `{"a":2}`, false},
	{`"\ud800"`, `"\ud801"`, false},
	{"{\"\xff\":1}", "{\"\xfe\":1}", false},
	{`{"a":1} 2`, `{"a":1} 3`, false},
}

func sameRequest(t *testing.T, first, second string, options ...inbox.Option) bool {
	h := wrap(t, created, options...)
	send(h, post("k", first))
	return send(h, post("k", second)).Code == 201
}

func TestCanonicalJSONIgnoresOnlyWhatCannotMatter(t *testing.T) {
	for _, p := range jsonPairs {
		if got := sameRequest(t, p.first, p.second, inbox.WithCanonicalJSON()); got != p.same {
			t.Errorf("%s and %s are the same: %t, want %t", p.first, p.second, got, p.same)
		}
		if got := sameRequest(t, p.first, p.second); got != (p.first == p.second) {
			t.Errorf("without the option, %s and %s are the same: %t", p.first, p.second, got)
		}
	}
}

func TestCanonicalJSONSurvivesDeepNesting(t *testing.T) {
	for depth, want := range map[int]bool{9000: true, 100_000: false} {
		body := strings.Repeat(`{"a":`, depth) + "1" + strings.Repeat("}", depth)
		if got := sameRequest(t, body, " "+body, inbox.WithCanonicalJSON()); got != want {
			t.Errorf("at depth %d white space is ignored: %t, want %t", depth, got, want)
		}
	}
}

// Two bodies may pass for one request only if a handler would decode them alike.
func FuzzCanonicalJSON(f *testing.F) {
	for _, p := range jsonPairs {
		f.Add(p.first, p.second)
	}
	decode := func(text string) (value any) {
		d := json.NewDecoder(strings.NewReader(text))
		d.UseNumber()
		if !json.Valid([]byte(text)) || d.Decode(&value) != nil {
			return []byte(text)
		}
		return value
	}
	f.Fuzz(func(t *testing.T, first, second string) {
		if sameRequest(t, first, second, inbox.WithCanonicalJSON()) && !reflect.DeepEqual(decode(first), decode(second)) {
			t.Errorf("%q passed for %q", second, first)
		}
	})
}
