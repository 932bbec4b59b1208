package transport_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestWhichRequestsGetAKey(t *testing.T) {
	postOnly, none := policy.Keyed(), policy.Keyed()
	postOnly.Key.Methods, none.Key.Disabled = policy.Methods("POST"), true
	for _, c := range []struct {
		p     policy.Policy
		given string
		want  []string
	}{
		{policy.Keyed(), "", []string{"POST", "PATCH", "PURGE"}},
		{policy.Unkeyed(), "", []string{"POST", "PATCH", "PURGE"}},
		{policy.Keyed(), "key-1", []string{"POST", "PATCH", "PURGE", "PUT", "DELETE"}},
		{postOnly, "key-1", []string{"POST"}},
		{none, "key-1", nil},
	} {
		var keyed []string
		for _, method := range []string{"GET", "HEAD", "POST", "PATCH", "PURGE", "PUT", "DELETE"} {
			base := answering(reply(200))
			ctx, _ := policy.Begin(t.Context(), c.given)
			callThrough(over(base, c.p), request(ctx, method, apiURL, ""))
			if base.requests[0].Header.Get(idempotencykey.Header) != "" {
				keyed = append(keyed, method)
			}
		}
		if !slices.Equal(keyed, c.want) {
			t.Errorf("%+v, given %q: keys on %v, want %v", c.p.Key, c.given, keyed, c.want)
		}
	}
}

func TestAWriteWithoutAnHonouredKeyIsNotRepeatedUnderKeyed(t *testing.T) {
	postOnly, none := briefly(policy.Keyed()), briefly(policy.Keyed())
	postOnly.Key.Methods, none.Key.Disabled = policy.Methods("POST"), true

	callThrough(over(answering(reply(502)), none), request(t.Context(), "POST", apiURL, "x")).want(t, policy.Unknown, 1)

	given, _ := policy.Begin(t.Context(), "key-1")
	callThrough(over(answering(reply(502)), none), request(given, "POST", apiURL, "x")).want(t, policy.Unknown, 1)

	patch := request(t.Context(), "PATCH", apiURL, "x")
	patch.Header.Set(idempotencykey.Header, "key-1")
	callThrough(over(answering(reply(502)), postOnly), patch).want(t, policy.Unknown, 1)
}

func TestTheCallersKeyGoesOutUnchangedAndOnlyOnItsCall(t *testing.T) {
	for _, name := range []string{"Idempotency-Key", "idempotency-key"} {
		for _, value := range []string{"order-9", `"order-9"`} {
			r := onSockets(t, policy.Keyed(), transporttest.ApplyThenDrop)
			req := request(t.Context(), "POST", r.api.URL, "x")
			req.Header[name] = []string{value}
			got := exchangeWith(r.client, req)
			got.want(t, policy.Succeeded, 2)
			for _, a := range r.api.Arrivals() {
				if sent := a.Header.Values(idempotencykey.Header); !slices.Equal(sent, []string{value}) || got.Key != "order-9" {
					t.Errorf("%s: %s arrived as %q, and is reported as %q", name, value, sent, got.Key)
				}
			}
			if next := r.post(t.Context()); next.Key == got.Key {
				t.Error("the next call has the same key")
			}
		}
	}
}

func TestOneRequestSentTwiceIsTwoCalls(t *testing.T) {
	r := onSockets(t, policy.Keyed())
	req := request(t.Context(), "POST", r.api.URL, "")
	exchangeWith(r.client, req)
	exchangeWith(r.client, req)
	r.wantLedger(2, 2)
}

func TestABadKeyIsRefusedBeforeAnythingIsSent(t *testing.T) {
	p := policy.Keyed()
	p.Key.MaxLength = 64
	for _, key := range []string{strings.Repeat("k", 65), "a\r\nInjected: yes", "nul\x00", "clé"} {
		base := answering(reply(200))
		inHeader := request(t.Context(), "POST", apiURL, "x")
		inHeader.Header.Set(idempotencykey.Header, key)
		ctx, _ := policy.Begin(t.Context(), key)
		for _, req := range []*http.Request{inHeader, request(ctx, "POST", apiURL, "x")} {
			got := callThrough(over(base, p), req)
			got.want(t, policy.Permanent, 0)
			if !errors.Is(got.err, idempotencykey.ErrInvalid) || base.sent() != 0 || strings.ContainsAny(got.err.Error(), "\r\n\x00") {
				t.Errorf("%q: %d sent, error %q", key, base.sent(), got.err)
			}
		}
	}
}

func TestThePolicyNamesTheHeaderAndTheQuoting(t *testing.T) {
	p := policy.Keyed()
	p.Key.Header, p.Key.Quoted = "request-id", true
	base := answering(reply(200))
	got := callThrough(over(base, p), request(t.Context(), "POST", apiURL, "x"))
	if h := base.requests[0].Header; h.Get("Request-Id") != `"`+got.Key+`"` || len(h) != 1 {
		t.Errorf("key %q went out as %v", got.Key, h)
	}
}

func TestACallDeclaresWhatItIs(t *testing.T) {
	base := answering(reply(502))
	keyed, unkeyed := over(base, briefly(policy.Keyed())), over(base, briefly(policy.Unkeyed()))

	query := callThrough(unkeyed, request(transport.AsRead(t.Context()), "POST", apiURL, "{ orders }"))
	query.want(t, policy.Transient, 4)
	if query.Key != "" || len(base.requests[0].Header) != 0 {
		t.Errorf("a read has key %q and headers %v", query.Key, base.requests[0].Header)
	}
	callThrough(unkeyed, request(transport.AsKeyed(t.Context(), true), "POST", apiURL, "x")).want(t, policy.Unknown, 4)
	callThrough(keyed, request(transport.AsKeyed(t.Context(), false), "POST", apiURL, "x")).want(t, policy.Unknown, 1)
}

func TestAHeaderIsNoKeyWhereTheKeyTravelsInTheBody(t *testing.T) {
	p := briefly(policy.Keyed())
	p.Key.InBody = true
	unnamed, _ := policy.Begin(t.Context(), "")
	named, _ := policy.Begin(t.Context(), "in-the-body")
	for ctx, attempts := range map[context.Context]int{t.Context(): 1, unnamed: 1, named: 4} {
		req := request(ctx, "POST", apiURL, "x")
		req.Header.Set(idempotencykey.Header, "from-a-proxy")
		callThrough(over(answering(reply(502)), p), req).want(t, policy.Unknown, attempts)
	}
}
