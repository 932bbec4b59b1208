package oteltransport

import (
	"cmp"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
)

// server is where a request goes. Its port is 0 if it is not known.
type server struct {
	address string
	port    int
}

var defaultPorts = map[string]int{"http": 80, "https": 443}

// serverOf follows the Host header where it differs from the URL, as the
// conventions ask. The URL then holds only the address that is dialled.
func serverOf(req *http.Request) server {
	u := url.URL{Scheme: req.URL.Scheme, Host: cmp.Or(req.Host, req.URL.Host)}
	port, err := strconv.Atoi(u.Port())
	if err != nil {
		port = defaultPorts[u.Scheme]
	}
	return server{address: strings.ToLower(u.Hostname()), port: port}
}

func (s server) attributes() []attribute.KeyValue {
	if s.port == 0 {
		return []attribute.KeyValue{semconv.ServerAddress(s.address)}
	}
	return []attribute.KeyValue{semconv.ServerAddress(s.address), semconv.ServerPort(s.port)}
}

// roster bounds the servers that metrics name. Each downstream has its own
// share, so that a flood of webhook hosts cannot crowd out the payment API.
type roster struct {
	limit int

	mu    sync.Mutex
	named map[string]map[server]bool
}

func newRoster(limit int) *roster {
	return &roster{limit: limit, named: map[string]map[server]bool{}}
}

// attributes names s if it has been named before, or there is still room.
func (r *roster) attributes(downstream string, s server) []attribute.KeyValue {
	if !r.admit(downstream, s) {
		s = server{address: other}
	}
	return withDownstream(downstream, s.attributes()...)
}

func (r *roster) admit(downstream string, s server) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	named := r.named[downstream]
	if named == nil {
		named = map[server]bool{}
		r.named[downstream] = named
	}
	if len(named) < r.limit {
		named[s] = true
	}
	return named[s]
}

func withDownstream(name string, attrs ...attribute.KeyValue) []attribute.KeyValue {
	if name == "" {
		return attrs
	}
	return append(attrs, downstreamKey.String(name))
}
