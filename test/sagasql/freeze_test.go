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

// A process is frozen among its sagas, for longer than their steps' timeout and
// Settle. Another takes them over, and then the first wakes.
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
		frozen := job{Database: d, Terms: s.terms}.start(t)
		s.awaitApplied(t, 1+rand.IntN(sagas))
		must(t, frozen.Process.Signal(syscall.SIGSTOP))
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
