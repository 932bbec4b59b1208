package operation

import (
	"encoding/base64"
	"encoding/hex"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/google/uuid"
)

func TestKeysFromOneGeneratorShareTheirStem(t *testing.T) {
	random := rand.NewChaCha8([32]byte{1})
	bytes := func() []byte {
		b := make([]byte, 16)
		_, _ = random.Read(b)
		return b
	}
	for name, generate := range map[string]func() string{
		"UUID":   func() string { return "pay-" + uuid.UUID(bytes()).String() },
		"hex":    func() string { return hex.EncodeToString(bytes()) + ":pay" },
		"base64": func() string { return base64.URLEncoding.EncodeToString(bytes()) },
		"date": func() string {
			return "order-9-" + time.Unix(1.8e9+int64(random.Uint64()%1e6), 0).UTC().Format(time.RFC3339)
		},
		"short date": func() string { return time.Unix(1.8e9+int64(random.Uint64()%1e6), 0).UTC().Format("20060102-150405") },
		"dashed date": func() string {
			return time.Unix(1.8e9+int64(random.Uint64()%1e6), 0).UTC().Format("2006-01-02-15-04-05")
		},
		"short hex": func() string { return "pay-9-" + hex.EncodeToString(bytes()[:4]) },
		"timestamp": func() string { return "order-9-" + strconv.FormatUint(1.8e9+random.Uint64()%1e6, 10) },
	} {
		first := generate()
		for range 500 {
			if next := generate(); stemOf(next) != stemOf(first) {
				t.Fatalf("%s: %q and %q are told apart", name, first, next)
			}
		}
	}
}

func TestKeysThatNameTheirWritesDoNot(t *testing.T) {
	const order = "5b0c7f1e-52a1-4a0b-9d55-0c1f6f0f3a77"
	for _, keys := range [][2]string{
		{"pay-9", "pay-10"},
		{"ORDER-123456", "ORDER-123457"},
		{"order-A1001-charge", "order-A1002-charge"},
		{"invoice-INV-2026-4", "invoice-INV-2026-5"},
		{"createInvoice-1004", "createInvoice-1005"},
		{"payout/2026-12-01T00:00:00Z/user-1", "payout/2026-12-01T00:00:00Z/user-2"},
		{"invoice-2026-12-01-1001", "invoice-2026-12-01-1002"},
		{"customer1", "customer2"},
		{"subscription-9", "cancellation-9"},
		{"pay-" + order, "ship-" + order},
		{"evt_1NvK2xLkdIwHu7ix:sub-0", "evt_1NvK2xLkdIwHu7ix:sub-1"},
	} {
		if stemOf(keys[0]) == stemOf(keys[1]) {
			t.Errorf("%q are not told apart", keys)
		}
	}
}
