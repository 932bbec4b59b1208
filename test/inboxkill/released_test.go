//go:build unix

package inboxkill_test

import (
	"bytes"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/internal/keyrecord"
	"github.com/saferetry/saferetry/internal/testenv"
	"github.com/saferetry/saferetry/test/testdb"
)

// firstRelease is the commit of the oldest code that may run beside today's.
const firstRelease = "4aef58e"

// buildReleased builds that commit's version of this test, which is a server too.
func buildReleased(t *testing.T) string {
	git, dir := testenv.Program(t, "git"), t.TempDir()
	source, err := exec.Command(git, "-C", "../..", "archive", firstRelease).Output()
	if err != nil {
		t.Skipf("this copy of the source lacks the commit %s: %v", firstRelease, err)
	}
	program := filepath.Join(dir, "released")
	unpack := exec.Command("tar", "-x", "-C", dir)
	unpack.Stdin = bytes.NewReader(source)
	for _, step := range []*exec.Cmd{unpack, exec.Command("go", "test", "-C", filepath.Join(dir, "internal/integration/inboxkill"), "-c", "-vet=off", "-o", program)} {
		if output, err := step.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", step, err, output)
		}
	}
	return program
}

func TestFirstReleaseRunsAndRestartsBesideThisOne(t *testing.T) {
	program := buildReleased(t)
	each := func(name string, test func(t *testing.T, released, current config)) {
		t.Run(name, func(t *testing.T) {
			testdb.Each(t, func(t *testing.T, d testdb.Database) {
				test(t, config{Database: d, program: program}, config{Database: d})
			})
			t.Run("pgxstore", func(t *testing.T) {
				d := testdb.PostgreSQL(t)
				test(t, config{Database: d, program: program}, config{Database: d, Pgx: true})
			})
		})
	}
	each("random kills", killAtRandom)

	each("a closed key", func(t *testing.T, released, current config) {
		db, send, closer := newLedger(t, current.Database), newSender(t), newServer(t, current)
		time.Sleep(5 * time.Millisecond) // an age is rounded up
		send.header = http.Header{keyrecord.CloseHeader: {"1"}}
		closed, err := send.once(t.Context(), closer, "late", "")
		must(t, err)
		send.header = nil
		late, err := send.once(t.Context(), newServer(t, released), "late", "")
		must(t, err)
		if closed.status != 410 || late != (answer{410, true, closed.body}) || len(effects(t, db)) > 0 {
			t.Errorf("the close got %+v, and the late arrival %+v", closed, late)
		}
	})

	each("a rejection", func(t *testing.T, released, current config) {
		db, send := newLedger(t, current.Database), newSender(t)
		first, err := send.once(t.Context(), newServer(t, current), declined, "")
		must(t, err)
		repeat, err := send.once(t.Context(), newServer(t, released), declined, "")
		must(t, err)
		if first.status != 402 || repeat != (answer{402, true, first.body}) || len(effects(t, db)) > 0 {
			t.Errorf("the first request got %+v, and its repeat %+v", first, repeat)
		}
	})

	each("a key that is kept for a person", func(t *testing.T, released, current config) {
		released.Leased, current.Leased = true, true
		db, send, old := newLedger(t, current.Database), newSender(t), newServer(t, released)
		killAt(t, current, send, afterWrite)
		got, err := send.untilAnswered(t.Context(), old, afterWrite)
		must(t, err)
		if got.status != 500 || !strings.Contains(got.body, "outcome-unknown") {
			t.Errorf("the repeat got %+v", got)
		}

		store := openStore(t, current, db)
		keys, err := inbox.ListUnknown(t.Context(), store)
		if err != nil || len(keys) != 1 || keys[0].Key != afterWrite {
			t.Fatalf("ListUnknown returned %+v, %v", keys, err)
		}
		runs := effects(t, db)[afterWrite]
		_, err = inbox.SettleClaim(t.Context(), store, keys[0].Claim, inbox.Answer{Status: 201, Body: []byte(runs[0])})
		must(t, err)
		got, err = send.untilAnswered(t.Context(), old, afterWrite)
		must(t, err)
		wantOneEffect(t, effects(t, db)[afterWrite], got)
	})
}
