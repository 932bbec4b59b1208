//go:build unix

package sagasql_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/test/testdb"
)

var freezes = flag.Int("freezes", 1, "how many times to freeze a process that is running sagas")

func init() {
	freeze = func() {
		_ = syscall.Kill(syscall.Getpid(), syscall.SIGSTOP)
		for start := time.Now(); time.Since(start) < time.Second; { //nolint:revive // keeps other goroutines from running until the signal lands
		}
	}
}

// A process is frozen among its sagas, for longer than their steps' timeout and
// Settle. Another takes them over, and then the first wakes. It freezes as it saves one
// saga, with the others wherever they wait. A freeze from outside could also fall between
// the last reading of the clock and the system call, where nothing can stop a write.
func TestAFrozenProcessSendsNothingWhenItWakes(t *testing.T) {
	t.Parallel()
	const sagas = 60
	for range *freezes {
		d, s := testdb.PostgreSQL(t), newShop(t, terms{Inquires: true})
		db := open(t, d)
		r := runnerOn(t, db, d, s.config())
		for i := range sagas {
			startTx(t, db, r, fmt.Sprint("order-", i))
		}
		frozen := job{Database: d, Terms: s.terms, FreezeAt: sagas + rand.IntN(4*sagas)}.start(t)
		var status syscall.WaitStatus
		if _, err := syscall.Wait4(frozen.Process.Pid, &status, syscall.WUNTRACED, nil); err != nil || !status.Stopped() {
			t.Fatalf("the process did not freeze: %v", err)
		}
		must(t, second(r.Recover(t.Context())))
		must(t, frozen.Process.Signal(syscall.SIGCONT))
		_ = frozen.Wait() // it reports that it was overtaken
		time.Sleep(50 * time.Millisecond)
		for i := range sagas {
			s.want(t, get(t, r, fmt.Sprint("order-", i)), saga.Completed, "pay reserve ship")
		}
		db.Close()
	}
}
