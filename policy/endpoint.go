package policy

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/saferetry/saferetry/internal/field"
	"github.com/saferetry/saferetry/internal/route"
)

// Endpoint is one of several hosts that serve the same API.
type Endpoint struct {
	// Host takes the place of the host in the caller's URL. Without a port, it
	// keeps the URL's. Its name is the one that TLS verifies.
	Host string

	// KeyStore is a promise that the endpoints with the same KeyStore know each
	// other's keys. A write that may have been applied is repeated only within its
	// key store. An endpoint without one is a key store of its own.
	KeyStore string

	// Standby keeps the endpoint for the attempts that the others cannot serve.
	Standby bool

	// KeepHost sends the caller's host in the Host header, in place of the
	// endpoint's. It suits an endpoint that is given by its address.
	KeepHost bool
}

const (
	maxEndpoints    = 1000
	maxKeyStoreName = 100
)

// ValidateEndpoints returns an error that names the first fault in the endpoints
// of a host, or nil. A host has 1 to 1,000 endpoints.
func ValidateEndpoints(host string, endpoints ...Endpoint) error {
	if _, err := route.OneHost(host); err != nil {
		return fmt.Errorf("endpoints: %w", err)
	}
	if n := len(endpoints); n < 1 || n > maxEndpoints {
		return fmt.Errorf("%q has %d endpoints, want 1 to %d", host, n, maxEndpoints)
	}
	seen := make(map[route.Address]bool, len(endpoints))
	for i, e := range endpoints {
		if err := e.check(seen); err != nil {
			return &route.EndpointError{Of: host, Index: i, Err: err}
		}
	}
	return nil
}

func (e Endpoint) check(seen map[route.Address]bool) error {
	address, err := route.OneHost(e.Host)
	name := e.KeyStore
	switch {
	case err != nil:
		return err
	case seen[address]:
		return &field.Error{Name: "host", Value: strconv.Quote(e.Host), Want: "a host that is not listed already"}
	case len(name) > maxKeyStoreName:
		return &field.Error{Name: "keyStore", Value: fmt.Sprint(len(name), " bytes long"), Want: fmt.Sprint("at most ", maxKeyStoreName)}
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) || strings.TrimSpace(name) != name:
		return &field.Error{Name: "keyStore", Value: strconv.Quote(name), Want: "a name such as eu, with no control character and no space around it"}
	}
	seen[address] = true
	return nil
}
