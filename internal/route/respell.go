package route

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"
)

// Warning returns advice for a route that is valid but can hardly match what its
// author meant, or "". Such a route is matched literally, as it always was.
func Warning(r Route) string {
	var advice []string
	if strings.HasPrefix(r.Host, ".") {
		advice = append(advice, fmt.Sprintf("host %s matches no subdomain; write %s", quoteSafe(r.Host), quoteSafe("*."+strings.TrimLeft(r.Host, "."))))
	}
	if meant := respellPath(r.PathPrefix); meant != r.PathPrefix {
		advice = append(advice, fmt.Sprintf("pathPrefix %s is matched letter for letter; write %s", quoteSafe(r.PathPrefix), quoteSafe(meant)))
	}
	return strings.Join(advice, ", and ")
}

func respellPath(prefix string) string {
	for _, comment := range []string{"#", " //"} {
		prefix, _, _ = strings.Cut(prefix, comment)
	}
	segments := strings.Split(strings.TrimSpace(prefix), "/")
	for i, segment := range segments {
		if name, ok := foreignVariable(segment); ok {
			segments[i] = "{" + name + "}"
		} else if decoded, err := url.PathUnescape(segment); err == nil && !strings.Contains(decoded, "/") {
			segments[i] = decoded // a request's path is decoded before it is matched
		}
	}
	return strings.Join(segments, "/")
}

// foreignVariable recognises the variables of other routers, such as :id, <int:id>
// and [id], and also a format's verb or a regular expression.
func foreignVariable(segment string) (name string, ok bool) {
	switch {
	case segment == "%s", segment == "%d", segment == "%v":
		return "id", true
	case len(segment) < 2 || !strings.ContainsAny(segment[:1], `:<[(\`):
		return "", false
	}
	if name = strings.Trim(segment[strings.LastIndexByte(segment, ':')+1:], "<>[]"); !isVariableName(name) {
		name = ""
	}
	return cmp.Or(name, "id"), true
}
