package inbox_test

import (
	"context"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/driver/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func memoryBackend(*testing.T) storetest.Backend {
	var effects atomic.Int64
	store := inbox.NewMemoryStore()
	return storetest.Backend{
		Here: store, There: store,
		Apply:   func(context.Context) error { effects.Add(1); return nil },
		Effects: func() int { return int(effects.Load()) },
	}
}

func TestMemoryStoreConforms(t *testing.T) { storetest.Run(t, memoryBackend) }

func TestFullMemoryStoreRefusesNewKeysAndEvictsNothingLive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runs := 0
		h := wrapOn(t, inbox.NewMemoryStore(inbox.WithMemoryLimit(10_000)), func(w http.ResponseWriter, _ *http.Request) {
			runs++
			_, _ = w.Write([]byte(strings.Repeat("x", 750)))
		})
		for day := 1; day <= 3; day++ {
			key := func(i int) string { return strconv.Itoa(100*day + i) }
			for i := range 10 {
				wantStatus(t, send(h, post(key(i), "")), 200)
			}
			time.Sleep(23 * time.Hour)
			wantProblem(t, send(h, post(key(10), "")), 503, "store-unavailable")
			for i := range 10 {
				wantReplay(t, send(h, post(key(i), "")), true)
			}
			if runs != 10*day {
				t.Fatalf("%d runs by day %d", runs, day)
			}
			time.Sleep(time.Hour)
		}
	})
}

func TestShortRetentionMakesRoomBehindALongOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := inbox.NewMemoryStore(inbox.WithMemoryLimit(512))
		long, short := wrapOn(t, store, created), wrapOn(t, store, created, inbox.WithRetention(time.Minute))
		send(long, post("long", ""))
		send(short, post("short", ""))
		wantStatus(t, send(short, post("next", "")), 503)
		time.Sleep(time.Minute)
		wantStatus(t, send(short, post("next", "")), 201)
		wantReplay(t, send(long, post("long", "")), true)
	})
}

func TestExpiredRecordsAreSweptThoughTheirKeysNeverReturn(t *testing.T) {
	heap := func() int {
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	synctest.Test(t, func(t *testing.T) {
		body := make([]byte, 256<<10)
		h := wrap(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) })
		for i := range 32 {
			send(h, post(strconv.Itoa(i), ""))
		}
		full := heap()
		time.Sleep(24 * time.Hour)
		for range 2 {
			send(h, post("new", ""))
		}
		if freed := full - heap(); freed < 28*len(body) {
			t.Errorf("%d bytes were freed, want about %d", freed, 31*len(body))
		}
		runtime.KeepAlive(h)
	})
}
