package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

const cycle = 2 * time.Minute

type faults = map[transporttest.Fault]float64

// spells says what goes wrong at each host, and in which part of every cycle.
var spells = map[string]struct {
	server      string
	from, until time.Duration
	faults      faults
}{
	"eu1.pay.test": {server: "eu"},
	"eu2.pay.test": {"eu", 10 * time.Second, 80 * time.Second, faults{transporttest.Refuse(503): 1}},
	"us1.pay.test": {server: "us"},
	"mail.test":    {"mail", 0, 50 * time.Second, faults{transporttest.ApplyThenDrop: 0.03, transporttest.Slow(200 * time.Millisecond): 0.3}},
	"rates.test":   {"rates", 30 * time.Second, 90 * time.Second, faults{transporttest.Refuse(503): 1}},
}

// world is a client, and the servers that its made-up hosts lead to.
type world struct {
	rt      *transport.Transport
	start   time.Time
	base    *http.Transport
	servers map[string]*transporttest.Server
	faulty  map[string]http.RoundTripper
}

func newWorld() (w *world, err error) {
	w = &world{start: time.Now(), base: &http.Transport{}, servers: map[string]*transporttest.Server{}, faulty: map[string]http.RoundTripper{}}
	for host, spell := range spells {
		if w.servers[spell.server] == nil {
			if w.servers[spell.server], err = (transporttest.Config{}).Start(); err != nil {
				return nil, err
			}
		}
		if w.faulty[host], err = transporttest.NewInjector(w.base, transporttest.Plan{Mix: spell.faults}); err != nil {
			return nil, err
		}
	}

	payments, mail := policy.Keyed(), policy.Unkeyed()
	payments.Bulkhead.MaxInFlight = 32
	mail.Rate = policy.Rate{PerSecond: 10, Burst: 10}
	w.rt, err = transport.New(policy.Unkeyed(), transport.WithBase(w),
		transport.WithRoutes(
			policy.Route{Name: "payments", Host: "pay.test", Policy: payments},
			policy.Route{Name: "mail", Host: "mail.test", Policy: mail},
			policy.Route{Name: "rates", Host: "rates.test", Policy: policy.Unkeyed()},
		),
		transport.WithEndpoints("pay.test",
			policy.Endpoint{Host: "eu1.pay.test", KeyStore: "eu"},
			policy.Endpoint{Host: "eu2.pay.test", KeyStore: "eu"},
			policy.Endpoint{Host: "us1.pay.test", KeyStore: "us", Standby: true},
		))
	return w, err
}

// RoundTrip takes a request to its host's server, over a network with some delay.
func (w *world) RoundTrip(req *http.Request) (*http.Response, error) {
	time.Sleep(15*time.Millisecond + rand.N(20*time.Millisecond))
	host := req.URL.Host
	spell, at := spells[host], time.Since(w.start)%cycle
	req = req.Clone(req.Context())
	req.URL.Host = strings.TrimPrefix(w.servers[spell.server].URL, "http://")
	if spell.from <= at && at < spell.until {
		return w.faulty[host].RoundTrip(req)
	}
	return w.base.RoundTrip(req)
}

// run makes calls until ctx ends.
func (w *world) run(ctx context.Context) {
	var calls sync.WaitGroup
	defer calls.Wait()
	for order := 1; ; order++ {
		select {
		case <-ctx.Done():
			return
		case <-time.After(rand.N(200 * time.Millisecond)):
		}
		calls.Go(func() { w.call(ctx, http.MethodGet, "http://rates.test/eur", order) })
		calls.Go(func() { w.call(ctx, http.MethodPost, "http://pay.test/charges", order) })
		if order%3 == 0 {
			calls.Go(func() { w.call(ctx, http.MethodPost, "http://mail.test/receipts", order) })
		}
	}
}

// call ignores the result, which is the page's to show.
func (w *world) call(ctx context.Context, method, url string, order int) {
	var body io.Reader
	if method == http.MethodPost {
		body = strings.NewReader(fmt.Sprintf(`{"order":%d}`, order))
	}
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err) // the URLs are fixed
	}
	if resp, err := w.rt.RoundTrip(req); err == nil {
		_, _ = io.Copy(io.Discard, resp.Body) // only so that the connection is reused
		resp.Body.Close()
	}
}

func (w *world) close() {
	w.base.CloseIdleConnections()
	for _, server := range w.servers {
		server.Close()
	}
}
