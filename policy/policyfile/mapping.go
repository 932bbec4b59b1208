package policyfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/saferetry/saferetry/internal/field"
)

// entry is one "name: value" of a mapping.
type entry struct {
	name  string
	line  int
	value *yaml.Node
}

func find(entries []entry, name string) (entry, bool) {
	if i := slices.IndexFunc(entries, func(e entry) bool { return e.name == name }); i >= 0 {
		return entries[i], true
	}
	return entry{}, false
}

// entriesOf lists a mapping's own entries, then those that "<<" merges into it.
// A section with nothing under it has none.
func entriesOf(section string, node *yaml.Node) ([]entry, error) {
	if isNull(node) {
		return nil, nil
	}
	if node.Kind != yaml.MappingNode {
		return nil, misshapen(cmp.Or(section, "the file"), node, "fields, each written as name: value")
	}
	var entries []entry
	var merged []*yaml.Node
	seen := map[string]int{}
	for i := 0; i < len(node.Content); i += 2 {
		key, value := node.Content[i], node.Content[i+1]
		if err := cmp.Or(checkKey(section, key, seen), checkComma(section, node, i)); err != nil {
			return nil, err
		}
		seen[key.Value] = key.Line
		switch {
		case key.ShortTag() != "!!merge":
			entries = append(entries, entry{name: key.Value, line: key.Line, value: value})
		case value.Kind == yaml.SequenceNode:
			merged = value.Content
		default:
			merged = []*yaml.Node{value}
		}
	}

	for _, source := range merged {
		inherited, err := entriesOf(join(section, "<<"), source)
		if err != nil {
			return nil, err
		}
		for _, e := range inherited {
			if seen[e.name] == 0 {
				seen[e.name] = e.line
				entries = append(entries, e)
			}
		}
	}
	return entries, nil
}

func checkKey(section string, key *yaml.Node, seen map[string]int) error {
	what := "a name"
	if section != "" {
		what += " in " + section
	}
	if key.Kind != yaml.ScalarNode || key.Value == "" {
		return misshapen(what, key, "a word")
	}
	if first, repeated := seen[key.Value]; repeated {
		return at(key.Line, fmt.Errorf("%s is repeated, and was first set on line %d", quote(join(section, key.Value)), first))
	}
	return checkLength(what, key)
}

// checkComma catches {perSecond: 2,5}, which YAML reads as a rate of 2 and an
// empty field named 5.
func checkComma(section string, mapping *yaml.Node, i int) error {
	if mapping.Style&yaml.FlowStyle == 0 || i+3 >= len(mapping.Content) {
		return nil
	}
	key, value, nextKey, nextValue := mapping.Content[i], mapping.Content[i+1], mapping.Content[i+2], mapping.Content[i+3]
	if !isNumber(value) || !startsWithDigit(nextKey.Value) || !isNull(nextValue) {
		return nil
	}
	return at(value.Line, &field.Error{
		Name:  strings.Trim(quote(join(section, key.Value)), `"`),
		Value: quote(value.Value + "," + nextKey.Value),
		Want:  "a number with no comma, such as 2.5 or 2500",
	})
}

// setting is a field that a mapping may have: either one that can be set, or a
// section with fields of its own.
type setting struct {
	name   string
	set    setter
	fields []setting
}

type setter func(name string, node *yaml.Node) error

// alreadyRead sets a field that had to be read ahead of its siblings.
func alreadyRead(string, *yaml.Node) error { return nil }

// read sets the fields that a mapping names, and notes their lines.
func (l lines) read(section string, node *yaml.Node, known []setting) error {
	entries, err := entriesOf(section, node)
	if err != nil {
		return err
	}
	return l.fill(section, entries, known)
}

func (l lines) fill(section string, entries []entry, known []setting) error {
	for _, e := range entries {
		name := join(section, e.name)
		i := slices.IndexFunc(known, func(s setting) bool { return s.name == e.name })
		if i < 0 {
			return at(e.line, fmt.Errorf("unknown field %s, want one of %s", quote(name), namesOf(known)))
		}
		l[name] = e.line
		var err error
		if s := known[i]; s.set != nil {
			err = s.set(name, e.value)
		} else {
			err = l.read(name, e.value, s.fields)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func namesOf(known []setting) string {
	names := make([]string, len(known))
	for i, s := range known {
		names[i] = s.name
	}
	return strings.Join(names, ", ")
}
