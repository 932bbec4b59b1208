//go:build unix

package inboxkill_test

import (
	"context"
	"database/sql"
	"flag"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/internal/testenv"
	"github.com/saferetry/saferetry/test/testdb"
)

var (
	operations = flag.Int("operations", 100, "how many operations to send to the servers that are killed at random")
	seed       = flag.Uint64("seed", 1, "selects the servers and the moments to kill")
)

const (
	copies    = 5  // of each operation, sent at once
	inFlight  = 4  // operations at a time
	killEvery = 20 // operations, on average
)

func TestRandomKillsLeaveOneEffectForEachOperation(t *testing.T) {
	eachSQLStore(t, func(t *testing.T, c config) { killAtRandom(t, c, c) })
}

// killAtRandom sends every operation to two servers that share a database.
func killAtRandom(t *testing.T, one, other config) {
	db, send := newLedger(t, one.Database), newSender(t)
	servers := [2]*server{newServer(t, one), newServer(t, other)}
	random := rand.New(rand.NewPCG(*seed, 0))

	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	answers, slots, kills := make([][copies]answer, *operations), make(chan struct{}, inFlight), 0
	for n := 0; n < *operations && !t.Failed(); n++ {
		slots <- struct{}{}
		wg.Go(func() {
			defer func() { <-slots }()
			var together sync.WaitGroup
			for i := range copies {
				together.Go(func() {
					var err error
					if answers[n][i], err = send.untilAnswered(ctx, servers[(n+i)%2], strconv.Itoa(n)); err != nil {
						t.Error(err)
					}
				})
			}
			together.Wait()
		})
		if random.IntN(killEvery) == 0 {
			time.Sleep(time.Duration(random.Int64N(int64(3 * time.Millisecond))))
			victims := [][]*server{servers[:1], servers[1:], servers[:]}[random.IntN(3)]
			for _, s := range victims {
				s.kill()
				kills++
			}
			for _, s := range victims {
				s.start()
			}
		}
	}
	wg.Wait()

	ledger, total := effects(t, db), 0
	for _, runs := range ledger {
		total += len(runs)
	}
	for n := range answers {
		wantOneEffect(t, ledger[strconv.Itoa(n)], answers[n][:]...)
		if t.Failed() {
			t.Fatalf("that was operation %d", n)
		}
	}
	if total != *operations || kills == 0 {
		t.Errorf("%d effects after %d kills, want %d after at least one", total, kills, *operations)
	}
	for _, s := range servers {
		s.kill() // to hear the last of its marks
	}
	cutOff := int(servers[0].runs.Load()+servers[1].runs.Load()) - total
	t.Logf("%d operations sent %d times each: %d kills, %d runs cut off, %d effects", *operations, copies, kills, cutOff, total)
}

// wantOneEffect checks that every sender heard of the one run that lasted.
func wantOneEffect(t *testing.T, runs []string, answers ...answer) {
	t.Helper()
	wrong := func(a answer) bool { return a.status != http.StatusCreated || a.body != runs[0] }
	if len(runs) != 1 || slices.ContainsFunc(answers, wrong) {
		t.Errorf("the effects of runs %q have lasted, and the senders heard %+v", runs, answers)
	}
}

// killAt has a new server take the moment as its operation, and die there.
func killAt(t *testing.T, c config, send sender, moment string) {
	t.Helper()
	if got, err := send.once(t.Context(), newServer(t, c), moment, moment); err == nil {
		t.Fatalf("the server lived to answer %+v", got)
	}
}

func TestRetryAfterAKillLeavesOneEffect(t *testing.T) {
	eachSQLStore(t, func(t *testing.T, c config) {
		db, send, survivor := newLedger(t, c.Database), newSender(t), newServer(t, c)
		for moment, lasted := range map[string]int{beforeWrite: 0, afterWrite: 0, afterCommit: 1} {
			killAt(t, c, send, moment)
			if got := effects(t, db)[moment]; len(got) != lasted {
				t.Errorf("a kill %s left %d effects, want %d", moment, len(got), lasted)
			}
			got, err := send.untilAnswered(t.Context(), survivor, moment)
			must(t, err)
			wantOneEffect(t, effects(t, db)[moment], got)
			if got.replayed != (lasted == 1) {
				t.Errorf("after a kill %s the retry got %+v", moment, got)
			}
		}
	})
}

func TestKillWithoutATransactionIsUnknownUntilReleased(t *testing.T) {
	test := func(t *testing.T, c config) {
		t.Parallel() // it waits for leases
		c.Leased = true
		db, send, survivor := newLedger(t, c.Database), newSender(t), newServer(t, c)
		for moment, lasted := range map[string]int{beforeWrite: 0, afterWrite: 1} {
			killAt(t, c, send, moment)
			got, err := send.untilAnswered(t.Context(), survivor, moment)
			must(t, err)
			if runs := effects(t, db)[moment]; got.status != 500 || !strings.Contains(got.body, "outcome-unknown") || len(runs) != lasted {
				t.Errorf("after a kill %s the retry got %+v, with %d effects", moment, got, len(runs))
			}
		}

		store := openStore(t, c, db)
		if released, err := inbox.Release(t.Context(), store, scope, beforeWrite); !released || err != nil {
			t.Fatalf("Release returned %t, %v", released, err)
		}
		got, err := send.untilAnswered(t.Context(), survivor, beforeWrite)
		must(t, err)
		wantOneEffect(t, effects(t, db)[beforeWrite], got)
	}
	eachSQLStore(t, test)
	t.Run("redisstore", func(t *testing.T) {
		c := config{Database: testdb.SQLite(t), Redis: testenv.Address(t, "SAFERETRY_REDIS"), Prefix: "test:" + idempotencykey.New()}
		t.Cleanup(func() {
			ctx, client := context.Background(), redis.NewClient(&redis.Options{Addr: c.Redis})
			defer client.Close()
			client.Del(ctx, client.Keys(ctx, "{"+c.Prefix+"}*").Val()...)
		})
		test(t, c)
	})
}

func openStore(t *testing.T, c config, db *sql.DB) inbox.Store {
	store, closeStore, err := c.store(t.Context(), db)
	must(t, err)
	t.Cleanup(closeStore)
	return store
}
