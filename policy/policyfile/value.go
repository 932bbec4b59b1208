package policyfile

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/saferetry/saferetry/internal/field"
	"github.com/saferetry/saferetry/policy"
)

// reader turns the node of the named field into a value.
type reader[T any] func(name string, node *yaml.Node) (T, error)

func into[T any](target *T, read reader[T]) setter {
	return func(name string, node *yaml.Node) (err error) {
		*target, err = read(name, node)
		return err
	}
}

// nonZero guards a field whose zero stands for another value. Whoever writes
// maxAttempts: 0 wants no retries, and must not silently get the default of four.
func nonZero[T comparable](read reader[T], want string) reader[T] {
	return func(name string, node *yaml.Node) (T, error) {
		var zero T
		value, err := read(name, node)
		if err == nil && value == zero {
			err = mismatch(name, node, want)
		}
		return value, err
	}
}

// orDefault lets the word default undo a preset's list, where the default is a
// rule that no list can spell.
func orDefault[T any](read reader[T]) reader[T] {
	return func(name string, node *yaml.Node) (T, error) {
		if strings.EqualFold(word(node), "default") {
			var zero T
			return zero, nil
		}
		return read(name, node)
	}
}

func listOf[T any](read reader[T], want string) reader[[]T] {
	return func(name string, node *yaml.Node) ([]T, error) {
		if node.Kind != yaml.SequenceNode {
			return nil, misshapen(name, node, want)
		}
		values := make([]T, len(node.Content))
		for i, item := range node.Content {
			if err := into(&values[i], read)(name, item); err != nil {
				return nil, err
			}
		}
		return values, nil
	}
}

func boolean(name string, node *yaml.Node) (value bool, err error) {
	if !decode(unquoted(node), &value) {
		return false, mismatch(name, node, "true or false")
	}
	return value, nil
}

func text(name string, node *yaml.Node) (value string, err error) {
	if !decode(node, &value) {
		return "", mismatch(name, node, "text")
	}
	return strings.TrimSpace(value), checkLength(name, node)
}

// checkLength keeps a load linear, as names and headers are checked once for
// each of their downstream's routes.
func checkLength(name string, node *yaml.Node) error {
	const longest = 512
	if len(node.Value) <= longest {
		return nil
	}
	return at(node.Line, fmt.Errorf("%s is %d bytes long, want at most %d", name, len(node.Value), longest))
}

// whole also takes 5.0, which is how a template writes a number that passed through a float.
func whole(name string, node *yaml.Node) (value int, err error) {
	const exactInFloat = 1 << 53
	var float float64
	switch plain := unquoted(node); {
	case plain.ShortTag() == "!!int" && decode(plain, &value):
	case plain.ShortTag() != "!!float" || !decode(plain, &float) || float != math.Trunc(float) || math.Abs(float) > exactInFloat:
		return 0, mismatch(name, node, "a whole number, with no comma")
	case strings.HasSuffix(plain.Value, ".000"):
		return 0, mismatch(name, node, "a whole number with no point, which here may separate thousands")
	default:
		value = int(float)
	}
	return value, checkOctal(name, node)
}

func number(name string, node *yaml.Node) (value float64, err error) {
	if !decode(unquoted(node), &value) {
		return 0, mismatch(name, node, "a number such as 2.5, with no comma")
	}
	return value, checkOctal(name, node)
}

// unquoted returns a value as it would read without the quotes and the padding
// that a template may leave around it.
func unquoted(node *yaml.Node) *yaml.Node {
	if node.Kind != yaml.ScalarNode {
		return node
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: word(node), Line: node.Line}
}

// word returns a value's text without the white space around it.
func word(node *yaml.Node) string { return strings.TrimSpace(node.Value) }

// checkOctal refuses 010, which is eight in YAML 1.1 and ten in YAML 1.2.
func checkOctal(name string, node *yaml.Node) error {
	rest, zero := strings.CutPrefix(strings.ReplaceAll(strings.TrimLeft(word(node), "+-"), "_", ""), "0")
	if zero && startsWithDigit(rest) {
		return mismatch(name, node, "a number with no leading zero")
	}
	return nil
}

func duration(name string, node *yaml.Node) (time.Duration, error) {
	if strings.EqualFold(word(node), "forever") {
		return policy.Forever, nil
	}
	value, err := time.ParseDuration(word(node))
	if err != nil {
		return 0, mismatch(name, node, "a duration with a unit, such as 500ms, 2.5s or 1m30s, or forever")
	}
	return value, nil
}

func statuses(name string, node *yaml.Node) (policy.StatusSet, error) {
	codes, err := listOf(whole, "a list such as [409, 503]")(name, node)
	return policy.Statuses(codes...), err
}

func errorFormat(name string, node *yaml.Node) (policy.ErrorFormat, error) {
	value, err := text(name, node)
	return policy.ErrorFormat(strings.ToLower(value)), err
}

// method is stricter than HTTP, where "GET." is a method that would silently match nothing.
func method(name string, node *yaml.Node) (string, error) {
	value, err := text(name, node)
	value = strings.ToUpper(value)
	if err == nil && strings.Trim(value, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_") != "" {
		err = mismatch(name, node, "one method such as POST")
	}
	return value, err
}

func methods(name string, node *yaml.Node) (policy.MethodSet, error) {
	names, err := listOf(method, "a list such as [POST, PATCH]")(name, node)
	return policy.Methods(names...), err
}

// decode does not take a missing value for a zero, as the library alone would.
func decode[T bool | string | int | float64](node *yaml.Node, target *T) bool {
	return node.Kind == yaml.ScalarNode && !isNull(node) && node.Decode(target) == nil
}

func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null"
}

func isNumber(node *yaml.Node) bool {
	return node.ShortTag() == "!!int" || node.ShortTag() == "!!float"
}

func startsWithDigit(s string) bool { return s != "" && s[0] >= '0' && s[0] <= '9' }

// mismatch says that a field has the wrong value, and shows it.
func mismatch(name string, node *yaml.Node, want string) error {
	if node.Kind != yaml.ScalarNode || isNull(node) {
		return misshapen(name, node, want)
	}
	shown := quote(node.Value)
	if isNumber(node) {
		shown = strings.Trim(shown, `"`)
	}
	return at(node.Line, &field.Error{Name: name, Value: shown, Want: want})
}

// misshapen says that a field has the wrong shape. It does not show the text,
// which may be a pasted URL, or all of some other file.
func misshapen(name string, node *yaml.Node, want string) error {
	shape := "a single value"
	switch {
	case isNull(node) || node.Value == "" && len(node.Content) == 0:
		shape = "empty"
	case node.Kind == yaml.SequenceNode:
		shape = "a list"
	case node.Kind == yaml.MappingNode:
		shape = "a mapping"
	}
	return at(node.Line, &field.Error{Name: name, Value: shape, Want: want})
}

// quote keeps a message to one short line, and cuts a pasted URL before its
// password or query.
func quote(s string) string {
	const longest = 60
	shown := s[:min(len(s), longest)]
	if scheme, _, isURL := strings.Cut(shown, "://"); isURL {
		shown = scheme + "://"
	}
	if shown != s {
		shown = strings.ToValidUTF8(shown, "") + "…"
	}
	return strconv.Quote(shown)
}
