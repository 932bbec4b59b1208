package transport

import (
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/hashicorp/go-retryablehttp"
)

// newBase is http.DefaultTransport with room for concurrent callers: that one
// keeps two idle connections a host, so the rest dial again and again.
func newBase() *http.Transport {
	dialer := &net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}
	return &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           dialer.DialContext,
		ForceAttemptHTTP2:     true,
		MaxIdleConns:          4096,
		MaxIdleConnsPerHost:   1024,
		IdleConnTimeout:       90 * time.Second,
		TLSHandshakeTimeout:   10 * time.Second,
		ExpectContinueTimeout: time.Second,
		// A timeout ends only its stream, so a dead connection must be found by pings.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
	}
}

func checkBase(base http.RoundTripper) error {
	if _, ok := base.(*retryablehttp.RoundTripper); ok {
		return errors.New("the base is go-retryablehttp's RoundTripper, which would repeat writes where the chain cannot see; " +
			"use its Client.HTTPClient.Transport as the base, and WithCheckRetry for its rules")
	}
	return nil
}

func closeIdle(rt http.RoundTripper) {
	if closer, ok := rt.(interface{ CloseIdleConnections() }); ok {
		closer.CloseIdleConnections()
	}
}
