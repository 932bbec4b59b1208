package policy

import (
	"strconv"
	"strings"

	"github.com/saferetry/saferetry/internal/field"
)

// Proxy says which proxy in front of the downstream is believed when it says that
// it did not forward an attempt. That attempt is then [Transient], so even a write
// without a key is retried. The doubt of an earlier attempt stays.
//
// Each field is a promise that the proxy never sends a write twice, and that the
// downstream does not pass such a signal on from a call of its own.
type Proxy struct {
	// Name is the name by which the proxy signs its Proxy-Status header (RFC 9209).
	// It is believed only as the header's first member, the one nearest the origin.
	//
	// With a Name, HTTP/2's REFUSED_STREAM no longer proves that a write was not
	// sent, because HAProxy 2.6 also sends it after forwarding one.
	Name string
	// Envoy believes Envoy's own 503 for an overflow, a connection that could not
	// be made, or no healthy upstream.
	Envoy bool
	// Cloudflare believes Cloudflare's 521, 523, 525 and 526. A 522 may follow the
	// request, so it stays Unknown.
	Cloudflare bool
}

func (p Proxy) check() error {
	notInName := func(r rune) bool { return r < ' ' || r > '~' || strings.ContainsRune(`";,`, r) }
	if strings.ContainsFunc(p.Name, notInName) || strings.TrimSpace(p.Name) != p.Name {
		return &field.Error{Name: "proxy.name", Value: strconv.Quote(p.Name), Want: "one proxy's name from Proxy-Status, without quotes or parameters"}
	}
	return nil
}
