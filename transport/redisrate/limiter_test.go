package redisrate_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"math"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/saferetry/saferetry/internal/testenv"
	"github.com/saferetry/saferetry/transport/redisrate"
)

func limiter(t *testing.T, client *redis.Client, config redisrate.Config) *redisrate.Limiter {
	t.Helper()
	l, err := redisrate.New(client, config)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

// onRealRedis returns a client, and a config for a quota that nobody else uses.
func onRealRedis(t *testing.T, perSecond float64, burst int) (*redis.Client, redisrate.Config) {
	client := redis.NewClient(&redis.Options{Addr: testenv.Address(t, "SAFERETRY_REDIS")})
	key := "redisrate-test:" + rand.Text()
	t.Cleanup(func() {
		client.Del(context.Background(), "rate:"+key)
		client.Close()
	})
	return client, redisrate.Config{Key: key, PerSecond: perSecond, Burst: burst, LocalPerSecond: perSecond, Timeout: time.Minute}
}

func waitWithin(l *redisrate.Limiter, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return l.Wait(ctx)
}

func TestBadConfigIsNamed(t *testing.T) {
	client := redis.NewClient(&redis.Options{Dialer: func(context.Context, string, string) (net.Conn, error) {
		t.Error("New contacted Redis")
		return nil, net.ErrClosed
	}})
	defer client.Close()
	for _, c := range []struct {
		want   string
		config redisrate.Config
	}{
		{"Key is empty", redisrate.Config{PerSecond: 1, LocalPerSecond: 1}},
		{" PerSecond is 0", redisrate.Config{Key: "k", LocalPerSecond: 1}},
		{" PerSecond is NaN", redisrate.Config{Key: "k", PerSecond: math.NaN(), LocalPerSecond: 1}},
		{" PerSecond is +Inf", redisrate.Config{Key: "k", PerSecond: math.Inf(1), LocalPerSecond: 1}},
		{"Burst is -1", redisrate.Config{Key: "k", PerSecond: 1, LocalPerSecond: 1, Burst: -1}},
		{"LocalPerSecond is 0", redisrate.Config{Key: "k", PerSecond: 1}},
		{"LocalPerSecond is 2", redisrate.Config{Key: "k", PerSecond: 1, LocalPerSecond: 2}},
		{"Timeout is -1ns", redisrate.Config{Key: "k", PerSecond: 1, LocalPerSecond: 1, Timeout: -1}},
	} {
		if _, err := redisrate.New(client, c.config); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	if _, err := redisrate.New(nil, redisrate.Config{Key: "k", PerSecond: 1, LocalPerSecond: 1}); err == nil {
		t.Error("a nil client was accepted")
	}
}

func TestBurstIsSharedAndAWaitPastTheDeadlineFailsAtOnce(t *testing.T) {
	client, config := onRealRedis(t, 1.0/3600, 3)
	one, other := limiter(t, client, config), limiter(t, client, config)
	for _, l := range []*redisrate.Limiter{one, other, one} {
		if err := waitWithin(l, time.Minute); err != nil {
			t.Fatal(err)
		}
	}
	before := client.Get(t.Context(), "rate:"+config.Key).Val()
	if err := waitWithin(other, time.Minute); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "past the deadline") {
		t.Errorf("the fourth of a burst of 3 got %v", err)
	}
	if after := client.Get(t.Context(), "rate:"+config.Key).Val(); before == "" || after != before {
		t.Errorf("a refused caller moved the bucket from %q to %q", before, after)
	}
}

func TestCancelledCallerDoesNotBlameRedis(t *testing.T) {
	client, config := onRealRedis(t, 1.0/3600, 1)
	l := limiter(t, client, config)
	if err := l.Wait(t.Context()); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(10*time.Millisecond, cancel)
	if err := l.Wait(ctx); !errors.Is(err, context.Canceled) || l.Degraded() != nil {
		t.Errorf("got %v, degraded by %v", err, l.Degraded())
	}
}

func TestErrorFromRedisFailsNoCall(t *testing.T) {
	client, config := onRealRedis(t, 10, 1)
	config.Logger = slog.New(slog.DiscardHandler)
	client.LPush(t.Context(), "rate:"+config.Key, "not a bucket")
	l := limiter(t, client, config)
	if err := l.Wait(t.Context()); err != nil || l.Degraded() == nil || !strings.Contains(l.Degraded().Error(), "WRONGTYPE") {
		t.Errorf("got %v, degraded by %v", err, l.Degraded())
	}
}

// hang stands for a Redis that has stopped answering, behind a client that
// ignores its context. It needs no socket, so that time can be virtual.
type hang struct {
	commands atomic.Int32
	until    <-chan struct{}
	cured    atomic.Bool // it grants every token at once
}

func (*hang) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*hang) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h *hang) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(_ context.Context, cmd redis.Cmder) error {
		h.commands.Add(1)
		if h.cured.Load() {
			cmd.(*redis.Cmd).SetVal([]any{int64(1000), int64(0), "-1", "0"})
			return nil
		}
		<-h.until
		return net.ErrClosed
	}
}

