package outbox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/saferetry/saferetry/internal/later"
	"github.com/saferetry/saferetry/transport"
)

// A client that goes round the chain, or drops the request's context, would put every
// message that fails in doubt. So before the first message to a host, the relay gives
// a wrapped client a request that net/http cannot send, and sees whether a chain
// receives it. The courier has no body to watch in some messages, so each try of
// those is probed.

const maxProbedHosts = 10_000

// probedHosts holds the hosts for which the client is known to lead to a chain.
type probedHosts struct {
	mu    sync.Mutex
	hosts map[string]bool
}

var errNoChain = errors.New("the request did not reach a chain; Config.Client must pass it, with its context, to one from transport.New")

// isWrapped reports whether the user's code sees a request before a chain does.
func isWrapped(client *http.Client) bool {
	_, direct := client.Transport.(*transport.Transport)
	return !direct
}

// check returns an error unless client leads to a chain for the request's host.
func (p *probedHosts) check(ctx context.Context, client *http.Client, request *storedRequest) error {
	if !isWrapped(client) || len(request.body) > 0 && p.has(request.url.Host) {
		return nil
	}
	ctx, arrived := later.Probe(request.declare(ctx))
	probe := request.request(ctx)
	probe.Method = later.ProbeMethod
	resp, err := client.Do(probe)
	if err == nil {
		_ = resp.Body.Close()
	}
	switch {
	case arrived():
		p.add(request.url.Host)
		return nil
	case err != nil:
		return fmt.Errorf("%w (a probe met: %w)", errNoChain, err)
	}
	return errNoChain
}

func (p *probedHosts) has(host string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.hosts[host]
}

func (p *probedHosts) add(host string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.hosts == nil || len(p.hosts) >= maxProbedHosts {
		p.hosts = map[string]bool{}
	}
	p.hosts[host] = true
}
