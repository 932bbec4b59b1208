// Package route checks routes, and finds the one that a request takes.
package route

import (
	"net/url"
	"strings"
)

// Table maps requests to routes. A look-up costs the same however many routes
// there are.
type Table struct {
	index map[pattern]int
	// longest is the length of each site's longest prefix. It bounds the work
	// that a long path causes.
	longest map[site]int
}

// NewTable returns the table of routes, which have passed [Check].
func NewTable(routes []Route) *Table {
	t := &Table{index: make(map[pattern]int, len(routes)), longest: map[site]int{}}
	for i, r := range routes {
		p, _ := patternOf(r)
		t.index[p] = i
		t.longest[p.site] = max(t.longest[p.site], len(p.prefix))
	}
	return t
}

// Find returns the index of the route that a request takes, or -1. Servers differ
// on a path with an escaped slash, a dot segment or an empty one, so it returns
// one for the path as it is written and one for the path resolved.
func (t *Table) Find(method string, u *url.URL) (written, resolved int) {
	if len(t.index) == 0 {
		return -1, -1
	}
	exact, clean := siteOf(u), cleanPath(u.Path)
	resolved = t.find(exact, method, clean)
	if literal := literalPath(u); literal != clean {
		return t.find(exact, method, literal), resolved
	}
	return resolved, resolved
}

func (t *Table) find(exact site, method, path string) int {
	for _, s := range [...]site{exact, {name: exact.name}, {}} {
		longest, ok := t.longest[s]
		if !ok {
			continue
		}
		prefix := path
		if len(prefix) > longest {
			prefix = parent(prefix[:longest+1])
		}
		if i, ok := t.findAt(s, method, prefix); ok {
			return i
		}
	}
	return -1
}

func (t *Table) findAt(s site, method, prefix string) (int, bool) {
	for ; ; prefix = parent(prefix) {
		if i, ok := t.index[pattern{site: s, method: method, prefix: prefix}]; ok {
			return i, true
		}
		if i, ok := t.index[pattern{site: s, prefix: prefix}]; ok || prefix == "" {
			return i, ok
		}
	}
}

// parent drops a path's last segment.
func parent(path string) string {
	return path[:max(strings.LastIndexByte(path, '/'), 0)]
}
