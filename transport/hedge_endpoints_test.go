package transport_test

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestAHedgeThatFailsByItselfDoesNotEndTheRead(t *testing.T) {
	badCertificate := func() (*http.Response, error) {
		return nil, &tls.CertificateVerificationError{Err: x509.UnknownAuthorityError{}}
	}
	notFound := func() (*http.Response, error) { return reply(404), nil }
	standby := []transport.Option{payAt(eu1, us1)}
	for name, c := range map[string]struct {
		hedge   func() (*http.Response, error)
		options []transport.Option
	}{
		"a standby's certificate": {badCertificate, standby},
		"a standby's 404":         {notFound, standby},
		"another connection":      {badCertificate, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				base := baseFunc(func(req *http.Request) (*http.Response, error) {
					if transport.AttemptNumber(req.Context()) == 2 {
						return c.hedge()
					}
					time.Sleep(time.Second)
					return reply(200), req.Context().Err()
				})
				p := policy.Unkeyed()
				p.Hedge.After = 30 * time.Millisecond
				readThrough(t.Context(), over(base, p, c.options...)).want(t, policy.Succeeded, 2)
			})
		})
	}
}
