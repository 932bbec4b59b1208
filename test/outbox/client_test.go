package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestCredentialsAreAddedOnTheWayAndNeverStored(t *testing.T) {
	d := sqlite(t)
	server, chain := unkeyedServer(t), client(t, policy.Unkeyed()).Transport
	var calls atomic.Int32
	signing := roundTripperFunc(func(req *http.Request) (*http.Response, error) {
		switch calls.Add(1) { // the second call is the probe that arrives
		case 1, 3:
			return nil, errors.New("the token service is down")
		case 4:
			panic("no token")
		}
		req = req.Clone(req.Context())
		req.Header.Set("Authorization", "Bearer s3cret")
		return chain.RoundTrip(req)
	})
	s := openShop(t, d, config{Client: &http.Client{Transport: signing}})
	s.start()
	s.ends(s.add(message(server.URL, "charge")), outbox.Delivered)
	if arrivals := server.Arrivals(); len(arrivals) != 1 || arrivals[0].Header.Get("Authorization") != "Bearer s3cret" {
		t.Errorf("the ledger is %v", arrivals)
	}
	if s.count("saferetry_outbox WHERE instr(request, 's3cret')") != 0 || s.count("saferetry_outbox WHERE instr(request, 'charge')") != 1 {
		t.Error("want the body stored, and not the token")
	}
}

func TestClientThatMissesTheChainSendsNothing(t *testing.T) {
	t.Parallel()
	chain := client(t, policy.Keyed()).Transport
	for name, wrapper := range map[string]roundTripperFunc{
		"no chain": http.DefaultTransport.RoundTrip,
		"no context": func(req *http.Request) (*http.Response, error) {
			return chain.RoundTrip(req.WithContext(context.Background()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := sqlite(t)
			server := transporttest.NewServer(t)
			s := openShop(t, d, config{Client: &http.Client{Transport: wrapper}})
			id := s.add(message(server.URL, "charge"))
			s.start()
			s.tried(id, 2)
			if r := s.get(id); len(server.Arrivals()) != 0 || r.State != outbox.Waiting || !strings.Contains(r.Reason, "did not reach a chain") {
				t.Errorf("the ledger is %v, and the record %+v", server.Arrivals(), r)
			}
		})
	}
}

func TestWhatTheRequestsContextDeclaresIsKept(t *testing.T) {
	d := sqlite(t)
	server := unkeyedServer(t, transporttest.ApplyThenHang)
	s := openShop(t, d, config{Client: client(t, policy.Keyed())})
	ctx, cancel := context.WithCancel(t.Context())
	ctx = transport.Within(transport.AsKeyed(transport.ForTenant(ctx, "acme"), false), policy.Timeouts{Attempt: 321 * time.Millisecond})
	id := s.add(outbox.Message{Request: post(ctx, server.URL, "charge")})
	cancel()

	s.start()
	if record := s.ends(id, outbox.InDoubt); record.Tenant != "acme" || !strings.Contains(record.Reason, "321ms") {
		t.Errorf("the record is %+v", record)
	}
	wantApplied(t, server, "charge")
}

func TestOnlyAGivenKeyCountsAsBeingInTheBody(t *testing.T) {
	t.Parallel()
	for key, want := range map[string]int{"order-17": 3, "": 2} {
		t.Run("key="+key, func(t *testing.T) {
			d := sqlite(t)
			server := unkeyedServer(t, transporttest.Refuse(429), transporttest.Drop)
			s := openShop(t, d, config{Client: client(t, policy.Policy{Keyed: true, Key: policy.Key{InBody: true}})})
			m := message(server.URL, `{"key":"order-17"}`)
			m.Key = key
			id := s.add(m)
			s.start()
			eventually(t, "the message ends", func() bool { return s.get(id).State != outbox.Waiting })
			if len(server.Arrivals()) != want {
				t.Errorf("the ledger is %v, want %d arrivals", server.Arrivals(), want)
			}
		})
	}
}

func TestKeyInAVendorsHeaderIsTheMessagesKey(t *testing.T) {
	d := sqlite(t)
	script := []transporttest.Fault{transporttest.Refuse(429), transporttest.ApplyThenDrop}
	server := transporttest.Config{KeyHeader: "Request-Id", Plan: transporttest.Plan{Script: script}}.NewServer(t)
	s := openShop(t, d, config{Client: client(t, policy.Policy{Keyed: true, Key: policy.Key{Header: "Request-Id"}})})
	m := message(server.URL, "charge")
	m.Request.Header.Set("Request-Id", "order-17")
	s.start()
	if record := s.ends(s.add(m), outbox.Delivered); record.Key != "order-17" {
		t.Errorf("the key is %q", record.Key)
	}
	wantApplied(t, server, "charge")
}

func TestPutIsRepeatedWithoutAKeyedPolicy(t *testing.T) {
	d := sqlite(t)
	server := unkeyedServer(t, transporttest.Refuse(429), transporttest.Drop, transporttest.Drop)
	s := openShop(t, d, config{Client: client(t, policy.Unkeyed())})
	m := message(server.URL, "profile")
	m.Request.Method = http.MethodPut
	s.start()
	s.ends(s.add(m), outbox.Delivered)
	wantApplied(t, server, "profile")
}

func TestOperationInTheRelaysContextIsNotTheMessages(t *testing.T) {
	d := sqlite(t)
	server := unkeyedServer(t)
	s := openShop(t, d, config{Client: client(t, policy.Unkeyed())})
	ctx, cancel := context.WithCancel(t.Context())
	ctx, _ = policy.Resume(transport.AsRead(ctx), "another")
	done := make(chan error)
	go func() { done <- s.Relay(ctx) }()
	defer func() { cancel(); must(t, <-done) }()

	s.add(ordered(server.URL, "line", "alike"))
	s.ends(s.add(ordered(server.URL, "line", "alike")), outbox.Delivered)
	wantApplied(t, server, "alike", "alike")
}

func TestCredentialsInAResponseAreNeverStored(t *testing.T) {
	d := sqlite(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for _, name := range []string{"Set-Cookie", "X-Auth-Token", "Authorization", "X-Refresh-Token", "X-Acme-Api-Key"} {
			w.Header().Set(name, "s3cret")
		}
		w.Header().Set("Location", "/charges/7")
	}))
	defer server.Close()
	s := openShop(t, d, config{Client: client(t, policy.Keyed()), OnResult: func(context.Context, *sql.Tx, outbox.Result) error { return errors.New("not now") }})
	s.add(message(server.URL, "charge"))
	s.start()
	eventually(t, "the response is stored", func() bool { return s.count("saferetry_outbox WHERE instr(unheard, '/charges/7')") == 1 })
	if s.count("saferetry_outbox WHERE instr(unheard, 's3cret')") != 0 {
		t.Error("a credential is stored with it")
	}
}
