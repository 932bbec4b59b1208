package transport

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/saferetry/saferetry/transport/internal/dial"
	"github.com/saferetry/saferetry/transport/internal/pool"
	"github.com/saferetry/saferetry/transport/internal/sendproof"
)

// newBase is http.DefaultTransport with room for concurrent callers: that one
// keeps two idle connections a host, so the rest dial again and again. It
// also races a host's addresses, so that a dead one costs little.
//
// It sends no HTTP/2 pings, since a server may limit them: grpc-go hangs up on
// more than one in five minutes. Package pool deals with a dead connection.
func newBase() *http.Transport {
	dialer := &net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}
	racer := dial.Racer{Dial: dialer.DialContext, Lookup: func(ctx context.Context, network, host string) ([]netip.Addr, error) {
		return net.DefaultResolver.LookupNetIP(ctx, network, host)
	}}
	return &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           racer.DialContext,
		ForceAttemptHTTP2:     true,
		MaxIdleConns:          4096,
		MaxIdleConnsPerHost:   1024,
		IdleConnTimeout:       90 * time.Second,
		TLSHandshakeTimeout:   10 * time.Second,
		ExpectContinueTimeout: time.Second,

		OnProxyConnectResponse: sendproof.CheckTunnel,
	}
}

func checkBase(base http.RoundTripper) error {
	if _, ok := base.(*retryablehttp.RoundTripper); ok {
		return errors.New("the base is go-retryablehttp's RoundTripper, which would repeat writes where the chain cannot see; " +
			"use its Client.HTTPClient.Transport as the base, and WithCheckRetry for its rules")
	}
	return nil
}

func closeIdle(rt http.RoundTripper) { pool.CloseIdle(rt) }
