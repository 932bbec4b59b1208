package inboxstacks_test

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stripe/stripe-go/v85/webhook"
)

func TestEventIsAcknowledgedOnlyByAnEndpointThatRanIt(t *testing.T) {
	s := newShop(t)
	deliver := func(name, path string, want int) {
		t.Helper()
		secret, body := "whsec_"+path, []byte(`{"id":"evt_1"}`)
		from, err := stripeSender(secret)
		must(t, err)
		from.name = name
		h, err := receive(s.store, from, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { s.charge(r.Context()) }))
		must(t, err)
		r, w := httptest.NewRequest(http.MethodPost, path, bytes.NewReader(body)), httptest.NewRecorder()
		r.Header.Set("Stripe-Signature", webhook.GenerateTestSignedPayload(&webhook.UnsignedPayload{Payload: body, Secret: secret}).Header)
		if h.ServeHTTP(w, r); w.Code != want {
			t.Errorf("%s got %d %s, want %d", path, w.Code, w.Body, want)
		}
	}
	deliver("stripe", "/hooks/billing", 200)
	deliver("stripe", "/hooks/shipping", 422)
	s.wantLedger(1, 1)
	deliver("stripe-shipping", "/hooks/shipping", 200)
	s.wantLedger(2, 2)
}

func TestEndpointsThatShareAPathDoNotShareAnAnswer(t *testing.T) {
	for name, targets := range map[string][2]string{
		"a stripped prefix": {"/billing/stripe", "/shipping/stripe"},
		"a query":           {"/billing/stripe?for=orders", "/billing/stripe?for=mail"},
	} {
		t.Run(name, func(t *testing.T) {
			const secret = "whsec_1"
			s, mux, body := newShop(t), http.NewServeMux(), []byte(`{"id":"evt_1"}`)
			for _, prefix := range []string{"/billing", "/shipping"} {
				from, err := stripeSender(secret)
				must(t, err)
				h, err := receive(s.store, from, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { s.charge(r.Context()) }))
				must(t, err)
				mux.Handle(prefix+"/", http.StripPrefix(prefix, h))
			}
			acknowledged := 0
			for _, target := range targets {
				r, w := httptest.NewRequest(http.MethodPost, target, bytes.NewReader(body)), httptest.NewRecorder()
				r.Header.Set("Stripe-Signature", webhook.GenerateTestSignedPayload(&webhook.UnsignedPayload{Payload: body, Secret: secret}).Header)
				if mux.ServeHTTP(w, r); w.Code == 200 {
					acknowledged++
				}
			}
			s.wantLedger(acknowledged, acknowledged)
		})
	}
}
