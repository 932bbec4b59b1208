package route

import (
	"cmp"
	"net/url"
	"path"
	"strconv"
	"strings"
	"unicode"

	"github.com/saferetry/saferetry/internal/field"
)

// pattern is a route's match in the form in which requests are looked up.
type pattern struct {
	site           site
	method, prefix string
}

// site is a host in lower case, and a port or "" for any.
type site struct{ name, port string }

func patternOf(r Route) (pattern, error) {
	p := pattern{method: strings.ToUpper(r.Method), prefix: cleanPath(r.PathPrefix)}
	if r.Host != "" {
		u, err := url.Parse("//" + r.Host)
		if err != nil || u.Host != r.Host || u.Hostname() == "" || strings.ContainsFunc(r.Host, notInHost) {
			return p, &field.Error{Name: "host", Value: quoteSafe(r.Host), Want: "a host such as api.example.com or localhost:8080, with no scheme, path, wildcard or variable"}
		}
		p.site = site{name: hostName(u), port: u.Port()}
	}
	if r.Method != "" && (!field.IsToken(r.Method) || r.Method == "*") {
		return p, &field.Error{Name: "method", Value: strconv.Quote(r.Method), Want: "one method such as POST, or none for any"}
	}
	if r.PathPrefix != "" && (r.PathPrefix[0] != '/' || strings.ContainsAny(r.PathPrefix, "?*{")) {
		return p, &field.Error{Name: "pathPrefix", Value: quoteSafe(r.PathPrefix), Want: "a path that begins with /, with no query or wildcard"}
	}
	return p, nil
}

// notInHost is stricter than a URL, where $HOST, two names with a comma, and a
// name with a pasted quote or invisible space are hosts that silently match nothing.
func notInHost(r rune) bool {
	return !unicode.In(r, unicode.Letter, unicode.Digit, unicode.Mark) && !strings.ContainsRune(".-_:[]", r)
}

// quoteSafe quotes a value that may be a pasted URL, without its password or query.
func quoteSafe(value string) string {
	if before, _, found := strings.Cut(value, "?"); found {
		value = before + "?…"
	}
	if at := strings.LastIndexByte(value, '@'); at >= 0 {
		value = "…" + value[at:]
	}
	return strconv.Quote(value)
}

func hostName(u *url.URL) string {
	return strings.TrimSuffix(strings.ToLower(u.Hostname()), ".")
}

func defaultPort(scheme string) string {
	switch scheme {
	case "http":
		return "80"
	case "https":
		return "443"
	}
	return ""
}

func siteOf(u *url.URL) site {
	return site{name: hostName(u), port: cmp.Or(u.Port(), defaultPort(u.Scheme))}
}

// Host returns the one spelling of a URL's host: in lower case, and without the
// scheme's default port.
func Host(u *url.URL) string {
	host := strings.ToLower(u.Host)
	if colon := strings.LastIndexByte(host, ':'); colon >= 0 && host[colon+1:] == defaultPort(u.Scheme) {
		return host[:colon]
	}
	return host
}

// literalPath decodes each segment by itself, so an escaped slash stays within its own.
func literalPath(u *url.URL) string {
	if u.RawPath == "" {
		return strings.TrimSuffix(u.Path, "/")
	}
	segments := strings.Split(u.EscapedPath(), "/")
	for i, segment := range segments {
		segment, _ = url.PathUnescape(segment) // EscapedPath is valid
		segments[i] = strings.ReplaceAll(segment, "/", "%2F")
	}
	return strings.TrimSuffix(strings.Join(segments, "/"), "/")
}

// cleanPath resolves dot segments and empty ones. The root is "".
func cleanPath(p string) string {
	if p == "" {
		return ""
	}
	return strings.TrimSuffix(path.Clean(p), "/")
}
