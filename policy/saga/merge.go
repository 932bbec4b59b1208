package saga

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// replace returns the JSON to store for data, which is a changed copy of stored.
// It keeps the fields of stored that T does not have, because another version of
// the program may have added them.
func replace[T any](stored json.RawMessage, data *T) (json.RawMessage, error) {
	after, err := encode(data)
	if err != nil {
		return nil, err
	}
	before, ok := asSeenBy[T](stored)
	if !ok || bytes.Equal(before, stored) {
		return after, nil
	}
	// What is kept must not overrule the step. It would if it brought back an object that the
	// step has deleted, or if T has an UnmarshalJSON that reads an old field and never writes it.
	for _, m := range [...]merger{{keepsEmptied: true}, {}} {
		if merged := m.merge(stored, before, after); readAlike[T](merged, after) {
			return merged, checkSize(merged)
		}
	}
	return after, nil
}

type merger struct {
	// keepsEmptied takes an object that has gone for one that omitzero has left out, and
	// keeps the fields in it that the program cannot see.
	keepsEmptied bool
}

// asSeenBy returns what is left of text after a trip through T.
func asSeenBy[T any](text json.RawMessage) (json.RawMessage, bool) {
	data, err := decode[T](text)
	if err == nil {
		text, err = json.Marshal(data)
	}
	return text, err == nil
}

// readAlike reports whether T reads the same data from both texts. Equal values may be
// written differently, as a set's are. Unequal ones may be written alike, as raw JSON is.
func readAlike[T any](a, b json.RawMessage) bool {
	x, errX := decode[T](a)
	y, errY := decode[T](b)
	if errX != nil || errY != nil {
		return false
	}
	if reflect.DeepEqual(x, y) {
		return true
	}
	a, errX = json.Marshal(x)
	b, errY = json.Marshal(y)
	return errX == nil && errY == nil && bytes.Equal(a, b)
}

// merge makes to stored the change that leads from before to after. Before is the
// part of stored that the program can see.
func (m merger) merge(stored, before, after json.RawMessage) json.RawMessage {
	switch {
	case bytes.Equal(before, after):
		return stored
	case bytes.Equal(before, stored):
		return after
	}
	if s, a := membersOf(stored), membersOf(after); s != nil && a != nil {
		return rawJSON(m.mergeMembers(s, membersOf(before), a))
	}
	if s, b, a := itemsOf(stored), itemsOf(before), itemsOf(after); len(s) == len(b) && len(a) > 0 {
		for i, from := range origins(b, a) {
			a[i] = m.merge(s[from], b[from], a[i])
		}
		return rawJSON(a)
	}
	return after
}

type members = map[string]json.RawMessage

func (m merger) mergeMembers(stored, before, after members) members {
	// encoding/json matches a field's name in any case.
	seen := make(map[string]bool, len(before))
	for name := range before {
		seen[strings.ToLower(name)] = true
	}
	for name, value := range stored {
		if changed, ok := after[name]; ok {
			after[name] = m.merge(value, before[name], changed)
		} else if !seen[strings.ToLower(name)] {
			after[name] = value
		} else if m.keepsEmptied && before[name] != nil {
			if unseen := m.mergeMembers(membersOf(value), membersOf(before[name]), members{}); len(unseen) > 0 {
				after[name] = rawJSON(unseen)
			}
		}
	}
	return after
}

