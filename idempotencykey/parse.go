package idempotencykey

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/dunglas/httpsfv"
)

const (
	// Header is the header that carries a key, unless a vendor names another.
	Header = "Idempotency-Key"

	// MaxLength is the length of the longest key, in bytes, without its quotes.
	MaxLength = 255
)

var (
	// ErrMissing means that a request carries no key.
	ErrMissing = errors.New("idempotency key is missing")

	// ErrInvalid is matched by every error that rejects a key's form. Such an
	// error names the fault and never repeats the key.
	ErrInvalid = errors.New("invalid idempotency key")
)

// Check returns nil if key can travel in a header and arrive unchanged: 1 to
// [MaxLength] printable ASCII characters, with no space at either end.
func Check(key string) error {
	switch {
	case key == "":
		return fmt.Errorf("%w: it is empty", ErrInvalid)
	case len(key) > MaxLength:
		return fmt.Errorf("%w: it is %d bytes long, want at most %d", ErrInvalid, len(key), MaxLength)
	case key[0] == ' ' || key[len(key)-1] == ' ':
		return fmt.Errorf("%w: it begins or ends with a space, which a header would lose", ErrInvalid)
	}
	for i := range len(key) {
		if key[i] < ' ' || key[i] > '~' {
			return fmt.Errorf("%w: byte %d is 0x%02x, want printable ASCII", ErrInvalid, i+1, key[i])
		}
	}
	return nil
}

// Parse returns the key in a header value. The value is either bare, as most
// vendors send it, or a quoted string (RFC 9651), as the IETF draft asks. Both
// forms of a key give the same result, which passes [Check]. Parameters after a
// quoted string, as in "abc";v=1, are not part of the key.
func Parse(value string) (string, error) {
	key := strings.Trim(value, " \t")
	if strings.HasPrefix(key, `"`) {
		var err error
		if key, err = unquote(key); err != nil {
			return "", err
		}
	}
	if err := Check(key); err != nil {
		return "", err
	}
	return key, nil
}

// FromHeader returns the key in h's [Header] field, or [ErrMissing]. Several
// fields are an error unless they all hold the same key.
func FromHeader(h http.Header) (string, error) {
	values := h[Header]
	if len(values) == 0 {
		return "", ErrMissing
	}
	var key string
	for i, value := range values {
		next, err := Parse(value)
		if err != nil {
			return "", err
		}
		if i > 0 && next != key {
			return "", fmt.Errorf("%w: the request carries different keys, want one", ErrInvalid)
		}
		key = next
	}
	return key, nil
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// Quote returns key as the quoted string that the IETF draft asks for.
func Quote(key string) string {
	return `"` + escaper.Replace(key) + `"`
}

// longestQuoted leaves room for a key that is all escapes, and for parameters.
const longestQuoted = 1024

// unquote reads the string itself, so that its errors can name the fault.
func unquote(quoted string) (string, error) {
	if len(quoted) > longestQuoted {
		return "", fmt.Errorf("%w: it is %d bytes long with its quotes, want at most %d without", ErrInvalid, len(quoted), MaxLength)
	}
	var key strings.Builder
	key.Grow(len(quoted))
	for i := 1; i < len(quoted); i++ {
		switch quoted[i] {
		case '"':
			if !areParameters(quoted[i+1:]) {
				return "", fmt.Errorf("%w: text that is not a parameter follows its closing quote", ErrInvalid)
			}
			return key.String(), nil
		case '\\':
			i++
			if i == len(quoted) || (quoted[i] != '"' && quoted[i] != '\\') {
				return "", fmt.Errorf("%w: a backslash may only escape a quote or a backslash", ErrInvalid)
			}
		}
		key.WriteByte(quoted[i])
	}
	return "", fmt.Errorf("%w: its closing quote is missing", ErrInvalid)
}

func areParameters(text string) bool {
	if text == "" {
		return true
	}
	_, err := httpsfv.UnmarshalItem([]string{`""` + text})
	return err == nil
}
