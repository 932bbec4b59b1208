package sagasql_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/policy/saga/sqlsaga"
	"github.com/saferetry/saferetry/test/testdb"
)

// tool is another process, which lacks the steps.
func tool(t *testing.T, d testdb.Database) *runner {
	s, err := saga.WithoutSteps[order]("checkout")
	must(t, err)
	r, err := sqlsaga.New(t.Context(), open(t, d), sqlsaga.Dialect(d.Dialect), s)
	must(t, err)
	return r
}

func TestCancellingKeepsTheResultOfTheRunningStep(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		s, other := newShop(t, terms{}), tool(t, d)
		c := s.config()
		paid, release := holdPayment(&c)
		go func() {
			<-paid
			if err := errors.Join(other.Cancel(t.Context(), "held"), other.Cancel(t.Context(), "held")); err != nil {
				t.Error(err)
			}
			close(release)
		}()
		s.want(t, run(t, newRunner(t, d, c), "held"), saga.Compensated, "pay refund")
	})
}

func TestCancellingBetweenACommitAndItsLostAnswer(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		s, other, saves := newShop(t, terms{}), tool(t, d), 0
		db, err := openWatched(d, func(save func() error) error {
			if saves++; saves != 2 {
				return save()
			}
			return errors.Join(save(), other.Cancel(t.Context(), "order-9"), errors.New("connection lost"))
		})
		must(t, err)
		defer db.Close()
		s.want(t, run(t, runnerOn(t, db, d, s.config()), "order-9"), saga.Compensated, "pay refund")
	})
}

func TestACancellationIsStored(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		s, db, other := newShop(t, terms{}, lost), open(t, d), tool(t, d)
		r := runnerOn(t, db, d, s.config())
		run(t, r, "halted")
		run(t, r, "completed")
		startTx(t, db, r, "new")
		for _, id := range []string{"halted", "completed", "new"} {
			must(t, other.Cancel(t.Context(), id))
		}
		if err := other.Cancel(t.Context(), "x"); !errors.Is(err, sqlsaga.ErrNotFound) {
			t.Errorf("got %v, want ErrNotFound", err)
		}
		work(t, r)
		s.want(t, await(t, r, "new"), saga.Compensated, "")
		s.want(t, get(t, r, "completed"), saga.Completed, "pay reserve ship")
		s.want(t, get(t, r, "halted"), saga.Halted, "pay")
		must(t, other.Answer(t.Context(), "halted", answer{Halt: 1, Finding: saga.Applied}))
		s.want(t, await(t, r, "halted"), saga.Compensated, "pay refund")
	})
}

func TestCancellingCutsAWaitShort(t *testing.T) {
	for _, byID := range []bool{true, false} {
		testdb.Each(t, func(t *testing.T, d testdb.Database) {
			s, other := newShop(t, terms{}), tool(t, d)
			c := s.config()
			c.Steps[1].Policy = policy.Policy{Retry: policy.Retries{Backoff: policy.Fixed(30 * time.Minute)}, Timeout: policy.Timeouts{Total: time.Hour}}
			c.Steps[1].Do = func(context.Context, *order) error { return policy.Mark(errors.New("busy"), policy.Transient) }
			r := newRunner(t, d, c)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var caller sync.WaitGroup
			caller.Go(func() { _, _ = r.Run(ctx, "order-9", order{ID: "order-9"}) })
			eventually(t, func() bool {
				rep, _ := other.Get(ctx, "order-9")
				return len(rep.Operations) == 2 && rep.Operations[1].Outcome == policy.Transient
			})
			if byID {
				must(t, other.Cancel(ctx, "order-9"))
			} else {
				cancel()
			}
			caller.Wait()
			s.want(t, get(t, r, "order-9"), saga.Compensated, "pay refund")
		})
	}
}

func TestCancellingBeforeAKeyedWriteLeaves(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		s, other := newShop(t, terms{Keyed: true}), tool(t, d)
		c := s.config()
		pay := c.Steps[0].Do
		c.Steps[0].Do = func(ctx context.Context, o *order) error { return errors.Join(other.Cancel(ctx, o.ID), pay(ctx, o)) }
		s.want(t, run(t, newRunner(t, d, c), "order-9"), saga.Compensated, "pay refund")
	})
}
