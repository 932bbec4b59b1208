package redisrate

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// Config describes one shared limit. Every process that shares it must give
// the same Key, PerSecond and Burst.
type Config struct {
	// Key names the quota, such as "stripe:live". It is stored in Redis under
	// the prefix "rate:" and appears in logs, so it must not be a secret.
	Key string
	// PerSecond is the limit for the whole fleet, from one a day to 100,000.
	PerSecond float64
	// Burst is how many attempts may leave the fleet at once. The default is 1.
	Burst int
	// LocalPerSecond is this process's share while Redis is away. It is
	// required, and is usually PerSecond divided by the number of processes.
	LocalPerSecond float64
	// Timeout is how long Redis may take before it counts as away. The default
	// is 100ms. No caller gives Redis more than half of the time it has left.
	Timeout time.Duration
	// Logger is told when Redis goes away and when it returns. The default is
	// [slog.Default].
	Logger *slog.Logger
}

// Beyond these, the arithmetic of Redis's Lua loses its precision.
const (
	leastPerSecond = 1.0 / (24 * 60 * 60)
	mostPerSecond  = 100_000
	mostBurst      = 1_000_000
)

func (c Config) validate() error {
	switch {
	case c.Key == "":
		return errors.New("redisrate: Key is empty, want the name of the quota")
	case !(c.PerSecond >= leastPerSecond && c.PerSecond <= mostPerSecond):
		return fmt.Errorf("redisrate: PerSecond is %v, want one a day to %d", c.PerSecond, mostPerSecond)
	case c.Burst < 0 || c.Burst > mostBurst:
		return fmt.Errorf("redisrate: Burst is %d, want 0 to %d", c.Burst, mostBurst)
	case !(c.LocalPerSecond > 0 && c.LocalPerSecond <= c.PerSecond):
		return fmt.Errorf("redisrate: LocalPerSecond is %v, want this process's share of %v, for when Redis is away", c.LocalPerSecond, c.PerSecond)
	case c.Timeout < 0:
		return fmt.Errorf("redisrate: Timeout is %v, want 0 or more", c.Timeout)
	}
	return nil
}

func (c Config) withDefaults() Config {
	c.Burst = cmp.Or(c.Burst, 1)
	c.Timeout = cmp.Or(c.Timeout, 100*time.Millisecond)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c
}
