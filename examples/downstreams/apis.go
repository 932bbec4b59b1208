package main

import (
	"fmt"
	"net/http"

	"github.com/saferetry/saferetry/transport/transporttest"
)

// apis stands in for the network: it takes each request to its host's faulty server.
type apis map[string]api

type api struct {
	server *transporttest.Server
	base   http.RoundTripper
}

const catalogHost = "catalog.example.com"

func startAPIs() (apis, error) {
	script := func(faults ...transporttest.Fault) transporttest.Plan { return transporttest.Plan{Script: faults} }
	down := transporttest.Refuse(http.StatusServiceUnavailable)
	started := apis{}
	for host, config := range map[string]transporttest.Config{
		"pay.example.com":  {Plan: script(transporttest.ApplyThenDrop, transporttest.Succeed, down, down)},
		"mail.example.com": {Plan: script(transporttest.ApplyThenStatus(http.StatusBadGateway)), IgnoreKeys: true},
		catalogHost:        {Plan: script(transporttest.Refuse(http.StatusBadGateway)), IgnoreKeys: true},
	} {
		config.InMemory = true
		server, err := config.Start()
		if err != nil {
			started.close()
			return nil, err
		}
		started[host] = api{server: server, base: server.Base()}
	}
	return started, nil
}

func (a apis) RoundTrip(req *http.Request) (*http.Response, error) {
	to, ok := a[req.URL.Host]
	if !ok {
		return nil, fmt.Errorf("the example has no API at %s", req.URL.Host)
	}
	return to.base.RoundTrip(req)
}

// applied counts the writes that have taken effect. The catalog's server takes
// each POST for one, but those are queries.
func (a apis) applied() (n int) {
	for host, to := range a {
		if host != catalogHost {
			n += to.server.Applied()
		}
	}
	return n
}

func (a apis) close() {
	for _, to := range a {
		to.server.Close()
	}
}
