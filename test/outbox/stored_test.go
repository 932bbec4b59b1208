package outbox_test

import (
	"context"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/test/testdb"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestTablesOfVersion1OpenWhole(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		script, err := os.ReadFile("testdata/v1-" + string(d.Dialect) + ".sql")
		must(t, err)
		_, err = d.Open(t).Exec(string(script))
		must(t, err)

		server := transporttest.NewServer(t)
		base := &http.Transport{DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, strings.TrimPrefix(server.URL, "http://"))
		}}
		s := openShop(t, d, config{Client: client(t, policy.Keyed(), transport.WithBase(base)), Timeout: time.Second})
		s.start()
		s.ends(s.add(ordered(server.URL, "line", "today")), outbox.Delivered)
		wantApplied(t, server, "claimed", "new", "today")
		if key := server.Arrivals()[0].Key; key != "key-1" || s.get(2).Ref != "order-2" {
			t.Errorf("the claimed message went under the key %q, and the next is %+v", key, s.get(2))
		}
	})
}

func TestMessageThatCannotBeReadIsNotSent(t *testing.T) {
	d := sqlite(t)
	server := unkeyedServer(t)
	s := openShop(t, d, config{Client: client(t, policy.Keyed())})
	spoiled := func(change string) int64 {
		id := s.add(message(server.URL, "charge"))
		s.exec("UPDATE saferetry_outbox SET "+change+" WHERE id = $1", id)
		return id
	}
	newer := spoiled("request = 'saferetry outbox 2'")
	unsent, sent, noTicket := spoiled("request = 'x'"), spoiled("request = 'x', send_by = 1"), spoiled("ticket = 'x', send_by = 1")
	s.start()
	s.ends(unsent, outbox.GivenUp)
	s.ends(sent, outbox.InDoubt)
	s.ends(noTicket, outbox.InDoubt)
	s.tried(newer, 2)
	if record := s.get(newer); record.State != outbox.Waiting || !strings.Contains(record.Reason, "upgrade saferetry") || len(server.Arrivals()) != 0 {
		t.Errorf("the record is %+v, and the ledger %v", record, server.Arrivals())
	}
	must(t, s.Settle(t.Context(), sent, 1, policy.Failed))
}
