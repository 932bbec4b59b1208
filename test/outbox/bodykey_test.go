package outbox_test

import (
	"testing"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/transporttest"
)

var keyInBody = policy.Policy{Keyed: true, Key: policy.Key{InBody: true}}

func TestAKeyThatTheBodyLacksDoesNotProtectARepeat(t *testing.T) {
	for _, key := range []string{"order-17", "order:17"} {
		t.Run(key, func(t *testing.T) {
			server := unkeyedServer(t, transporttest.ApplyThenDrop) // a body with no key has no protection
			s := openShop(t, sqlite(t), config{Client: client(t, keyInBody)})
			m := message(server.URL+"/orders/"+key, `{"order":17}`)
			m.Key = key
			id := s.add(m)
			s.start()
			eventually(t, "the message ends", func() bool { return s.get(id).State != outbox.Waiting })
			wantApplied(t, server, `{"order":17}`)
		})
	}
}

func TestAKeyThatTheBodyEscapesProtectsARepeat(t *testing.T) {
	for _, body := range []string{`{"key":"a&b:17"}`, `{"key":"a\u0026b:17"}`, "key=a%26b%3A17"} {
		t.Run(body, func(t *testing.T) {
			server := unkeyedServer(t, transporttest.Drop)
			s := openShop(t, sqlite(t), config{Client: client(t, keyInBody)})
			m := message(server.URL, body)
			m.Key = "a&b:17"
			id := s.add(m)
			s.start()
			s.ends(id, outbox.Delivered)
			wantApplied(t, server, body)
		})
	}
}
