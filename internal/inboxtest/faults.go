package inboxtest

import (
	"context"
	"errors"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/internal/inboxstore"
)

// Down is a fault that never heals.
func Down() error { return errors.New("the store is down") }

// Faults are the errors of a store that Faulty has wrapped. Each function is asked
// before its step, and may be nil.
type Faults struct {
	Claim, Renew, End, Release func() error
}

// Faulty returns store with faults. When a transactional claim's end fails, it is
// rolled back, as a database would do.
func Faulty(store inbox.Store, faults Faults) inbox.Store {
	return inboxstore.NewSeal(faultyRecords{inboxstore.Unseal(store), faults})
}

type faultyRecords struct {
	inboxstore.Records
	faults Faults
}

func ask(fault func() error) error {
	if fault == nil {
		return nil
	}
	return fault()
}

func (r faultyRecords) Release(ctx context.Context, id inboxstore.Digest, owner int64) (inboxstore.State, error) {
	if err := ask(r.faults.Release); err != nil {
		return inboxstore.Absent, err
	}
	return r.Records.Release(ctx, id, owner)
}

func (r faultyRecords) Claim(ctx context.Context, terms inboxstore.Terms) (inboxstore.Claim, inboxstore.Record, error) {
	if err := ask(r.faults.Claim); err != nil {
		return nil, inboxstore.Record{}, err
	}
	claim, record, err := r.Records.Claim(ctx, terms)
	if claim != nil {
		claim = faultyClaim{claim, r}
	}
	return claim, record, err
}

type faultyClaim struct {
	inboxstore.Claim
	records faultyRecords
}

func (c faultyClaim) Renew(ctx context.Context) error {
	if err := ask(c.records.faults.Renew); err != nil {
		return err
	}
	return c.Claim.Renew(ctx)
}

func (c faultyClaim) Save(ctx context.Context, state inboxstore.State, answer []byte) error {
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
