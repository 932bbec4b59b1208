package main

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// A route is one kind of downstream. Each policy tells the truth about its server.
type route struct{ http2, tls, keyed bool }

var routes = func() (all []route) {
	for i := range 8 {
		all = append(all, route{keyed: i&4 == 0, http2: i&2 != 0, tls: i&1 != 0})
	}
	return all
}()

func (r route) String() string {
	name, proto := "Unkeyed", " HTTP/1.1"
	if r.keyed {
		name = "Keyed"
	}
	if r.http2 {
		proto = " HTTP/2"
	}
	if r.tls {
		proto += " TLS"
	}
	return name + proto
}

// A lane is the client, the cutter and the server of one route.
type lane struct {
	route
	seed   uint64
	book   *ledger
	server *httptest.Server
	cutter *cutter
	base   *http.Transport
	client *http.Client
	url    url.URL
}

func (s soak) openLane(r route, book *ledger) (*lane, error) {
	l := &lane{route: r, seed: s.seed, book: book, url: url.URL{Scheme: "http"}}

	// Both ends speak one protocol only, so neither can fall back unnoticed.
	protocols := new(http.Protocols)
	protocols.SetHTTP1(!r.http2)
	protocols.SetHTTP2(r.http2 && r.tls)
	protocols.SetUnencryptedHTTP2(r.http2 && !r.tls)

	l.server = httptest.NewUnstartedServer(http.HandlerFunc(l.serve))
	l.server.Config.Protocols, l.server.EnableHTTP2 = protocols, r.http2
	l.server.Config.ErrorLog = log.New(io.Discard, "", 0) // it would log every cut
	l.base = &http.Transport{Protocols: protocols, MaxIdleConnsPerHost: workers}
	if r.tls {
		l.server.StartTLS()
		l.url.Scheme = "https"
		l.base.TLSClientConfig = l.server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
		// With full, post-quantum handshakes the run would be mostly cryptography.
		l.base.TLSClientConfig.ClientSessionCache = tls.NewLRUClientSessionCache(1)
		l.base.TLSClientConfig.CurvePreferences = []tls.CurveID{tls.X25519}
	} else {
		l.server.Start()
	}

	var err error
	if l.cutter, err = newCutter(l.server.Listener.Addr().String(), s.seed, uint64(slices.Index(routes, r))); err != nil {
		l.server.Close()
		return nil, err
	}
	l.url.Host = l.cutter.listener.Addr().String()

	p := policy.Policy{Keyed: r.keyed}
	p.Retry.MaxAttempts, p.Retry.Backoff = maxAttempts, policy.Fixed(time.Millisecond)
	l.client = &http.Client{Transport: s.chain(p, l.base)}
	return l, nil
}

func (l *lane) close() {
	l.cutter.close()
	l.server.Close()
}

// call makes one write, and enters its report in the ledger.
func (l *lane) call(id int) {
	w, ctx := writeOf(l.seed, id), context.Background()
	if w.deadline > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, w.deadline)
		defer cancel()
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, l.url.String()+"/"+strconv.Itoa(id), w.reader())
	if err != nil {
		panic(err) // the URL is our own
	}
	resp, err := l.client.Do(req)
	if err == nil {
		_, _ = io.Copy(io.Discard, resp.Body) // the body may be cut; the status has spoken
		resp.Body.Close()
	}
	l.book.tell(id, transport.ReportOf(resp, err))
}