func onHungRedis(t *testing.T, log *bytes.Buffer) (*redisrate.Limiter, *hang) {
	hung := &hang{until: t.Context().Done()}
	client := redis.NewClient(&redis.Options{})
	client.AddHook(hung)
	t.Cleanup(func() { client.Close() })
	config := redisrate.Config{Key: "k", PerSecond: 100, LocalPerSecond: 25, Logger: slog.New(slog.NewTextHandler(log, nil))}
	return limiter(t, client, config), hung
}

func TestSlowRedisCostsOneTimeoutThenTheLocalShareHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		l, hung := onHungRedis(t, &log)
		start := time.Now()
		if err := l.Wait(t.Context()); err != nil || time.Since(start) != 100*time.Millisecond {
			t.Errorf("got %v after %v, want to go on after 100ms", err, time.Since(start))
		}
		var callers sync.WaitGroup
		for range 250 {
			callers.Go(func() {
				if err := l.Wait(t.Context()); err != nil {
					t.Error(err)
				}
			})
		}
		callers.Wait()
		if took := time.Since(start); took < 10*time.Second || took > 10300*time.Millisecond {
			t.Errorf("250 calls at 25 a second took %v", took)
		}
		if n := hung.commands.Load(); n < 5 || n > 11 {
			t.Errorf("Redis was tried %d times in 10s, want about once a second", n)
		}
		if n := strings.Count(log.String(), "Redis is away"); n != 1 || l.Degraded() == nil {
			t.Errorf("want one warning and a reason, got %v and:\n%s", l.Degraded(), &log)
		}
	})
}

func TestQueueLongerThanTheDeadlineFailsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := onHungRedis(t, new(bytes.Buffer))
		for range 300 {
			go l.Wait(t.Context()) //nolint:errcheck // They only fill the queue.
		}
		// First while Redis is still trusted, then on the local share.
		for _, patience := range []time.Duration{2 * time.Second, 8 * time.Second} {
			synctest.Wait()
			start := time.Now()
			if err := waitWithin(l, patience); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != 0 {
				t.Errorf("with %v to spare, got %v after %v", patience, err, time.Since(start))
			}
			time.Sleep(time.Second)
		}
	})
}

func TestSlowRedisFailsNoCallWithAShortDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, hung := onHungRedis(t, new(bytes.Buffer))
		for i := range 50 {
			if err := waitWithin(l, 50*time.Millisecond); err != nil {
				t.Fatalf("call %d: %v", i, err)
			}
			time.Sleep(100 * time.Millisecond)
		}
		if n := hung.commands.Load(); n > 6 || l.Degraded() == nil {
			t.Errorf("Redis was tried %d times in 5s, and the limiter is degraded by %v", n, l.Degraded())
		}
	})
}

func TestSpentLocalShareFailsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := onHungRedis(t, new(bytes.Buffer))
		if err := l.Wait(t.Context()); err != nil {
			t.Fatal(err)
		}
		start := time.Now()
		if err := waitWithin(l, time.Millisecond); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != 0 {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}

func TestShareIsKeptUntilTheOthersHaveSeenRedisReturn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		l, hung := onHungRedis(t, &log)
		_ = l.Wait(t.Context())
		hung.cured.Store(true)
		start := time.Now()
		for range 1000 {
			if err := l.Wait(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		// A second until the probe, and one and a half more, all at 25 a second.
		if took := time.Since(start); took < 2500*time.Millisecond || took > 2700*time.Millisecond {
			t.Errorf("the local share held for %v", took)
		}
		if n := strings.Count(log.String(), "Redis is back"); n != 1 || l.Degraded() != nil {
			t.Errorf("want one notice and no reason, got %v and:\n%s", l.Degraded(), &log)
		}
	})
}

// sentWhileCallersLeave offers twice the rate for a while, from callers that are each cancelled.
func sentWhileCallersLeave(l *redisrate.Limiter, perSecond int, lasts, patience time.Duration) int {
	var sent atomic.Int64
	var callers sync.WaitGroup
	for end := time.Now().Add(lasts); time.Now().Before(end); time.Sleep(time.Second / time.Duration(2*perSecond)) {
		ctx, cancel := context.WithCancel(context.Background())
		timer := time.AfterFunc(patience, cancel)
		callers.Go(func() {
			defer cancel()
			defer timer.Stop()
			if l.Wait(ctx) == nil && time.Now().Before(end) {
				sent.Add(1)
			}
		})
	}
	callers.Wait()
	return int(sent.Load())
}

func TestTheLocalShareIsKeptWhenCallersLeave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := onHungRedis(t, new(bytes.Buffer))
		if sent := sentWhileCallersLeave(l, 25, 20*time.Second, 503*time.Millisecond); sent < 475 || sent > 501 {
			t.Errorf("%d were sent in 20s, at 25 a second", sent)
		}
	})
}

func TestTheSharedRateIsKeptWhenCallersLeave(t *testing.T) {
	client, config := onRealRedis(t, 50, 1)
	// The margin is for a busy machine. If each caller that left lost its token, about 15 would be sent.
	if sent := sentWhileCallersLeave(limiter(t, client, config), 50, 2*time.Second, 200*time.Millisecond); sent < 60 || sent > 102 {
		t.Errorf("%d were sent in 2s, at 50 a second", sent)
	}
}
