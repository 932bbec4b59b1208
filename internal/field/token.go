package field

import (
	"strconv"
	"strings"
)

// IsToken reports whether s can be a method or a header's name (RFC 9110, 5.6.2).
func IsToken(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}

// HeaderName returns an error unless value is empty or a header's name.
func HeaderName(name, value string) error {
	if value == "" || IsToken(value) {
		return nil
	}
	if before, _, found := strings.Cut(value, ":"); found { // a pasted line, whose value may be a secret
		value = before + ":…"
	}
	return &Error{Name: name, Value: strconv.Quote(value), Want: "a header's name"}
}