// origins maps the index of each item in after to the index that it had in before.
// A new item has no entry. Items are matched when they are equal, then by the
// members that tell them apart, alone or together, and last by position if the
// length is the same.
func origins(before, after []json.RawMessage) map[int]int {
	from, taken := map[int]int{}, map[int]bool{}
	match := func(i, origin int) {
		if _, done := from[i]; !done && !taken[origin] {
			from[i], taken[origin] = origin, true
		}
	}
	equal := map[string][]int{}
	for i, item := range before {
		if i < len(after) && bytes.Equal(item, after[i]) {
			match(i, i)
		} else {
			equal[string(item)] = append(equal[string(item)], i)
		}
	}
	for i, item := range after {
		if _, done := from[i]; !done && len(equal[string(item)]) > 0 {
			match(i, equal[string(item)][0])
			equal[string(item)] = equal[string(item)][1:]
		}
	}
	owners := ownersOf(before)
	together := itemsByValues{before: before, lists: map[string]map[string][]int{}}
	for i, origin := range together.byUntouched(after, owners) {
		match(i, origin)
	}
	for i, item := range after {
		if origin, ok := closest(item, owners, taken); ok {
			match(i, origin)
		}
	}
	for i, item := range after {
		if _, done := from[i]; done {
			continue
		}
		kept := membersOf(item)
		maps.DeleteFunc(kept, func(name string, value json.RawMessage) bool { return owners[member{name, string(value)}] == nil })
		if have := together.with(kept); len(have) == 1 {
			match(i, have[0])
		}
	}
	if len(before) == len(after) {
		for i := range after {
			match(i, i)
		}
	}
	return from
}

// itemsByValues finds the items of a list by several members together.
type itemsByValues struct {
	before []json.RawMessage
	lists  map[string]map[string][]int // for each set of names, the items by their values
}

// with returns the indexes of the items that have all the given members.
func (v itemsByValues) with(kept members) []int {
	names := slices.Sorted(maps.Keys(kept))
	set := strings.Join(names, "\x00")
	if v.lists[set] == nil && len(names) > 0 && len(v.lists) < maxNameSets {
		v.lists[set] = map[string][]int{}
		for i, item := range v.before {
			values := valuesOf(membersOf(item), names)
			v.lists[set][values] = append(v.lists[set][values], i)
		}
	}
	return v.lists[set][valuesOf(kept, names)]
}

// byUntouched returns the origin of every item, or nil. It goes by the members whose
// values the list as a whole has kept, since a changed value may equal another item's old one.
func (v itemsByValues) byUntouched(after []json.RawMessage, owners map[member][]int) (from []int) {
	if len(after) != len(v.before) {
		return nil
	}
	changed := map[string]bool{}
	for m, have := range ownersOf(after) {
		changed[m.name] = changed[m.name] || len(have) != len(owners[m])
	}
	for _, item := range after {
		kept := membersOf(item)
		maps.DeleteFunc(kept, func(name string, _ json.RawMessage) bool { return changed[name] })
		have := v.with(kept)
		if len(have) != 1 {
			return nil
		}
		from = append(from, have[0])
	}
	return from
}

// maxNameSets bounds the passes over a list whose items have many shapes.
const maxNameSets = 32

func valuesOf(item members, names []string) string {
	var values []byte
	for _, name := range names {
		values = append(append(values, item[name]...), 0)
	}
	return string(values)
}

type member struct{ name, value string }

// ownersOf lists the items that have each member.
func ownersOf(items []json.RawMessage) map[member][]int {
	owners := map[member][]int{}
	for i, item := range items {
		for name, value := range membersOf(item) {
			m := member{name, string(value)}
			owners[m] = append(owners[m], i)
		}
	}
	return owners
}

// closest returns the one item that is the sole owner of most of item's members.
func closest(item json.RawMessage, owners map[member][]int, taken map[int]bool) (origin int, ok bool) {
	votes, most := map[int]int{}, 0
	for name, value := range membersOf(item) {
		if have := owners[member{name, string(value)}]; len(have) == 1 && !taken[have[0]] {
			votes[have[0]]++
		}
	}
	for candidate, n := range votes {
		if n >= most {
			origin, ok, most = candidate, n > most, n
		}
	}
	return origin, ok
}

// membersOf returns nil unless text is an object.
func membersOf(text json.RawMessage) (m members) {
	_ = json.Unmarshal(text, &m)
	return m
}

// itemsOf returns nil unless text is an array.
func itemsOf(text json.RawMessage) (items []json.RawMessage) {
	_ = json.Unmarshal(text, &items)
	return items
}

func rawJSON[V members | []json.RawMessage](value V) json.RawMessage {
	text, _ := json.Marshal(value) // its parts were all read as JSON
	return text
}
