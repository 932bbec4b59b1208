package route

import (
	"cmp"
	"fmt"
	"net/http"
	"path"
	"strconv"
	"strings"

	"github.com/saferetry/saferetry/internal/field"
)

// Route is the part of a policy.Route that says which requests it takes.
type Route struct {
	Name, Host, Method, PathPrefix string
	Reads                          bool
}

func (r Route) quoted() string {
	return quoteSafe(cmp.Or(r.Method, "*") + " " + cmp.Or(r.Host, "*") + r.PathPrefix)
}

// Error says which route is bad. Err is a *field.Error.
type Error struct {
	Index int
	Name  string
	Err   error
}

func (e *Error) Error() string { return fmt.Sprintf("policy %q: %v", e.Name, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// Check returns an [*Error] for the first route that is misspelt, fails
// checkPolicy, or conflicts with another.
func Check(routes []Route, checkPolicy func(index int) error) error {
	t := &Table{routes: routes, sites: map[site]*node{}}
	for i, r := range routes {
		p, err := patternOf(r)
		if err = cmp.Or(err, checkReads(r, p), checkPolicy(i)); err != nil {
			return &Error{Index: i, Name: r.Name, Err: err}
		}
		if earlier := t.add(p); earlier >= 0 {
			return t.conflict(i, fmt.Sprintf("a route that %q does not have already, as %s", routes[earlier].Name, routes[earlier].quoted()))
		}
	}
	return t.checkOverlaps()
}

func (t *Table) conflict(index int, want string) error {
	r := t.routes[index]
	return &Error{Index: index, Name: r.Name, Err: &field.Error{Name: "routes", Value: r.quoted(), Want: want}}
}

func checkReads(r Route, p pattern) error {
	var want string
	switch {
	case !r.Reads:
		return nil
	case r.PathPrefix == "":
		want = "a pathPrefix beside it that names the endpoint; /{rest...} stands for every path"
	case p.method != "" && p.method != http.MethodPost:
		want = "the method POST beside it, or none, and not " + strconv.Quote(r.Method)
	case isGraphQL(r.PathPrefix):
		want = "false for a GraphQL endpoint, which also takes mutations; declare each query with transport.AsRead"
	default:
		return nil
	}
	return &field.Error{Name: "reads", Value: "true", Want: want}
}

func isGraphQL(prefix string) bool {
	for segment := range strings.SplitSeq(strings.ToLower(prefix), "/") {
		if name := strings.TrimSuffix(segment, path.Ext(segment)); name == "graphql" || name == "gql" {
			return true
		}
	}
	return false
}
