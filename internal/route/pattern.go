package route

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/saferetry/saferetry/internal/field"
)

// Two segments of a pattern are not literal. No literal can equal either,
// because a literal never holds an opening brace.
const (
	anySegment = "{}"  // a variable, whatever its name
	endOfPath  = "{$}" // nothing may follow
)

// pattern is a route's match in the form in which requests are looked up.
type pattern struct {
	site     site
	method   string
	segments []string
	takesAll bool // the path ends in a variable such as {rest...}
}

// site is a host in lower case, and a port or "" for any. For a wildcard, the
// name is what follows the star, such as ".shops.test".
type site struct {
	name, port string
	wildcard   bool
}

func patternOf(r Route) (p pattern, err error) {
	if p.site, err = parseHost(r.Host); err != nil {
		return p, err
	}
	if r.Method != "" && (!field.IsToken(r.Method) || r.Method == "*") {
		return p, &field.Error{Name: "method", Value: strconv.Quote(r.Method), Want: "one method such as POST, or none for any"}
	}
	p.method = strings.ToUpper(r.Method)
	if want := p.parsePath(r.PathPrefix); want != "" {
		return p, &field.Error{Name: "pathPrefix", Value: quoteSafe(r.PathPrefix), Want: want}
	}
	return p, nil
}

func parseHost(host string) (site, error) {
	if host == "" {
		return site{}, nil
	}
	rest, wildcard := strings.CutPrefix(host, "*.")
	u, err := url.Parse("//" + rest)
	if err != nil || u.Host != rest || u.Hostname() == "" || strings.ContainsFunc(rest, notInHost) || wildcard && strings.ContainsAny(rest[:1], ".[") {
		return site{}, &field.Error{Name: "host", Value: quoteSafe(host), Want: "a host such as api.example.com, *.example.com or localhost:8080, with no scheme, path or variable"}
	}
	if wildcard {
		return site{name: "." + hostName(u), port: u.Port(), wildcard: true}, nil
	}
	return site{name: hostName(u), port: u.Port()}, nil
}

// notInHost is stricter than a URL. There, $HOST, two names joined by a comma
// and a name with a pasted quote are all valid hosts, which would match nothing.
func notInHost(r rune) bool {
	return !unicode.In(r, unicode.Letter, unicode.Digit, unicode.Mark) && !strings.ContainsRune(".-_:[]", r)
}

// parsePath fills in the segments. If the path is bad, it returns what is wanted instead.
func (p *pattern) parsePath(prefix string) (want string) {
	switch {
	case prefix != "" && prefix[0] != '/', strings.Contains(prefix, "?"):
		return "a path that begins with /, with no query"
	case strings.Contains(prefix, "*"):
		return "a path with no star; {name} stands for one segment, and a prefix already matches all below it"
	}
	p.segments = strings.Split(cleanPath(prefix), "/")[1:]
	for i, segment := range p.segments {
		if !strings.Contains(segment, "{") {
			continue
		}
		name, opened := strings.CutPrefix(segment, "{")
		name, closed := strings.CutSuffix(name, "}")
		name, takesAll := strings.CutSuffix(name, "...")
		switch {
		case !opened || !closed || segment != endOfPath && !isVariableName(name):
			return "a path in which each variable is a whole segment, such as /orders/{id}/capture"
		case (takesAll || segment == endOfPath) && i != len(p.segments)-1:
			return "a path with nothing after " + segment
		case takesAll:
			p.segments, p.takesAll = slices.Clip(p.segments[:i]), true
		case segment != endOfPath:
			p.segments[i] = anySegment
		}
	}
	return ""
}

// isVariableName also allows the hyphen, which OpenAPI documents use.
func isVariableName(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return !unicode.In(r, unicode.Letter, unicode.Digit) && r != '_' && r != '-'
	})
}

// quoteSafe quotes a value that may be a pasted URL, without its password or query.
func quoteSafe(value string) string {
	const longest = 200
	if before, _, found := strings.Cut(value, "?"); found {
		value = before + "?…"
	}
	if at := strings.LastIndexByte(value, '@'); at >= 0 {
		value = "…" + value[at:]
	}
	if len(value) > longest {
		value = strings.ToValidUTF8(value[:longest], "") + "…"
	}
	return strconv.Quote(value)
}
