// Package route checks routes, and finds the one that a request takes.
package route

import (
	"net/http"
	"net/url"
	"strings"
)

// Table maps requests to routes. A look-up follows the request's own labels and
// segments, so its cost does not grow with the number of routes.
type Table struct {
	routes   []Route
	patterns []pattern
	sites    map[site]*node
	// The length of the longest wildcard's suffix. It bounds the work for a long host.
	longestSuffix int
}

// node stands for a run of segments from the root of a site.
type node struct {
	literals map[string]*node
	variable *node
	end      *node          // for {$}
	byMethod map[string]int // the routes whose path ends here; "" is any method
}

// NewTable returns the table of routes, which have passed [Check].
func NewTable(routes []Route) *Table {
	t := &Table{routes: routes, sites: map[site]*node{}}
	for _, r := range routes {
		p, _ := patternOf(r)
		t.add(p)
	}
	return t
}

// add gives p the next index. If an earlier route has the same pattern, it
// returns the index of that one, and otherwise -1.
func (t *Table) add(p pattern) (duplicate int) {
	n := t.sites[p.site]
	if n == nil {
		n = &node{}
		t.sites[p.site] = n
	}
	for _, segment := range p.segments {
		n = n.ensureChild(segment)
	}
	if earlier, taken := n.byMethod[p.method]; taken {
		return earlier
	}
	if n.byMethod == nil {
		n.byMethod = map[string]int{}
	}
	n.byMethod[p.method] = len(t.patterns)
	t.patterns = append(t.patterns, p)
	if p.site.wildcard {
		t.longestSuffix = max(t.longestSuffix, len(p.site.name))
	}
	return -1
}

// child returns the node below n for a segment of a pattern, or nil.
func (n *node) child(segment string) *node {
	switch {
	case n == nil:
		return nil
	case segment == anySegment:
		return n.variable
	case segment == endOfPath:
		return n.end
	}
	return n.literals[segment]
}

func (n *node) ensureChild(segment string) *node {
	child := n.child(segment)
	if child != nil {
		return child
	}
	child = &node{}
	switch {
	case segment == anySegment:
		n.variable = child
	case segment == endOfPath:
		n.end = child
	case n.literals == nil:
		n.literals = map[string]*node{segment: child}
	default:
		n.literals[segment] = child
	}
	return child
}

// Match is the route that a request takes.
type Match struct {
	Index int  // -1 if there is no such route
	Read  bool // the route declares that this request changes nothing
}

var noMatch = Match{Index: -1}

// Find returns the route that a request takes. Servers differ on a path with an
// escaped slash, a dot segment or an empty one, so it returns one match for the
// path as it is written and one for the path resolved.
func (t *Table) Find(method string, u *url.URL) (written, resolved Match) {
	if len(t.patterns) == 0 {
		return noMatch, noMatch
	}
	exact, clean := siteOf(u), cleanPath(u.Path)
	resolved = t.find(exact, method, clean)
	if literal := literalPath(u); literal != clean {
		return t.find(exact, method, literal), resolved
	}
	return resolved, resolved
}

// find tries the sites from the closest to the widest.
func (t *Table) find(s site, method, path string) Match {
	if m := t.findAtAnyPort(s, method, path); m != noMatch {
		return m
	}
	for i := max(len(s.name)-t.longestSuffix, 1); i < len(s.name); i++ {
		if s.name[i] != '.' {
			continue
		}
		if m := t.findAtAnyPort(site{name: s.name[i:], port: s.port, wildcard: true}, method, path); m != noMatch {
			return m
		}
	}
	return t.descend(t.sites[site{}], method, path)
}

func (t *Table) findAtAnyPort(s site, method, path string) Match {
	if m := t.descend(t.sites[s], method, path); m != noMatch {
		return m
	}
	s.port = ""
	return t.descend(t.sites[s], method, path)
}

// descend matches the rest of a path below n. It tries a literal before a
// variable, and a longer pattern before a shorter. [Check] has made sure that the
// first match in this order is the most specific.
func (t *Table) descend(n *node, method, rest string) Match {
	if n == nil {
		return noMatch
	}
	m := noMatch
	if rest == "" {
		m = t.descend(n.end, method, "")
	} else if rest[0] == '/' {
		segment, _, _ := strings.Cut(rest[1:], "/")
		below := rest[1+len(segment):]
		if m = t.descend(n.literals[segment], method, below); m == noMatch && segment != "" {
			m = t.descend(n.variable, method, below)
		}
	}
	if m != noMatch {
		return m
	}
	i, ok := n.routeFor(method)
	if !ok {
		return noMatch
	}
	// A write often lies below a read, as /search/saved does below /search.
	named := rest == "" || t.patterns[i].takesAll
	return Match{Index: i, Read: t.routes[i].Reads && named && method == http.MethodPost}
}

func (n *node) routeFor(method string) (index int, ok bool) {
	if index, ok = n.byMethod[method]; !ok {
		index, ok = n.byMethod[""]
	}
	return index, ok
}
