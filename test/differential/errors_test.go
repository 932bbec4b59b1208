package differential_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"
)

var (
	errBody  = errors.New("the disk failed")
	errCause = errors.New("the user left")
	errDial  = errors.New("no route")
)

func has[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// inspect returns the answers to the questions that programs ask of net/http's errors.
func inspect(err error) string {
	var yes []string
	note := func(name string, answer bool) {
		if answer {
			yes = append(yes, name)
		}
	}
	for _, target := range []error{
		context.DeadlineExceeded, os.ErrDeadlineExceeded, io.EOF, io.ErrUnexpectedEOF, syscall.ECONNREFUSED,
		http.ErrSchemeMismatch, errBody, errCause, errDial,
	} {
		note("is "+target.Error(), errors.Is(err, target))
	}
	note("cancelled", errors.Is(err, context.Canceled) || errors.Is(err, errCause)) // net/http gives only the cause
	note("url.Error", has[*url.Error](err))
	note("OpError", has[*net.OpError](err))
	note("DNSError", has[*net.DNSError](err))
	note("CertificateVerificationError", has[*tls.CertificateVerificationError](err))
	note("UnknownAuthorityError", has[x509.UnknownAuthorityError](err))
	note("HostnameError", has[x509.HostnameError](err))
	note("os.IsTimeout", os.IsTimeout(err))
	if asked, ok := errors.AsType[net.Error](err); ok {
		note("Timeout", asked.Timeout())
		note("Temporary", asked.Temporary()) //nolint:staticcheck // programs still ask
	}
	return fmt.Sprint(err != nil, yes)
}

func failingDial(err error) func(*http.Transport) {
	return func(base *http.Transport) {
		base.DialContext = func(context.Context, string, string) (net.Conn, error) { return nil, err }
	}
}

func TestErrorsGiveTheSameAnswers(t *testing.T) {
	misbehave := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if strings.HasPrefix(r.URL.Path, "/half") {
			w.Header().Set("Content-Length", "10")
			_, _ = io.WriteString(w, "half")
			_ = http.NewResponseController(w).Flush()
		}
		if strings.HasSuffix(r.URL.Path, "hang") {
			<-r.Context().Done()
		}
		panic(http.ErrAbortHandler)
	})
	cleartext, secure := newSite(t, false, misbehave), newSite(t, true, misbehave)
	const soon = 100 * time.Millisecond
	timingOut := func(ctx context.Context) (context.Context, context.CancelFunc) { return context.WithTimeout(ctx, soon) }
	leaving := func(cause error) func(context.Context) (context.Context, context.CancelFunc) {
		return func(ctx context.Context) (context.Context, context.CancelFunc) {
			ctx, cancel := context.WithCancelCause(ctx)
			time.AfterFunc(soon, func() { cancel(cause) })
			return ctx, func() { cancel(nil) }
		}
	}
	for name, tt := range map[string]struct {
		url     string
		base    func(*http.Transport)
		context func(context.Context) (context.Context, context.CancelFunc)
		body    func() io.Reader
	}{
		"refused":             {url: cleartext.URL, base: failingDial(&net.OpError{Op: "dial", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)})},
		"dial timeout":        {url: cleartext.URL, base: failingDial(&net.OpError{Op: "dial", Err: os.ErrDeadlineExceeded})},
		"no such host":        {url: cleartext.URL, base: failingDial(&net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}})},
		"resolver is down":    {url: cleartext.URL, base: failingDial(&net.OpError{Op: "dial", Err: &net.DNSError{IsTemporary: true}})},
		"the dialer's own":    {url: cleartext.URL + "?secret=1", base: failingDial(fmt.Errorf("%s?secret=1: %w", cleartext.URL, errDial))},
		"TLS to a plain port": {url: strings.Replace(cleartext.URL, "http:", "https:", 1)},
		"unknown authority":   {url: secure.URL, base: func(b *http.Transport) { b.TLSClientConfig.RootCAs = x509.NewCertPool() }},
		"another name":        {url: secure.URL, base: func(b *http.Transport) { b.TLSClientConfig.ServerName = "other.invalid" }},
		"no shared version": {url: secure.URL, base: func(b *http.Transport) {
			b.TLSClientConfig.MinVersion, b.TLSClientConfig.MaxVersion = tls.VersionTLS10, tls.VersionTLS10
		}},
		"bad scheme":           {url: "gopher://api.invalid"},
		"hang-up":              {url: cleartext.URL},
		"reset stream":         {url: secure.URL},
		"cut body":             {url: cleartext.URL + "/half"},
		"the base's timeout":   {url: cleartext.URL + "/hang", base: func(b *http.Transport) { b.ResponseHeaderTimeout = soon / 10 }},
		"deadline":             {url: cleartext.URL + "/hang", context: timingOut},
		"deadline in the body": {url: secure.URL + "/half-hang", context: timingOut},
		"cancelled":            {url: secure.URL + "/hang", context: leaving(nil)},
		"with a cause":         {url: cleartext.URL + "/hang", context: leaving(errCause)},
		"a cause in the body":  {url: cleartext.URL + "/half-hang", context: leaving(errCause)},
		"the body fails":       {url: secure.URL + "/hang", body: func() io.Reader { return io.MultiReader(small(), iotest.ErrReader(errBody)) }},
	} {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			t.Run(name+"/"+method, func(t *testing.T) {
				t.Parallel()
				errorFrom := func(around chain) error {
					client, _ := secure.client(t, func(base *http.Transport) http.RoundTripper {
						if tt.base != nil {
							tt.base(base)
						}
						return around(base)
					})
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					if tt.context != nil {
						ctx, cancel = tt.context(ctx)
						defer cancel()
					}
					return see(client, probe{method: method, body: tt.body}.request(ctx, tt.url)).err
				}
				want := errorFrom(plain)
				for shape, around := range chains {
					if got := errorFrom(around); want == nil || inspect(got) != inspect(want) {
						t.Errorf("%s: %v\n%s\nnet/http: %v\n%s", shape, got, inspect(got), want, inspect(want))
					}
				}
			})
		}
	}
}
