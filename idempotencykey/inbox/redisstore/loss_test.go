package redisstore_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/redisstore"
	"github.com/saferetry/saferetry/internal/keyrecord"
	"github.com/saferetry/saferetry/internal/testenv"
)

// server is a Redis of one test's own, which it may flush, restart and reconfigure.
type server struct {
	t       *testing.T
	dir     string
	args    []string
	process *exec.Cmd
	client  *redis.Client
}

func newServer(t *testing.T, args ...string) *server {
	dir, err := os.MkdirTemp("", "redis") // t.TempDir may be too long for a socket
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	s := &server{t: t, dir: dir, args: args}
	s.start()
	t.Cleanup(s.stop)
	s.client = connect(t, &redis.Options{Network: "unix", Addr: s.socket(), MaxRetries: 1, DialerRetries: 1})
	return s
}

func (s *server) socket() string { return filepath.Join(s.dir, "socket") }

func (s *server) start() {
	args := append([]string{"--port", "0", "--unixsocket", s.socket(), "--dir", s.dir, "--save", ""}, s.args...)
	s.process = exec.Command(testenv.Program(s.t, "redis-server"), args...)
	must(s.t, s.process.Start())
	for giveUp := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		conn, err := net.Dial("unix", s.socket())
		if err == nil {
			conn.Close()
			return
		}
		if time.Now().After(giveUp) {
			s.t.Fatal(err)
		}
	}
}

func (s *server) stop() {
	_ = s.process.Process.Kill()
	_ = s.process.Wait()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// counter is a handler behind an inbox.
type counter struct {
	http.Handler
	runs int
}

func newCounter(t *testing.T, store inbox.Store) *counter {
	box, err := inbox.New(store, accountOf, inbox.WithLogger(slog.New(slog.DiscardHandler)))
	must(t, err)
	c := &counter{}
	c.Handler = box.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { c.runs++ }))
	return c
}

// send closes the key if it is given the time of its first send.
func (c *counter) send(key string, firstSent ...time.Time) (int, keyrecord.State) {
	r, w := httptest.NewRequest(http.MethodPost, "/mail", nil), httptest.NewRecorder()
	r.Header.Set("Idempotency-Key", key)
	for _, sent := range firstSent {
		r.Header.Set(keyrecord.CloseHeader, keyrecord.FormatAge(time.Since(sent)))
	}
	c.ServeHTTP(w, r)
	return w.Code, keyrecord.Read(w.Header(), w.Code, key)
}

func TestKeyFromBeforeALossIsNeverClosed(t *testing.T) {
	for name, lose := range map[string]func(*testing.T, *server){
		"a flush":                        func(t *testing.T, s *server) { must(t, s.client.FlushAll(t.Context()).Err()) },
		"a restart from an old snapshot": func(_ *testing.T, s *server) { s.stop(); s.start() },
		"an eviction": func(t *testing.T, s *server) {
			for _, setting := range [][2]string{{"maxmemory-policy", "volatile-ttl"}, {"maxmemory", "1"}, {"maxmemory", "0"}} {
				must(t, s.client.ConfigSet(t.Context(), setting[0], setting[1]).Err())
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			c := newCounter(t, newStore(t, s.client))
			must(t, s.client.Save(t.Context()).Err())
			time.Sleep(5 * time.Millisecond) // an age is rounded up
			sent := time.Now()
			c.send("applied")
			if _, state := c.send("never sent", sent); state != keyrecord.Closed {
				t.Errorf("before the loss a key was %q, want it closed", state)
			}
			lose(t, s)
			if _, state := c.send("applied", sent); state != keyrecord.Unknown || c.runs != 1 {
				t.Errorf("after the loss the key is %q, with %d runs", state, c.runs)
			}
			time.Sleep(5 * time.Millisecond)
			if _, state := c.send("new", time.Now()); state != keyrecord.Closed {
				t.Errorf("a key from after the loss is %q, want it closed", state)
			}
		})
	}
}

