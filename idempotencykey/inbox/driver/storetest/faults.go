package storetest

import (
	"context"
	"errors"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
)

// outage is a fault that never heals.
func outage() error { return errors.New("the store is down") }

// faults are the errors of a store that faulty has wrapped. Each function is asked
// before its step, and may be nil.
type faults struct {
	Claim, Began, Renew, End, Resolve func() error
}

// faulty returns store with faults. When a transactional claim's end fails, it is
// rolled back, as a database would do.
func faulty(store inbox.Store, f faults) inbox.Store {
	return faultyStore{faultyRecords{store.Records(), f}}
}

type faultyStore struct{ records faultyRecords }

func (s faultyStore) Records() driver.Records { return s.records }

type faultyRecords struct {
	driver.Records
	faults faults
}

func ask(fault func() error) error {
	if fault == nil {
		return nil
	}
	return fault()
}

func (r faultyRecords) Began(ctx context.Context) (time.Time, error) {
	if err := ask(r.faults.Began); err != nil {
		return time.Time{}, err
	}
	return r.Records.Began(ctx)
}

func (r faultyRecords) Release(ctx context.Context, id driver.Digest, owner int64) (bool, error) {
	if err := ask(r.faults.Resolve); err != nil {
		return false, err
	}
	return r.Records.Release(ctx, id, owner)
}

func (r faultyRecords) Settle(ctx context.Context, id driver.Digest, owner int64, answer []byte, expires time.Time) (bool, error) {
	if err := ask(r.faults.Resolve); err != nil {
		return false, err
	}
	return r.Records.Settle(ctx, id, owner, answer, expires)
}

func (r faultyRecords) Claim(ctx context.Context, terms driver.Terms) (driver.Claim, driver.Record, error) {
	if err := ask(r.faults.Claim); err != nil {
		return nil, driver.Record{}, err
	}
	claim, record, err := r.Records.Claim(ctx, terms)
	if claim != nil {
		claim = faultyClaim{claim, r}
	}
	return claim, record, err
}

type faultyClaim struct {
	driver.Claim
	records faultyRecords
}

func (c faultyClaim) Renew(ctx context.Context) error {
	if err := ask(c.records.faults.Renew); err != nil {
		return err
	}
	return c.Claim.Renew(ctx)
}

func (c faultyClaim) Save(ctx context.Context, state driver.State, answer []byte) error {
	return c.end(ctx, func() error { return c.Claim.Save(ctx, state, answer) })
}

func (c faultyClaim) Reject(ctx context.Context, answer []byte) error {
	return c.end(ctx, func() error { return c.Claim.Reject(ctx, answer) })
}

func (c faultyClaim) Free(ctx context.Context) error {
	return c.end(ctx, func() error { return c.Claim.Free(ctx) })
}

func (c faultyClaim) end(ctx context.Context, step func() error) error {
	err := ask(c.records.faults.End)
	if err == nil {
		return step()
	}
	if c.records.Transactional() {
		_ = c.Claim.Free(ctx)
	}
	return err
}
