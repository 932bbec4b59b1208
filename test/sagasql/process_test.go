package sagasql_test

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"log"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/policy/saga/sqlsaga"
	"github.com/saferetry/saferetry/test/testdb"
)

const jobVariable = "SAGASQL_JOB"

func TestMain(m *testing.M) {
	if text := os.Getenv(jobVariable); text != "" {
		var j job
		err := json.Unmarshal([]byte(text), &j)
		if err == nil {
			err = j.work(context.Background())
		}
		if err != nil {
			log.Fatal(err)
		}
		return
	}
	goleak.VerifyTestMain(m)
}

// job is what a child process does: it runs the saga ID, or else recovers.
type job struct {
	Database testdb.Database
	Terms    terms
	ID       string
	// KillAt counts boundaries from 1. Each save has one before it and one after,
	// and a send lies between two saves, so these are all that there are.
	KillAt int
	// FreezeAt is the boundary at which the process stops until it is continued.
	FreezeAt int

	program string // the test binary that does the job, if not this one
}

func (j job) work(ctx context.Context) error {
	var passed atomic.Int64
	boundary := func() {
		switch int(passed.Add(1)) {
		case j.KillAt:
			self, _ := os.FindProcess(os.Getpid())
			_ = self.Kill()
			time.Sleep(time.Hour)
		case j.FreezeAt:
			freeze()
		}
	}
	if j.FreezeAt > 0 {
		runtime.GOMAXPROCS(1) // no other goroutine is then between its last look at the clock and its send
	}
	db, err := openWatched(j.Database, func(save func() error) error {
		boundary()
		defer boundary()
		return save()
	})
	if err != nil {
		return err
	}
	s, err := saga.New(j.Terms.config())
	if err != nil {
		return err
	}
	r, err := sqlsaga.New(ctx, db, sqlsaga.Dialect(j.Database.Dialect), s)
	if err != nil {
		return err
	}
	if j.ID == "" {
		_, err := r.Recover(ctx)
		return err
	}
	if rep, err := r.Run(ctx, j.ID, order{ID: j.ID}); rep.Status == "" {
		return err
	}
	return nil
}

// freeze stops this process. It is set where the system has signals.
var freeze func()

type process struct {
	*exec.Cmd
	stderr bytes.Buffer
}

func (j job) start(t *testing.T) *process {
	t.Helper()
	text, err := json.Marshal(j)
	if err != nil {
		t.Fatal(err)
	}
	p := &process{Cmd: exec.CommandContext(t.Context(), cmp.Or(j.program, os.Args[0]))}
	p.Env, p.Stderr = append(os.Environ(), jobVariable+"="+string(text), "GORACE=atexit_sleep_ms=0"), &p.stderr
	if err := p.Start(); err != nil {
		t.Fatal(err)
	}
	return p
}

// wait reports whether the process was killed.
func (p *process) wait(t *testing.T) bool {
	t.Helper()
	err := p.Wait()
	if p.stderr.Len() > 0 {
		t.Fatalf("the child ended with %v: %s", err, &p.stderr)
	}
	return err != nil
}

// killAfter runs order-9 in a process, and kills it once n writes are applied.
// The shop's script must keep the last one's answer from it.
func (s *shop) killAfter(t *testing.T, d testdb.Database, n int) {
	t.Helper()
	p := job{Database: d, Terms: s.terms, ID: "order-9"}.start(t)
	s.awaitApplied(t, n)
	_ = p.Process.Kill()
	if !p.wait(t) {
		t.Fatal("the process ended before it was killed")
	}
}

// openWatched returns a pool that passes each save of a saga through around.
func openWatched(d testdb.Database, around func(save func() error) error) (*sql.DB, error) {
	plain, err := sql.Open(d.Driver, d.DSN)
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	db := sql.OpenDB(watcher{driver: plain.Driver(), dsn: d.DSN, around: around})
	db.SetMaxOpenConns(2)
	return db, nil
}

type watcher struct {
	driver driver.Driver
	dsn    string
	around func(save func() error) error
}

func (w watcher) Driver() driver.Driver { return w.driver }

func (w watcher) Connect(context.Context) (driver.Conn, error) {
	conn, err := w.driver.Open(w.dsn)
	if err != nil {
		return nil, err
	}
	return watchedConn{conn.(fullConn), w}, nil
}

type fullConn interface {
	driver.Conn
	driver.ExecerContext
	driver.QueryerContext
}

type watchedConn struct {
	fullConn
	watcher watcher
}

func (c watchedConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (result driver.Result, err error) {
	save := func() (err error) {
		result, err = c.fullConn.ExecContext(ctx, query, args)
		return err
	}
	if strings.HasPrefix(query, "INSERT INTO saferetry_saga ") || strings.HasPrefix(query, "UPDATE saferetry_saga ") {
		err = c.watcher.around(save)
	} else {
		err = save()
	}
	return result, err
}