// follow makes s a replica of the Redis on port, and waits until it has that one's data.
func (s *server) follow(port string) {
	must(s.t, s.client.Do(s.t.Context(), "REPLICAOF", "127.0.0.1", port).Err())
	for giveUp := time.Now().Add(time.Minute); !strings.Contains(s.client.Info(s.t.Context(), "replication").Val(), "master_link_status:up"); {
		if time.Now().After(giveUp) {
			s.t.Fatal("the replica has not caught up")
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (s *server) promote() { must(s.t, s.client.Do(s.t.Context(), "REPLICAOF", "NO", "ONE").Err()) }

func TestKeyLostInAFailoverIsNotClosedOnceTheOldPrimaryIsBack(t *testing.T) {
	t.Parallel()
	listening := func() (*server, string) {
		port := freePort(t)
		return newServer(t, "--bind", "127.0.0.1", "--port", port, "--repl-diskless-sync-delay", "0"), port
	}
	primary, primaryPort := listening()
	standby, standbyPort := listening()
	standby.follow(primaryPort)
	c := newCounter(t, newStore(t, primary.client))
	must(t, primary.client.Do(t.Context(), "WAIT", 1, 0).Err())

	standby.promote()
	time.Sleep(5 * time.Millisecond) // an age is rounded up
	sent := time.Now()
	c.send("applied") // at the old primary, which has not heard yet
	primary.follow(standbyPort)
	primary.promote()

	if status, state := c.send("applied", sent); state != keyrecord.Unknown || c.runs != 1 {
		t.Errorf("the close got %d, marked %q, after %d runs", status, state, c.runs)
	}
	time.Sleep(5 * time.Millisecond)
	if _, state := c.send("new", time.Now()); state != keyrecord.Closed {
		t.Errorf("a key from after the loss is %q, want it closed", state)
	}
}

func TestRedisThatEvictsIsRefused(t *testing.T) {
	s := newServer(t, "--rename-command", "CONFIG", "", "--maxmemory-policy", "volatile-lru")
	if _, err := redisstore.New(t.Context(), s.client); err == nil || !strings.Contains(err.Error(), "is volatile-lru") {
		t.Errorf("New returned %v", err)
	}
}

func TestRedisThatIsFullOrDownRunsNothing(t *testing.T) {
	s := newServer(t)
	c := newCounter(t, newStore(t, s.client))
	c.send("old")
	must(t, s.client.ConfigSet(t.Context(), "maxmemory", "1").Err())
	full, _ := c.send("new")
	replay, _ := c.send("old")
	s.stop()
	if down, _ := c.send("new"); full != 503 || replay != 200 || down != 503 || c.runs != 1 {
		t.Errorf("got %d when full, %d for a replay and %d when down, with %d runs", full, replay, down, c.runs)
	}
}

// twice sends every command again, as go-redis does when an answer is lost.
type twice struct{}

func (twice) DialHook(next redis.DialHook) redis.DialHook { return next }

func (twice) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (twice) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		_ = next(ctx, cmd)
		return next(ctx, cmd)
	}
}

func TestClaimThatIsSentTwiceDoesNotMeetItself(t *testing.T) {
	s := newServer(t)
	c := newCounter(t, newStore(t, s.client))
	s.client.AddHook(twice{})
	for range 2 {
		if status, state := c.send("k"); status != 200 || state != keyrecord.Stored || c.runs != 1 {
			t.Errorf("got %d, marked %q, after %d runs", status, state, c.runs)
		}
	}
}

func freePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func TestClusterServesAsAStore(t *testing.T) {
	t.Parallel() // a new cluster refuses writes for two seconds
	port := freePort(t)
	s := newServer(t, "--bind", "127.0.0.1", "--port", port, "--cluster-enabled", "yes", "--cluster-port", freePort(t), "--cluster-announce-ip", "127.0.0.1")
	must(t, s.client.Do(t.Context(), "CLUSTER", "ADDSLOTSRANGE", 0, 16383).Err())
	for giveUp := time.Now().Add(time.Minute); !strings.Contains(s.client.ClusterInfo(t.Context()).Val(), "cluster_state:ok") && time.Now().Before(giveUp); {
		time.Sleep(50 * time.Millisecond)
	}
	cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{"127.0.0.1:" + port}})
	defer cluster.Close()
	store := newStore(t, cluster)
	consumer, err := inbox.NewConsumer(store, inbox.WithLogger(slog.New(slog.DiscardHandler)))
	must(t, err)
	_, _ = consumer.Do(t.Context(), "mail", "m", func(context.Context) error { return errors.New("no answer") })
	keys, err := inbox.ListUnknown(t.Context(), store)
	if err != nil || len(keys) != 1 {
		t.Fatalf("ListUnknown returned %+v, %v", keys, err)
	}
	if released, err := inbox.ReleaseClaim(t.Context(), store, keys[0].Claim); !released || err != nil {
		t.Errorf("ReleaseClaim returned %t, %v", released, err)
	}
}

