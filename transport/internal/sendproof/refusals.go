package sendproof

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
)

// handshakeAlerts are the TLS alerts with which a peer refuses who we are or what
// we offer (RFC 8446, section 6.2). An internal error is not one, as it may pass.
var handshakeAlerts = []tls.AlertError{
	40,                 // handshake_failure
	42, 43, 44, 45, 46, // a certificate that is bad, unsupported, revoked, expired or unknown
	48,  // unknown_ca
	49,  // access_denied
	51,  // decrypt_error: the certificate's signature does not verify
	70,  // protocol_version
	71,  // insufficient_security
	112, // unrecognized_name
	116, // certificate_required
	120, // no_application_protocol
}

// isHandshakeAlert compares texts, since crypto/tls does not export the type of
// an alert that it has received.
func isHandshakeAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	switch {
	case !ok || op.Err == nil:
		return false
	case op.Op != "remote error":
		return isHandshakeAlert(op.Err) // a proxy's error wraps it
	}
	return slices.ContainsFunc(handshakeAlerts, func(a tls.AlertError) bool { return a.Error() == op.Err.Error() })
}

// incompatible matches the refusals that crypto/tls and the SOCKS client report only as text.
var incompatible = regexp.MustCompile(`^(tls: server selected unsupported protocol version |tls: server chose an unconfigured cipher suite|` +
	`(username/password authentication failed|no acceptable authentication methods|invalid username/password)$|unsupported authentication method |` +
	`unexpected protocol version |unknown error (connection not allowed by ruleset|command not supported|address type not supported)$)`)

// refusedByPeer reports whether a server or a proxy has refused the connection
// for a reason that waiting does not change.
func refusedByPeer(err error) bool {
	if refused, ok := errors.AsType[*tunnelError](err); ok {
		return isLasting(refused.status)
	}
	text := innermost(err).Error()
	for status := 400; status <= http.StatusHTTPVersionNotSupported; status++ {
		// Of a proxy's answer to CONNECT, net/http keeps only the reason phrase.
		if isLasting(status) && text != "" && text == http.StatusText(status) {
			return true
		}
	}
	return isHandshakeAlert(err) || incompatible.MatchString(text)
}

func isLasting(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusMisdirectedRequest, http.StatusTooEarly, http.StatusTooManyRequests:
		return false
	}
	return status/100 == 4 || status == http.StatusNotImplemented || status == http.StatusHTTPVersionNotSupported
}

// CheckTunnel is an OnProxyConnectResponse for http.Transport. Its error reads as
// net/http's own, and keeps the status, whatever the reason phrase.
func CheckTunnel(_ context.Context, _ *url.URL, _ *http.Request, resp *http.Response) error {
	if resp.StatusCode == http.StatusOK {
		return nil
	}
	_, phrase, ok := strings.Cut(resp.Status, " ")
	if !ok {
		phrase = "unknown status code"
	}
	return &tunnelError{status: resp.StatusCode, phrase: phrase}
}

type tunnelError struct {
	status int
	phrase string
}

func (e *tunnelError) Error() string { return e.phrase }

// lateRefusal returns the alert with which a TLS 1.3 server refused the
// handshake of conn, or nil. err is how a request over conn failed.
//
// In TLS 1.3 the client's handshake ends before the server has seen its
// certificate, so a request may follow it. A server that refuses the certificate
// reads nothing after it. Older versions can ask for a certificate after they
// have read a request, so their alerts prove nothing here.
func lateRefusal(conn net.Conn, reused bool, err error) error {
	secure, ok := conn.(*tls.Conn)
	if !ok {
		return nil
	}
	// HTTP/1 reuses only a connection that has answered. HTTP/2 shares a new one.
	if state := secure.ConnectionState(); state.Version != tls.VersionTLS13 || reused && state.NegotiatedProtocol != "h2" {
		return nil
	}
	if isHandshakeAlert(err) {
		return err
	}
	// net/http may report only that the connection is gone. The connection keeps the
	// alert that it has read. It is asked only once closed, when a Read takes nothing.
	if !isClosed(secure) {
		return nil
	}
	if _, kept := secure.Read(make([]byte, 1)); isHandshakeAlert(kept) {
		return kept
	}
	return nil
}

func isClosed(conn net.Conn) bool {
	err := conn.SetReadDeadline(time.Time{}) // net/http sets none
	return errors.Is(err, net.ErrClosed) || errors.Is(err, io.ErrClosedPipe)
}

// writeFailed reports whether a write to a TLS connection has failed, which the
// connection remembers. The caller must be its only writer.
func writeFailed(conn net.Conn) bool {
	secure, ok := conn.(*tls.Conn)
	if !ok {
		return false
	}
	_, err := secure.Write(nil)
	return err != nil
}

// alertWait bounds the wait of [awaitAlert].
const alertWait = 100 * time.Millisecond

// awaitAlert follows a write that has failed on a new connection. A server that
// refuses the handshake sends its alert and hangs up, and net/http would close
// the connection before it has read that alert. Its reader closes it afterwards.
func awaitAlert(conn net.Conn) {
	for began := time.Now(); !isClosed(conn) && time.Since(began) < alertWait; {
		time.Sleep(time.Millisecond)
	}
}
