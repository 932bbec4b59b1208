package outbox_test

import (
	"testing"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestAKeyThatTheBodyLacksDoesNotProtectARepeat(t *testing.T) {
	server := unkeyedServer(t, transporttest.ApplyThenDrop) // a body with no key has no protection
	s := openShop(t, sqlite(t), config{Client: client(t, policy.Policy{Keyed: true, Key: policy.Key{InBody: true}})})
	m := message(server.URL, `{"amount":1200}`)
	m.Key = "order-17"
	id := s.add(m)
	s.start()
	eventually(t, "the message ends", func() bool { return s.get(id).State != outbox.Waiting })
	wantApplied(t, server, `{"amount":1200}`)
}