func TestRedisFreesARecordUnlessItIsKept(t *testing.T) {
	s := newServer(t)
	consumer, err := inbox.NewConsumer(newStore(t, s.client), inbox.WithKeepUnknown(), inbox.WithLogger(slog.New(slog.DiscardHandler)))
	must(t, err)
	for id, result := range map[string]error{"applied": nil, "failed": errors.New("no answer")} {
		_, _ = consumer.Do(t.Context(), "mail", id, func(context.Context) error { return result })
	}
	keys := s.client.Keys(t.Context(), "*:record:*").Val()
	for _, key := range keys {
		state, seconds := s.client.HGet(t.Context(), key, "state").Val(), s.client.Do(t.Context(), "TTL", key).Val().(int64)
		if day := seconds > 86_000 && seconds <= 86_400; day != (state == "settled") || seconds < 86_000 {
			t.Errorf("a record that is %s lives for %d s", state, seconds)
		}
	}
	if len(keys) != 2 {
		t.Errorf("the records are %q", keys)
	}
}

// The sample is what version 1 wrote. It never changes: if this test fails, an upgrade
// would forget its users' keys.
func TestRecordsOfVersion1AreHonoured(t *testing.T) {
	sample, err := os.ReadFile("testdata/v1.json")
	must(t, err)
	var hashes map[string]map[string][]byte
	must(t, json.Unmarshal(sample, &hashes))
	s := newServer(t)
	for key, fields := range hashes {
		for name, value := range fields {
			must(t, s.client.HSet(t.Context(), key, name, value).Err())
		}
	}
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Hour) // the sample was written when this clock starts
		store := newStore(t, connect(t, &redis.Options{Network: "unix", Addr: s.socket()}))
		c := newCounter(t, store)
		for key, want := range map[string]keyrecord.State{"applied": keyrecord.Stored, "closed": keyrecord.Closed, "failed": keyrecord.Unknown} {
			if _, got := c.send(key); got != want || c.runs > 0 {
				t.Errorf("the key %q is marked %q, after %d runs", key, got, c.runs)
			}
		}
		keys, err := inbox.ListUnknown(t.Context(), store)
		if err != nil || len(keys) != 1 || keys[0].Key != "failed" || keys[0].Scope != "account-1" || keys[0].Path != "/mail" {
			t.Errorf("ListUnknown returned %+v, %v", keys, err)
		}
	})
}

func TestBadArgumentsAreNamed(t *testing.T) {
	client := connect(t, &redis.Options{Network: "unix", Addr: filepath.Join(t.TempDir(), "none"), MaxRetries: -1, DialerRetries: 1})
	errorOf := func(_ *redisstore.Store, err error) error { return err }
	_, zero := inbox.NewConsumer(&redisstore.Store{})
	for part, err := range map[string]error{
		"the client is nil":      errorOf(redisstore.New(t.Context(), (*redis.Client)(nil))),
		`prefix is "a*"`:         errorOf(redisstore.New(t.Context(), client, redisstore.WithPrefix("a*"))),
		"whether it evicts keys": errorOf(redisstore.New(t.Context(), client)),
		"store is nil or zero":   zero,
	} {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}
