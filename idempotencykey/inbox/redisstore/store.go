package redisstore

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
	"github.com/saferetry/saferetry/internal/keyrecord"
)

// Store is an inbox.Store in Redis. It is safe for concurrent use, and any number of
// processes may share its records. Redis deletes them as they expire.
type Store struct {
	records *records
}

// Option changes a default of [New].
type Option func(*settings)

type settings struct{ prefix string }

// WithPrefix keeps this store's records apart from those of others in the same Redis.
// The default is "saferetry:inbox". Every Redis key begins with the prefix in braces,
// so a cluster keeps them all on one shard.
func WithPrefix(prefix string) Option {
	return func(s *settings) { s.prefix = prefix }
}

// New returns a store in client's Redis, which must be version 6 or later. The client
// remains the caller's to close. New refuses a Redis that is set to evict keys. It needs
// the right to run scripts, and INFO within them.
func New(ctx context.Context, client redis.UniversalClient, options ...Option) (*Store, error) {
	if v := reflect.ValueOf(client); client == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errors.New("redisstore: the client is nil")
	}
	if _, ok := client.(*redis.Ring); ok {
		return nil, errors.New("redisstore: a Ring moves keys to another shard while theirs is down, which lets a repeat run again; use a client of one shard")
	}
	s := settings{prefix: "saferetry:inbox"}
	for _, option := range options {
		if option != nil {
			option(&s)
		}
	}
	if s.prefix == "" || strings.ContainsAny(s.prefix, `{}*?[]\`) {
		return nil, fmt.Errorf(`redisstore: the prefix is %q, want some text without any of { } * ? [ ] \`, s.prefix)
	}
	r := &records{client: client, prefix: "{" + s.prefix + "}:v1:"}
	policy, err := evictionScript.Run(ctx, client, []string{r.beganKey()}).Text()
	if err != nil {
		return nil, fmt.Errorf("redisstore: asking Redis whether it evicts keys: %w", err)
	}
	if policy != "noeviction" {
		return nil, fmt.Errorf("redisstore: Redis's maxmemory-policy is %s, so it may drop a record and let a repeat run again; set it to noeviction", policy)
	}
	began, err := r.Began(ctx)
	if err != nil {
		return nil, fmt.Errorf("redisstore: noting when the store began: %w", err)
	}
	keyrecord.AwaitMemory(began)
	return &Store{records: r}, nil
}

// Records implements inbox.Store.
func (s *Store) Records() driver.Records {
	if s == nil || s.records == nil {
		return nil
	}
	return s.records
}
