package route

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/saferetry/saferetry/internal/field"
)

// Address is one host: a name in lower case, and a port or "" for any.
type Address struct{ Name, Port string }

// AddressOf returns the address that a URL leads to.
func AddressOf(u *url.URL) Address {
	return Address{Name: hostName(u), Port: cmp.Or(u.Port(), defaultPort(u.Scheme))}
}

// OneHost reads a host that is neither empty nor a wildcard. Its error is a *field.Error.
func OneHost(host string) (Address, error) {
	s, err := parseHost(host)
	if err != nil || !IsOneHost(host) || strings.HasSuffix(host, ":") || !isPort(s.port) || !isBracketed(host, s.name) {
		return Address{}, &field.Error{
			Name: "host", Value: quoteSafe(host),
			Want: "a host such as eu1.example.com, 10.0.0.7:8443 or [::1]:8443, with no scheme, path, wildcard or variable",
		}
	}
	return Address{Name: s.name, Port: s.port}, nil
}

func isPort(port string) bool {
	n, err := strconv.ParseUint(port, 10, 16)
	return port == "" || err == nil && n > 0
}

// isBracketed reports whether a name with a colon is an IPv6 address in brackets.
func isBracketed(host, name string) bool {
	_, err := netip.ParseAddr(name)
	return !strings.Contains(name, ":") || host[0] == '[' && err == nil
}

// EndpointError says which endpoint of a host is bad. Err is a *field.Error.
type EndpointError struct {
	Of    string
	Index int
	Err   error
}

func (e *EndpointError) Error() string {
	return fmt.Sprintf("endpoint %d of %q: %v", e.Index+1, e.Of, e.Err)
}

func (e *EndpointError) Unwrap() error { return e.Err }
