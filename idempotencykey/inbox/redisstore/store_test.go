package redisstore_test

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver/storetest"
	"github.com/saferetry/saferetry/idempotencykey/inbox/redisstore"
	"github.com/saferetry/saferetry/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connect(t *testing.T, options *redis.Options) *redis.Client {
	client := redis.NewClient(options)
	t.Cleanup(func() { client.Close() })
	return client
}

func newStore(t *testing.T, client redis.UniversalClient, options ...redisstore.Option) *redisstore.Store {
	t.Helper()
	store, err := redisstore.New(t.Context(), client, options...)
	if err != nil {
		t.Fatal(err)
	}
	return store
}

func TestRedisStoreConforms(t *testing.T) {
	address := testenv.Address(t, "SAFERETRY_REDIS")
	storetest.Run(t, func(t *testing.T) storetest.Backend {
		prefix := "test:" + rand.Text()
		here, there := connect(t, &redis.Options{Addr: address}), connect(t, &redis.Options{Addr: address, Protocol: 2})
		t.Cleanup(func() {
			ctx := context.Background()
			here.Del(ctx, here.Keys(ctx, "{"+prefix+"}*").Val()...)
		})
		var effects atomic.Int64
		return storetest.Backend{
			Here:    newStore(t, here, redisstore.WithPrefix(prefix)),
			There:   newStore(t, there, redisstore.WithPrefix(prefix)),
			Apply:   func(context.Context) error { effects.Add(1); return nil },
			Effects: func() int { return int(effects.Load()) },
		}
	})
}
