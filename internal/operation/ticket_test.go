package operation_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/safety"
)

var firstSent = time.Date(2026, 12, 1, 9, 30, 0, 5, time.UTC)

// sampled is what each line of testdata/tickets-v1.txt holds. Only the first has a
// key that the user did not choose.
var sampled = []safety.Memory{
	{Protection: safety.Protection{Key: "5b0c7f1e-52a1-4a0b-9d55-0c1f6f0f3a77"}, FirstSent: firstSent},
	{Protection: safety.Protection{Key: "order-9"}, MayBeOlder: true},
	{Protection: safety.Protection{Basis: safety.Key, Key: `a "b"`, Header: "Idempotency-Key", Quoted: true, Tenant: "acme\xff", Store: "api.test:8443"}, Sent: true, FirstSent: firstSent},
	{Protection: safety.Protection{Basis: safety.KeyOnSuccess, Key: "order-9", Store: "eu"}, Sent: true, FirstSent: firstSent, MayBeOlder: true},
	{Protection: safety.Protection{Basis: safety.Method, Key: "order-9", Header: "Idempotency-Key", Store: "api.test"}, Sent: true, FirstSent: firstSent},
	{Protection: safety.Protection{Basis: safety.Nothing, Key: "order-9", Header: "Idempotency-Key", Store: "api.test"}, Sent: true, FirstSent: firstSent},
	{Protection: safety.Protection{Basis: safety.Nothing, Key: "order-9", Store: "api.test"}, Sent: true, FirstSent: firstSent, Accepted: true, Rejected: true},
	{Protection: safety.Protection{Key: "order-9"}, FirstSent: firstSent, Outgrown: true},
	{Protection: safety.Protection{Key: "order-9"}, FirstSent: firstSent, Hosts: safety.Hosts{Called: "pay.test", Sent: "eu.pay.test", Tried: "old.test pay.test", Rewritten: true}, Target: 4000000001, Nested: true, Keyless: true},
	{Protection: safety.Protection{Key: "\x9f\x86\xd0"}},
	{Protection: safety.Protection{Key: "order-9"}, OtherJob: true, Terms: safety.Terms{Settle: time.Minute, Retention: time.Hour, Store: "eu"}},
}

func TestTicketsOfVersion1Open(t *testing.T) {
	text, err := os.ReadFile("testdata/tickets-v1.txt")
	if err != nil {
		t.Fatal(err)
	}
	lines := strings.Fields(string(text))
	if len(lines) != len(sampled) {
		t.Fatalf("%d tickets, want %d", len(lines), len(sampled))
	}
	for i, want := range sampled {
		for _, ticket := range []string{lines[i], " " + lines[i] + "\r\n", operation.EncodeTicket(want, i > 0)} {
			if got, given, err := operation.DecodeTicket(ticket); got != want || given != (i > 0) || err != nil {
				t.Errorf("line %d: got %+v, given %t, %v", i+1, got, given, err)
			}
		}
	}
}

func TestADamagedTicketIsRefusedWithItsCause(t *testing.T) {
	good := operation.EncodeTicket(sampled[2], true)
	for _, c := range [][2]string{
		{"", "is empty"},
		{"order-9", "not a ticket"},
		{good[:len(good)-1], "damaged"},
		{good[:40], "damaged"},
		{good + good, "damaged"},
		{strings.ToLower(good), "damaged"},
		{"ticket2" + good[7:], "upgrade saferetry"},
		{good + strings.Repeat(" ", 1<<16), "bytes long"},
	} {
		ticket, want := c[0], c[1]
		if _, _, err := operation.DecodeTicket(ticket); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), good[8:20]) {
			t.Errorf("%.60q: got %v, want %q", ticket, err, want)
		}
	}
	for i := range len(good) {
		if _, _, err := operation.DecodeTicket(good[:i] + string(good[i]^1) + good[i+1:]); err == nil {
			t.Errorf("a change of byte %d goes unnoticed", i)
		}
	}
}
