package inbox

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
)

// jsonDigest sums a JSON text without regard to the order of members, white space
// or escapes. It reports false for anything else, and for JSON that parsers read
// in different ways: a repeated name, or a string that is not Unicode.
func jsonDigest(body []byte) (driver.Digest, bool) {
	if !json.Valid(body) { // this also bounds the depth of the recursion
		return driver.Digest{}, false
	}
	d := json.NewDecoder(bytes.NewReader(body))
	d.UseNumber() // a float64 would confuse large ids
	value, ok := appendValue(nil, d)
	return sha256.Sum256(value), ok
}

func appendValue(b []byte, d *json.Decoder) ([]byte, bool) {
	token, err := d.Token()
	switch token := token.(type) {
	case json.Delim:
		if token == '{' {
			return appendObject(b, d)
		}
		return appendArray(b, d)
	case string:
		// The decoder turns every broken character into this one.
		return appendFields(append(b, '"'), token), !strings.ContainsRune(token, utf8.RuneError)
	case json.Number:
		return appendFields(append(b, '#'), string(token)), true
	case bool:
		return strconv.AppendBool(b, token), true
	}
	return append(b, "null"...), err == nil
}

func appendArray(b []byte, d *json.Decoder) ([]byte, bool) {
	b = append(b, '[')
	for d.More() {
		var ok bool
		if b, ok = appendValue(b, d); !ok {
			return nil, false
		}
	}
	_, err := d.Token()
	return append(b, ']'), err == nil
}

// appendObject sums each member's value before it sorts them, so that deep
// nesting does not copy the same bytes at every level.
func appendObject(b []byte, d *json.Decoder) ([]byte, bool) {
	members := map[string]driver.Digest{}
	for start := len(b); d.More(); b = b[:start] {
		var ok bool
		if b, ok = appendValue(b, d); !ok {
			return nil, false
		}
		name := string(b[start:])
		if _, repeated := members[name]; repeated {
			return nil, false
		}
		if b, ok = appendValue(b[:start], d); !ok {
			return nil, false
		}
		members[name] = sha256.Sum256(b[start:])
	}
	b = append(b, '{')
	for _, name := range slices.Sorted(maps.Keys(members)) {
		sum := members[name]
		b = append(append(b, name...), sum[:]...)
	}
	_, err := d.Token()
	return append(b, '}'), err == nil
}
