package outbox_test

import (
	"testing"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/policy"
)

func TestAnotherMessageUnderOneKeyIsNotDroppedAsARepeat(t *testing.T) {
	s := openShop(t, sqlite(t), config{Client: client(t, policy.Keyed())})
	fee := func(change func(*outbox.Message)) outbox.Message {
		m := message("http://pay.test/fees", "amount=500")
		m.Key, m.Ref = "fee-2026-12", "shop-1"
		m.Request.Header.Set("Stripe-Account", "acct_1")
		change(&m)
		return m
	}
	first, err := s.try(fee(func(*outbox.Message) {}))
	must(t, err)
	for part, change := range map[string]func(*outbox.Message){
		"another Ref":                   func(m *outbox.Message) { m.Ref = "shop-2" },
		"another Stripe-Account header": func(m *outbox.Message) { m.Request.Header.Set("Stripe-Account", "acct_2") },
		"another x-shop header":         func(m *outbox.Message) { m.Request.Header["x-shop"] = []string{"2"} },
	} {
		_, err := s.try(fee(change))
		wantError(t, err, part)
	}
	if again, err := s.try(fee(func(m *outbox.Message) { m.Request.Header.Set("Traceparent", "00-1-2-01") })); err != nil || again != first {
		t.Errorf("a repeat in another trace got id %d and error %v, want id %d", again, err, first)
	}
}
