package classify

import (
	"net/http"
	"slices"
	"strings"

	"github.com/dunglas/httpsfv"

	"github.com/saferetry/saferetry/policy"
)

// notForwarded reports whether a trusted proxy says that this attempt never reached
// the origin.
func notForwarded(trust *policy.Proxy, status int, h http.Header, d Details) bool {
	return FromProxy(trust, h) ||
		trust.Envoy && status == http.StatusServiceUnavailable && envoyRefused(h, d) ||
		trust.Cloudflare && slices.Contains(cloudflareUnreached, status) && (h["Cf-Ray"] != nil || is(h, "Server", "cloudflare"))
}

// FromProxy reports whether the named proxy says that it made a response itself, without
// asking the origin. An error page can have any status, even 200 or 404.
func FromProxy(trust *policy.Proxy, h http.Header) bool {
	if trust.Name == "" {
		return false
	}
	proxy, problem := proxyRefusal(h["Proxy-Status"])
	return problem != "" && strings.EqualFold(proxy, trust.Name)
}

// OriginUnreached reports whether any proxy says that an error kept it from asking the origin.
// It takes no trust to doubt such a response. A gateway that serves part of an API itself
// has met no error.
func OriginUnreached(h http.Header) bool {
	_, problem := proxyRefusal(h["Proxy-Status"])
	return problem != "" && problem != servedByProxy
}

// The origin refused the connection, has no route, failed the handshake, or has a
// bad certificate. A 522 is also sent when a request has left and is not acknowledged.
var cloudflareUnreached = []int{521, 523, 525, 526}

const servedByProxy = "proxy_internal_response"

// beforeForwarding holds the errors of RFC 9209 that come before a request is sent on.
var beforeForwarding = []string{
	"http_request_denied", servedByProxy, "dns_timeout", "dns_error",
	"destination_not_found", "destination_unavailable", "destination_ip_prohibited", "destination_ip_unroutable",
	"connection_refused", "connection_timeout", "connection_limit_reached", "tls_certificate_error",
}

// longestProxyStatus bounds the memory that parsing the field can take.
const longestProxyStatus = 8 << 10

// proxyRefusal returns the proxy that has not forwarded a request and its error, or "" for
// both. It reads only the first member. Any member before the proxy's own came from
// further on, so the request was forwarded.
func proxyRefusal(lines []string) (proxy, problem string) {
	if len(lines) == 0 || len(strings.Join(lines, ",")) > longestProxyStatus {
		return "", ""
	}
	members, err := httpsfv.UnmarshalList(lines)
	if err != nil || len(members) == 0 {
		return "", ""
	}
	first, ok := members[0].(httpsfv.Item)
	if !ok {
		return "", ""
	}
	named, _ := first.Params.Get("error")
	if _, originAnswered := first.Params.Get("received-status"); originAnswered || !slices.Contains(beforeForwarding, textOf(named)) {
		return "", ""
	}
	return textOf(first.Value), textOf(named)
}

// textOf returns a structured field's token or string, or "".
func textOf(value any) string {
	if token, ok := value.(httpsfv.Token); ok {
		return string(token)
	}
	text, _ := value.(string)
	return text
}

const envoyReset = "upstream connect error or disconnect/reset before headers. "

// After a retry Envoy writes "retried and the latest reset reason", which is not here.
var envoyUnsent = []string{
	"reset reason: overflow", "reset reason: connection timeout", "reset reason: connection failure",
	"reset reason: local connection failure", "reset reason: remote connection failure",
}

func envoyRefused(h http.Header, d Details) bool {
	// Envoy times each response that came from upstream, such as a relayed 503.
	tries := h.Get("X-Envoy-Attempt-Count")
	if h["X-Envoy-Upstream-Service-Time"] != nil || tries != "" && tries != "0" && tries != "1" {
		return false
	}
	body := strings.TrimSpace(string(d.Body()))
	if rest, reset := strings.CutPrefix(body, envoyReset); reset {
		reason, _, _ := strings.Cut(rest, ",")
		return slices.Contains(envoyUnsent, reason)
	}
	// A body that was cut short may have been about to say that Envoy retried.
	cut := strings.HasPrefix(envoyReset, body) && (body != "" || h.Get("Content-Length") != "0" && h["Content-Length"] != nil)
	return body == "no healthy upstream" || h["X-Envoy-Overloaded"] != nil && !cut && !strings.Contains(body, "retried")
}
