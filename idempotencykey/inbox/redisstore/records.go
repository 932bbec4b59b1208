package redisstore

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
)

const (
	// patience bounds go-redis's retries. It is shorter than a client's usual timeout, so
	// that the client hears 503.
	patience = 5 * time.Second
	// undoPatience is how much longer a claim that failed may take.
	undoPatience = time.Second
)

// records implements [driver.Records].
type records struct {
	client redis.UniversalClient
	prefix string
}

func (r *records) beganKey() string { return r.prefix + "began" }

func (r *records) recordPrefix() string { return r.prefix + "record:" }

func (r *records) key(id driver.Digest) string { return r.recordPrefix() + hex.EncodeToString(id[:]) }

func (r *records) run(ctx context.Context, script *redis.Script, keys []string, args ...any) *redis.Cmd {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return script.Run(ctx, r.client, keys, args...)
}

// change runs a script on one owner's record, and reports whether it was theirs to change.
func (r *records) change(ctx context.Context, script *redis.Script, id driver.Digest, owner int64, args ...any) (bool, error) {
	return r.run(ctx, script, []string{r.key(id)}, append([]any{time.Now().UnixMilli(), owner}, args...)...).Bool()
}

func (r *records) Transactional() bool { return false }

func (r *records) Began(ctx context.Context) (time.Time, error) {
	for seen := ""; ctx.Err() == nil; {
		noted, err := r.run(ctx, beganScript, []string{r.beganKey()}, rand.Text(), seen, time.Now().UnixMicro()).StringSlice()
		if err != nil {
			return time.Time{}, err
		}
		if noted[0] != "" {
			micros, err := strconv.ParseInt(noted[0], 10, 64)
			return time.UnixMicro(micros), err
		}
		if seen != "" {
			return time.Now(), nil // Redis is losing records even now
		}
		seen = noted[1]
	}
	return time.Time{}, ctx.Err()
}

func (r *records) Claim(ctx context.Context, terms driver.Terms) (driver.Claim, driver.Record, error) {
	now := time.Now()
	leaseUntil := now.Add(terms.Lease)
	values, err := r.run(ctx, claimScript, []string{r.key(terms.ID)}, now.UnixMilli(), terms.Owner, terms.Fingerprint[:],
		leaseUntil.UnixMilli(), terms.Expires(driver.Claimed, leaseUntil).UnixMilli(), terms.Note, terms.TakeOver).Slice()
	own := &claim{records: r, terms: terms}
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoPatience)
		defer cancel()
		_ = own.Free(ctx) // in case only the answer was lost; failing that, it will count as abandoned
		return nil, driver.Record{}, err
	}
	if len(values) == 0 {
		return own, driver.Record{}, nil
	}
	found, err := recordAt(now, values)
	if err == nil && found.State == driver.Absent {
		// It was released just before the takeover. The caller's retry will find the key free.
		found = driver.Record{State: driver.Claimed, Fingerprint: terms.Fingerprint}
	}
	return nil, found, err
}

func (r *records) Find(ctx context.Context, id driver.Digest) (driver.Record, error) {
	values, err := r.client.HMGet(ctx, r.key(id), recordFields...).Result()
	if err != nil {
		return driver.Record{}, err
	}
	return recordAt(time.Now(), values)
}

var errDamaged = errors.New("a record in Redis is damaged, or another program uses the store's prefix")

// recordAt reads the values of recordFields.
func recordAt(now time.Time, values []any) (driver.Record, error) {
	text := func(i int) string {
		if i >= len(values) {
			return ""
		}
		s, _ := values[i].(string)
		return s
	}
	if text(0) == "" {
		return driver.Record{}, nil
	}
	owner, ownerErr := strconv.ParseInt(text(2), 10, 64)
	leaseUntil, leaseErr := strconv.ParseInt(text(3), 10, 64)
	expires, expiresErr := strconv.ParseInt(text(4), 10, 64)
	found := driver.Record{State: driver.State(text(0)), Owner: owner, Expires: time.UnixMilli(expires), Answer: []byte(text(5))}
	switch {
	case errors.Join(ownerErr, leaseErr, expiresErr) != nil, copy(found.Fingerprint[:], text(1)) != len(found.Fingerprint):
		return driver.Record{}, errDamaged
	case expires <= now.UnixMilli():
		return driver.Record{}, nil
	case found.State == driver.Claimed && leaseUntil <= now.UnixMilli():
		found.State = driver.Abandoned
	}
	return found, nil
}

func (r *records) Release(ctx context.Context, id driver.Digest, owner int64) (bool, error) {
	return r.change(ctx, releaseScript, id, owner)
}

func (r *records) Settle(ctx context.Context, id driver.Digest, owner int64, answer []byte, expires time.Time) (bool, error) {
	return r.change(ctx, settleScript, id, owner, answer, expires.UnixMilli())
}

func (r *records) Locate(ctx context.Context, owner int64) (id driver.Digest, found bool, err error) {
	want := strconv.FormatInt(owner, 10)
	err = r.scan(ctx, "owner", func(at driver.Digest, value string) (bool, error) {
		id, found = at, value == want
		return !found, nil
	})
	return id, found, err
}

func (r *records) EachUnknown(ctx context.Context, visit func(driver.Record)) error {
	return r.scan(ctx, "state", func(id driver.Digest, state string) (bool, error) {
		if driver.State(state) == driver.Settled {
			return true, nil
		}
		found, err := r.Find(ctx, id)
		if found.State.Unknown() {
			visit(found)
		}
		return true, err
	})
}

// scan calls each with one field of every record, until it returns false or an error.
func (r *records) scan(ctx context.Context, field string, each func(driver.Digest, string) (bool, error)) error {
	for cursor := "0"; ; {
		page, err := r.run(ctx, scanScript, []string{r.beganKey()}, cursor, r.recordPrefix()+"*").StringSlice()
		if err != nil {
			return err
		}
		cursor = page[0]
		keys, pipe := page[1:], r.client.Pipeline()
		values := make([]*redis.SliceCmd, len(keys))
		for i, key := range keys {
			values[i] = pipe.HMGet(ctx, key, field)
		}
		if _, err := pipe.Exec(ctx); err != nil {
			return err
		}
		for i, key := range keys {
			value, exists := values[i].Val()[0].(string)
			id, err := hex.DecodeString(strings.TrimPrefix(key, r.recordPrefix()))
			if !exists || err != nil || len(id) != len(driver.Digest{}) {
				continue
			}
			if more, err := each(driver.Digest(id), value); !more || err != nil {
				return err
			}
		}
		if cursor == "0" {
			return nil
		}
	}
}
