package route

import (
	"cmp"
	"net/url"
	"path"
	"strings"
)

// Host returns the one spelling of a URL's host: in lower case, and without the
// scheme's default port.
func Host(u *url.URL) string {
	host := u.Host
	switch u.Scheme {
	case "http":
		host = strings.TrimSuffix(host, ":80")
	case "https":
		host = strings.TrimSuffix(host, ":443")
	default:
		host = strings.TrimSuffix(host, ":")
	}
	return strings.ToLower(host)
}

// IsOneHost reports whether a route's host names a single host, and not a
// wildcard or any.
func IsOneHost(routeHost string) bool {
	return routeHost != "" && !strings.HasPrefix(routeHost, "*.")
}

// Covers reports whether a route's host matches the host of u, at any port.
func Covers(routeHost string, u *url.URL) bool {
	s, _ := parseHost(routeHost) // the route has been checked
	name := hostName(u)
	if s.wildcard {
		return len(name) > len(s.name) && strings.HasSuffix(name, s.name)
	}
	return s.name == "" || s.name == name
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
