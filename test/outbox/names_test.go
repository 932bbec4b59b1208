package outbox_test

import (
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/test/testdb"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestOutboxesOnOneDatabaseKeepToTheirOwnMessages(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		server := unkeyedServer(t, transporttest.ApplyThenDrop)
		payments := openShop(t, d, config{Name: "payments", Client: client(t, policy.Keyed()), Timeout: time.Second, Keep: time.Hour})
		shipping := openShop(t, d, config{Name: "shipping", Client: client(t, policy.Unkeyed())})
		alike := func(body string) outbox.Message {
			m := ordered(server.URL, "customer-1", body)
			m.Key = "order-9"
			return m
		}
		parcel, old := shipping.add(alike("parcel")), shipping.add(ordered(server.URL, "customer-2", "old parcel"))
		shipping.exec("UPDATE saferetry_outbox SET state = 'delivered', ended_at = 1 WHERE id = $1", old)
		stop := shipping.start()
		shipping.ends(parcel, outbox.InDoubt)
		stop()
		waiting := shipping.add(message(server.URL, "next parcel"))

		payments.start()
		charge := payments.ends(payments.add(alike("charge")), outbox.Delivered).ID // neither the key nor the line is shared
		payments.exec("UPDATE saferetry_outbox SET ended_at = 1 WHERE id = $1", charge)
		eventually(t, "a sweep has passed", func() bool { return len(payments.listed(outbox.Delivered)) == 0 })

		wantApplied(t, server, "parcel", "charge")
		counts, err := payments.Count(t.Context())
		must(t, err)
		if counts != (outbox.Counts{Outbox: "payments"}) || len(payments.listed()) != 0 || payments.heard()[0].Outbox != "payments" {
			t.Errorf("payments counts %+v, lists %v and heard %+v", counts, payments.listed(), payments.heard())
		}
		if shipping.get(waiting).Tries != 0 || shipping.get(old).State != outbox.Delivered {
			t.Error("payments has touched shipping's messages")
		}
		if err := payments.Resend(t.Context(), parcel, 1, policy.Failed); !errors.Is(err, outbox.ErrNotFound) {
			t.Errorf("got %v, want ErrNotFound", err)
		}
	})
}

// logBook is a log that a test can read while it is written.
type logBook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBook) has(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), text)
}

func TestMessagesOfARenamedOutboxAreReportedAndCanBeMoved(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		server, log := unkeyedServer(t), new(logBook)
		id := openShop(t, d, config{Name: "billing"}).add(message(server.URL, "charge"))
		s := openShop(t, d, config{Name: "payments", Client: client(t, policy.Unkeyed()), Timeout: time.Second, Logger: slog.New(slog.NewTextHandler(log, nil))})
		s.start()
		eventually(t, "the log names the old outbox", func() bool { return log.has("other=billing messages=1") })
		if counts, err := s.Count(t.Context()); err != nil || counts.Unattended != 1 || len(server.Arrivals()) != 0 {
			t.Errorf("got %+v and %v, and the ledger %v", counts, err, server.Arrivals())
		}

		s.exec("UPDATE saferetry_outbox SET name = 'payments' WHERE name = 'billing'")
		s.ends(id, outbox.Delivered)
		wantApplied(t, server, "charge")
	})
}

func TestOutboxNeedsAPlainName(t *testing.T) {
	db := sqlite(t).Open(t)
	for _, name := range []string{"", "Payments", "it's", "a__b", "pay\n", strings.Repeat("n", 41)} {
		_, err := outbox.NewSQLite(t.Context(), db, config{Name: name})
		wantError(t, err, "the Name is")
	}
}
