package transport

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/saferetry/saferetry/internal/route"
)

// ForceBreaker holds a breaker open, or closed, until [Transport.ReleaseBreaker].
// The downstream and the host are as [HostState] gives them. A host without a
// port also covers each port at which it has been called, and a host with
// endpoints covers them all.
func (t *Transport) ForceBreaker(downstream, host string, open bool) error {
	d, hosts, err := t.findHosts(downstream, host)
	if err != nil {
		return err
	}
	if d.policy.Breaker.Disabled {
		return fmt.Errorf("policy %q: breaker.disabled is true, so there is no breaker to force", downstream)
	}
	for _, host := range hosts {
		d.state.breakers.Force(host, open)
	}
	return nil
}

// ReleaseBreaker ends [Transport.ForceBreaker]. The breaker starts again closed.
func (t *Transport) ReleaseBreaker(downstream, host string) error {
	d, hosts, err := t.findHosts(downstream, host)
	for _, host := range hosts {
		d.state.breakers.Release(host)
	}
	return err
}

func (t *Transport) findHosts(name, host string) (*downstream, []string, error) {
	d := t.router.table.Load().byName[name]
	if d == nil {
		return nil, nil, fmt.Errorf("no downstream is named %q", name)
	}
	u, err := url.Parse("https://" + host)
	if err != nil || u.Host != host || !route.IsOneHost(host) {
		return nil, nil, fmt.Errorf("policy %q: want a host such as api.example.com, with no scheme, user, path or wildcard", name)
	}
	sameName := func(other string) bool { return strings.EqualFold((&url.URL{Host: other}).Hostname(), u.Hostname()) }
	routed := func(u *url.URL) bool {
		return slices.ContainsFunc(d.routeHosts, func(routeHost string) bool { return route.Covers(routeHost, u) })
	}
	if name != "" && !routed(u) && !t.router.endpoints.hasEndpoint(route.AddressOf(u).Name, routed) {
		return nil, nil, fmt.Errorf("policy %q: none of its routes leads to %q", name, host)
	}

	if u.Port() == "80" {
		u.Scheme = "http"
	}
	hosts := []string{route.Host(u)}
	for called := range d.state.hosts.All() {
		if u.Port() == "" && called != hosts[0] && sameName(called) {
			hosts = append(hosts, called)
		}
	}
	return d, append(hosts, d.endpointsOf(hosts)...), nil
}
