package inboxsql_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	osexec "os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/pgxstore"
	"github.com/saferetry/saferetry/internal/testenv"
	"github.com/saferetry/saferetry/test/testdb"
)

// behindPgBouncer returns d as it is reached through a pooler in transaction mode.
func behindPgBouncer(t *testing.T, d testdb.Database) testdb.Database {
	program := testenv.Program(t, "pgbouncer")
	dsn, err := url.Parse(d.DSN)
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	port := listener.Addr().(*net.TCPAddr).Port
	listener.Close()

	server := fmt.Sprintf("host=%s port=%s dbname=%s user=%s", dsn.Hostname(), dsn.Port(), dsn.Path[1:], dsn.User.Username())
	if password, ok := dsn.User.Password(); ok {
		server += " password=" + password
	}
	config := filepath.Join(t.TempDir(), "pgbouncer.ini")
	must(t, os.WriteFile(config, fmt.Appendf(nil, `[databases]
pooled = %s connect_query='SET search_path = %s'
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
`, server, dsn.Query().Get("search_path"), port), 0o600))
	args := []string{config}
	if os.Geteuid() == 0 {
		args = append(args, "--user", "nobody") // it refuses to run as root
	}
	process := osexec.Command(program, args...)
	must(t, process.Start())
	t.Cleanup(func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	})
	d.DSN = fmt.Sprintf("postgres://any@127.0.0.1:%d/pooled?sslmode=disable&default_query_exec_mode=exec", port)
	db := d.Open(t)
	for giveUp := time.Now().Add(30 * time.Second); db.Ping() != nil && time.Now().Before(giveUp); {
		time.Sleep(10 * time.Millisecond)
	}
	return d
}

func TestBothStoresWorkBehindPgBouncerWithTheSettingInTheManual(t *testing.T) {
	d := behindPgBouncer(t, newLedger(t))
	db, native := d.Open(t), newPgxStore(t, d.Pool(t))
	reject := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusPaymentRequired) }
	handlers := []http.Handler{wrap(t, newStore(t, d, db), apply), wrap(t, native, applyInPgx)}
	var wg sync.WaitGroup
	for i := range 20 {
		wg.Go(func() {
			key := strconv.Itoa(i)
			want(t, post(handlers[i%2], key, ""), 201, false)
			want(t, post(handlers[1-i%2], key, ""), 201, true)
			want(t, post(wrap(t, native, reject), "rejected "+key, ""), 402, false)
		})
	}
	wg.Wait()
	wantRows(t, db, "effects", 20)
	must(t, errorOf(native.Purge(t.Context())))
}

func TestPgBouncerWithoutTheSettingRepeatsNothingAndTheErrorNamesIt(t *testing.T) {
	direct := newLedger(t)
	d := behindPgBouncer(t, direct)
	d.DSN = strings.Replace(d.DSN, "&default_query_exec_mode=exec", "", 1)
	failures := make(chan error, 200)
	store, err := pgxstore.New(t.Context(), d.Pool(t))
	if err != nil {
		failures <- err
	} else {
		h := wrap(t, store, applyInPgx, inbox.WithObserver(func(_ context.Context, e inbox.Event) {
			if e.Err != nil {
				failures <- e.Err
			}
		}))
		var wg sync.WaitGroup
		for i := range 100 {
			wg.Go(func() { post(h, strconv.Itoa(i%20), "") })
		}
		wg.Wait()
	}
	close(failures)
	for err := range failures { // a PgBouncer that tracks prepared statements causes none
		if !strings.Contains(err.Error(), "default_query_exec_mode=exec") {
			t.Errorf("the error is %q", err)
		}
	}
	db := direct.Open(t)
	wantRows(t, db, "effects", count(t, db, "SELECT count(*) FROM saferetry_inbox"))
}
