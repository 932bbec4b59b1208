package policy

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// StatusSet, MethodSet and Backoff have no exported fields. These methods let a
// Policy pass through encoding/json, or a YAML library, and come back equal.

// MarshalText returns the set's String. A set that Validate would refuse is an error.
func (s StatusSet) MarshalText() ([]byte, error) { return []byte(s.String()), s.check("a status") }

// UnmarshalText reads what MarshalText wrote.
func (s *StatusSet) UnmarshalText(text []byte) error {
	var codes []int
	for _, word := range listItems(text) {
		code, err := strconv.Atoi(word)
		if err != nil {
			return fmt.Errorf("a status is %.40q, want a list such as [409 422]", word)
		}
		codes = append(codes, code)
	}
	read := Statuses(codes...)
	return assignIfValid(s, read, read.check("a status"))
}

// UnmarshalJSON reads a string that MarshalText wrote.
func (s *StatusSet) UnmarshalJSON(data []byte) error { return textFromJSON(data, s) }

// MarshalText returns the set's String. A set that Validate would refuse is an error.
func (s MethodSet) MarshalText() ([]byte, error) { return []byte(s.String()), s.check("a method") }

// UnmarshalText reads what MarshalText wrote.
func (s *MethodSet) UnmarshalText(text []byte) error {
	read := Methods(listItems(text)...)
	return assignIfValid(s, read, read.check("a method"))
}

// UnmarshalJSON reads a string that MarshalText wrote.
func (s *MethodSet) UnmarshalJSON(data []byte) error { return textFromJSON(data, s) }

// MarshalText returns the backoff's String.
func (b Backoff) MarshalText() ([]byte, error) { return []byte(b.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (b *Backoff) UnmarshalText(text []byte) error {
	switch words := strings.Fields(string(text)); {
	case len(words) == 1 && words[0] == "default":
		*b = Backoff{}
		return nil
	case len(words) == 2 && words[0] == "fixed":
		if wait, err := time.ParseDuration(words[1]); err == nil {
			*b = Fixed(wait)
			return nil
		}
	case len(words) == 4 && words[0] == "exponential" && words[2] == "to":
		base, baseErr := time.ParseDuration(words[1])
		if limit, err := time.ParseDuration(words[3]); err == nil && baseErr == nil {
			*b = Exponential(base, limit)
			return nil
		}
	}
	return fmt.Errorf(`a backoff is %.60q, want one such as "fixed 1s", "exponential 200ms to 10s" or "default"`, text)
}

// UnmarshalJSON reads a string that MarshalText wrote.
func (b *Backoff) UnmarshalJSON(data []byte) error { return textFromJSON(data, b) }

func listItems(text []byte) []string {
	return strings.FieldsFunc(string(text), func(r rune) bool { return strings.ContainsRune("[], ", r) })
}

func assignIfValid[T StatusSet | MethodSet](target *T, value T, invalid error) error {
	if invalid == nil {
		*target = value
	}
	return invalid
}

// textFromJSON also takes {}, which earlier releases wrote for each of these
// types. Like null, it leaves the target as it is.
func textFromJSON(data []byte, target encoding.TextUnmarshaler) error {
	if compact := string(bytes.Join(bytes.Fields(data), nil)); compact == "{}" || compact == "null" {
		return nil
	}
	var text string
	if err := json.Unmarshal(data, &text); err != nil {
		return err
	}
	return target.UnmarshalText([]byte(text))
}
