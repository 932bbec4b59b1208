package redisstore_test

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/saferetry/saferetry/idempotencykey/inbox/redisstore"
)

// A ring gives the keys of a shard that is down to another, which has no record of them.
func TestRingIsRefused(t *testing.T) {
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	if _, err := redisstore.New(t.Context(), ring); err == nil || !strings.Contains(err.Error(), "a Ring moves keys") {
		t.Errorf("got %v", err)
	}
}
