package sendproof

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/hashicorp/go-retryablehttp"
)

// net/http reports these only as text. Each pattern is anchored, because other
// errors quote what a server sent.
var (
	// Checks that come before any connection.
	rejection = regexp.MustCompile(`^(net/http: invalid (header|trailer|method) |unsupported protocol scheme |` +
		`http: no Host in request URL$|http: nil Request\.)`)

	// Checks that come as the request is written.
	unwritable = regexp.MustCompile(`^(net/http: can't write control character|http: invalid Host header|http2: invalid |` +
		`http: Request.ContentLength=\d+ with nil Body|invalid Trailer key )`)

	// A refused stream and one past a GOAWAY are unprocessed (RFC 9113, 8.7). An
	// idle connection is closed on our side before anything more can be written.
	refusal = regexp.MustCompile(`^(http2: Transport: cannot retry err \[` +
		`(stream error: stream ID \d+; REFUSED_STREAM; received from peer|http2: Transport received Server's graceful shutdown GOAWAY)\]|` +
		`http2: Transport received GOAWAY from server ErrCode:|http: server closed idle connection$)`)
)

func rejectedUnsent(err error) bool { return rejection.MatchString(innermost(err).Error()) }
func unprocessed(err error) bool    { return refusal.MatchString(innermost(err).Error()) }

// StreamRefused reports whether the peer reset the stream with REFUSED_STREAM.
func StreamRefused(err error) bool { return strings.Contains(innermost(err).Error(), "REFUSED_STREAM") }

func innermost(err error) error {
	for inner := err; inner != nil; inner = errors.Unwrap(inner) {
		err = inner
	}
	return err
}

// CanHeal reports whether waiting may cure an error that left nothing applied.
func CanHeal(err error) bool {
	// go-retryablehttp looks only inside a *url.Error, and misses the cases below.
	retry, _ := retryablehttp.DefaultRetryPolicy(context.Background(), nil, &url.Error{Err: err})
	return retry && !rejectedUnsent(err) && !unwritable.MatchString(err.Error()) &&
		!refusedByPeer(err) && !invalidPort(err) && !FailedHandshake(err)
}

// FailedHandshake reports whether the host does not speak TLS, or has a certificate
// that cannot be trusted.
func FailedHandshake(err error) bool {
	return errors.Is(err, http.ErrSchemeMismatch) || is[*tls.CertificateVerificationError](err) || is[tls.RecordHeaderError](err) ||
		is[x509.UnknownAuthorityError](err) || is[x509.HostnameError](err) || is[x509.CertificateInvalidError](err)
}

// asClientTells returns err so that it matches what http.Client would have made
// of it. The client looks only at the outermost error, which is ours.
func asClientTells(err error) error {
	if record, ok := errors.AsType[tls.RecordHeaderError](err); ok && string(record.RecordHeader[:]) == "HTTP/" {
		return schemeMismatch{err}
	}
	return err
}

type schemeMismatch struct{ cause error }

func (schemeMismatch) Error() string        { return http.ErrSchemeMismatch.Error() }
func (schemeMismatch) Is(target error) bool { return target == http.ErrSchemeMismatch }
func (e schemeMismatch) Unwrap() error      { return e.cause }

func invalidPort(err error) bool {
	bad, ok := errors.AsType[*net.AddrError](err)
	return ok && bad.Err == "invalid port"
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
