package redisstore

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
)

// claim is a record in Redis, which the owner's token guards.
type claim struct {
	records *records
	terms   driver.Terms
}

func (c *claim) Tx() any { return nil }

func (c *claim) Renew(ctx context.Context) error { return c.lease(ctx, c.terms.Lease) }

func (c *claim) lease(ctx context.Context, d time.Duration) error {
	until := time.Now().Add(d)
	return c.change(ctx, leaseScript, until.UnixMilli(), c.terms.Expires(driver.Claimed, until).UnixMilli())
}

func (c *claim) Save(ctx context.Context, state driver.State, answer []byte) error {
	return c.change(ctx, saveScript, string(state), answer, c.terms.Expires(state, time.Now()).UnixMilli())
}

func (c *claim) Reject(ctx context.Context, answer []byte) error {
	return c.Save(ctx, driver.Settled, answer)
}

func (c *claim) Free(ctx context.Context) error {
	if c.terms.TakeOver {
		return c.lease(ctx, 0)
	}
	return c.change(ctx, freeScript)
}

func (c *claim) change(ctx context.Context, script *redis.Script, args ...any) error {
	owned, err := c.records.change(ctx, script, c.terms.ID, c.terms.Owner, args...)
	if err == nil && !owned {
		return driver.ErrLost
	}
	return err
}
