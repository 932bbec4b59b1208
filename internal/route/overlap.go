package route

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// checkOverlaps refuses two routes of one site that match the same request when
// neither is more specific, as http.ServeMux does. An example is /a/{x} beside
// /{y}/b. They may stand if a third route takes the requests that they share.
func (t *Table) checkOverlaps() error {
	search := overlapSearch{Table: t}
	for _, root := range t.sites {
		root.walk(func(n *node) {
			for _, literal := range n.literals {
				search.compare(literal, n.variable, false)
			}
		})
	}
	if search.later == 0 {
		return nil
	}
	other := t.routes[search.earlier]
	shared := "/" + strings.Join(sharedSegments(t.patterns[search.earlier], t.patterns[search.later]), "/")
	return t.conflict(search.later, fmt.Sprintf("no conflict with %s of %q: both match %s and neither is more specific, so add a route for that path",
		other.quoted(), other.Name, quoteSafe(strings.ReplaceAll(shared, anySegment, "{name}"))))
}

// overlapSearch keeps the conflict that comes first in the list of routes, so
// that the error does not depend on the order of a map.
type overlapSearch struct {
	*Table
	earlier, later int // later is 0 until a conflict is found
}

// compare looks for conflicts between the routes at or below two nodes that can
// match the same path. The way to a has a literal where the way to b has a
// variable. bNarrower says that the reverse is true at some other segment.
func (s *overlapSearch) compare(a, b *node, bNarrower bool) {
	if a == nil || b == nil {
		return
	}
	if len(a.byMethod) > 0 {
		b.walk(func(below *node) {
			if below != b { // a longer pattern is narrower too
				s.judge(a, below)
			}
		})
	}
	if bNarrower && len(b.byMethod) > 0 {
		a.walk(func(below *node) { s.judge(below, b) })
	}

	fewer := a.literals
	if len(b.literals) < len(fewer) {
		fewer = b.literals
	}
	for segment := range fewer {
		s.compare(a.literals[segment], b.literals[segment], bNarrower)
	}
	s.compare(a.end, b.end, bNarrower)
	s.compare(a.variable, b.variable, bNarrower)
	if b.variable != nil {
		for _, literal := range a.literals {
			s.compare(literal, b.variable, bNarrower)
		}
	}
	if a.variable != nil {
		for _, literal := range b.literals {
			s.compare(a.variable, literal, true)
		}
	}
}

// judge notes the conflicts between the routes of two nodes whose paths overlap.
func (s *overlapSearch) judge(a, b *node) {
	for _, i := range a.byMethod {
		for _, j := range b.byMethod {
			earlier, later := min(i, j), max(i, j)
			first := s.later == 0 || cmp.Or(later-s.later, earlier-s.earlier) < 0
			if first && !s.mayOverlap(i, j) {
				s.earlier, s.later = earlier, later
			}
		}
	}
}

func (s *overlapSearch) mayOverlap(i, j int) bool {
	p, q := s.patterns[i], s.patterns[j]
	if p.method != q.method && p.method != "" && q.method != "" {
		return true // no request has both methods
	}
	if a, b := s.routes[i], s.routes[j]; a.Name == b.Name && !a.Reads && !b.Reads {
		return true // the request is treated the same either way
	}
	n := s.sites[p.site]
	for _, segment := range sharedSegments(p, q) {
		n = n.child(segment)
	}
	if n == nil {
		return false
	}
	_, taken := n.routeFor(cmp.Or(p.method, q.method))
	return taken
}

// sharedSegments returns the pattern of the paths that two overlapping patterns both match.
func sharedSegments(p, q pattern) []string {
	if len(p.segments) < len(q.segments) {
		p, q = q, p
	}
	shared := slices.Clone(p.segments)
	for i, segment := range q.segments {
		if segment != anySegment {
			shared[i] = segment
		}
	}
	return shared
}

// walk visits n and every node below it.
func (n *node) walk(visit func(*node)) {
	if n == nil {
		return
	}
	visit(n)
	for _, literal := range n.literals {
		literal.walk(visit)
	}
	n.variable.walk(visit)
	n.end.walk(visit)
}
