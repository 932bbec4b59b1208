package sagasql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/policy/saga/sqlsaga"
	"github.com/saferetry/saferetry/test/testdb"
	"github.com/saferetry/saferetry/transport"
)

// till applies each POST, and answers each GET with an error.
type till struct {
	db      *sql.DB
	saga    *saga.Saga[int]
	runner  *sqlsaga.Runner[int]
	read    func(context.Context) error
	charges atomic.Int32
}

func newTill(t *testing.T) *till {
	c := &till{db: testdb.SQLite(t).Open(t)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		c.charges.Add(1)
	}))
	t.Cleanup(server.Close)
	p := policy.Keyed()
	p.Retry.MaxAttempts = 1
	client := &http.Client{Transport: transport.MustNew(p)}
	t.Cleanup(client.CloseIdleConnections)
	call := func(ctx context.Context, method string) error {
		req, _ := http.NewRequestWithContext(ctx, method, server.URL, nil)
		resp, err := client.Do(req)
		if err == nil {
			_ = resp.Body.Close()
		}
		return transport.ReportOf(resp, err).Err()
	}
	c.read = func(ctx context.Context) error { return call(ctx, http.MethodGet) }
	s, err := saga.New(saga.Config[int]{Name: "pay", Steps: []saga.Step[int]{
		{Name: "charge", Policy: policy.Keyed(), Do: func(ctx context.Context, _ *int) error { return call(ctx, http.MethodPost) }},
	}})
	if c.saga = s; err == nil {
		c.runner, err = sqlsaga.New(t.Context(), c.db, sqlsaga.SQLite, s)
	}
	if err != nil {
		t.Fatal(err)
	}
	return c
}

type starter func(ctx context.Context, c *till, id string) error

func byRun(ctx context.Context, c *till, id string) error {
	_, err := c.runner.Run(ctx, id, 0)
	return err
}

func TestWorkThatRanASagaHasWritten(t *testing.T) { workHasWritten(t, byRun) }

func TestKeyedWorkThatRanASagaIsNotRunAgain(t *testing.T) {
	workHasWritten(t, func(ctx context.Context, c *till, _ string) error { return byRun(ctx, c, idempotencykey.New()) })
}

func TestWorkThatAdvancedASagaHasWritten(t *testing.T) {
	workHasWritten(t, func(ctx context.Context, c *till, id string) error {
		state, err := c.saga.Start(id, 0, time.Now())
		c.saga.Advance(ctx, state, time.Now())
		return err
	})
}

func TestWorkWhoseSagaWroteByOtherMeansHasWritten(t *testing.T) {
	bySDK := func(p policy.Policy, answer error) starter {
		return func(ctx context.Context, c *till, _ string) error {
			_, err := policy.Do(ctx, p, func(context.Context) (int32, error) { return c.charges.Add(1), answer })
			return err
		}
	}
	for name, test := range map[string]struct {
		step    starter
		advance bool
		caller  policy.Policy
	}{
		"Advance, Do":             {bySDK(policy.Unkeyed(), nil), true, policy.Unkeyed()},
		"Advance, Do in doubt":    {bySDK(policy.Unkeyed(), errors.New("no answer")), true, policy.Unkeyed()},
		"Advance, the SDK's key":  {bySDK(policy.Keyed(), nil), true, policy.Unkeyed()},
		"Advance, StartTx":        {byStartTx, true, policy.Unkeyed()},
		"Run in keyed work, Do":   {bySDK(policy.Unkeyed(), nil), false, policy.Keyed()},
		"Run in keyed work, lost": {bySDK(policy.Unkeyed(), errors.New("no answer")), false, policy.Keyed()},
	} {
		t.Run(name, func(t *testing.T) {
			c := newTill(t)
			s, _ := saga.New(saga.Config[int]{Name: "order", Steps: []saga.Step[int]{
				{Name: "pay", Do: func(ctx context.Context, _ *int) error { return test.step(ctx, c, policy.KeyOf(ctx)) }},
			}})
			runner, err := sqlsaga.New(t.Context(), c.db, sqlsaga.SQLite, s)
			if err != nil {
				t.Fatal(err)
			}
			test.caller.Retry.Backoff = policy.Fixed(time.Millisecond)
			_, err = policy.Do(t.Context(), test.caller, func(ctx context.Context) (int, error) {
				if id := idempotencykey.New(); test.advance {
					state, _ := s.Start(id, 0, time.Now())
					s.Advance(ctx, state, time.Now())
				} else {
					_, _ = runner.Run(ctx, id, 0)
				}
				return 0, policy.Mark(errors.New("the database is busy"), policy.Transient)
			})
			_, _ = c.runner.Recover(t.Context())
			if n, outcome := c.charges.Load(), policy.OutcomeOf(err); n != 1 || outcome != policy.Unknown {
				t.Errorf("%d charges, and the outcome is %v; want 1, and unknown", n, outcome)
			}
		})
	}
}

func workHasWritten(t *testing.T, start starter) {
	for name, p := range map[string]policy.Policy{"unkeyed": policy.Unkeyed(), "keyed": policy.Keyed()} {
		t.Run("Do, "+name, func(t *testing.T) {
			c := newTill(t)
			p.Retry.Backoff = policy.Fixed(time.Millisecond)
			_, err := policy.Do(t.Context(), p, func(ctx context.Context) (int, error) {
				id := idempotencykey.New()
				if p.Keyed {
					id = "order-9" // a keyed function promises that it can run again
				}
				if err := start(ctx, c, id); err != nil {
					return 0, err
				}
				return 0, policy.Mark(errors.New("the database is busy"), policy.Transient)
			})
			_, _ = c.runner.Recover(t.Context())
			if n, outcome := c.charges.Load(), policy.OutcomeOf(err); n != 1 || outcome != policy.Unknown {
				t.Errorf("%d charges, and the outcome is %v; want 1, and unknown", n, outcome)
			}
		})
	}
	t.Run("a step", func(t *testing.T) {
		c := newTill(t)
		parent, _ := saga.New(saga.Config[int]{Name: "order", Steps: []saga.Step[int]{{Name: "pay", Do: func(ctx context.Context, _ *int) error {
			if err := start(ctx, c, "order-9"); err != nil {
				return err
			}
			if err := c.read(ctx); err != nil {
				return fmt.Errorf("reading the receipt: %w", err)
			}
			return nil
		}}}})
		rep, _ := parent.Run(t.Context(), "order-9", 0)
		_, _ = c.runner.Recover(t.Context())
		if n := c.charges.Load(); n != 1 || rep.Status != saga.Halted {
			t.Errorf("%d charges, and the saga is %v; want 1, and halted", n, rep.Status)
		}
	})
}

func byStartTx(ctx context.Context, c *till, id string) error {
	tx, err := c.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := c.runner.StartTx(ctx, tx, id, 0); err != nil {
		return err
	}
	return tx.Commit()
}

func TestWorkThatStoredASagaHasWritten(t *testing.T) { workHasWritten(t, byStartTx) }

func TestKeyedWorkRunsASagaAgainAfterADatabaseError(t *testing.T) {
	p := policy.Keyed()
	p.Retry.Backoff = policy.Fixed(time.Millisecond)
	for name, around := range map[string]func(func(context.Context) error) error{
		"Do": func(work func(context.Context) error) error {
			_, err := policy.Do(t.Context(), p, func(ctx context.Context) (int, error) { return 0, work(ctx) })
			return err
		},
		"a step": func(work func(context.Context) error) error {
			parent, _ := saga.New(saga.Config[int]{Name: "order", Steps: []saga.Step[int]{
				{Name: "pay", Policy: p, Do: func(ctx context.Context, _ *int) error { return work(ctx) }},
			}})
			_, err := parent.Run(t.Context(), "order-9", 0)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, runs := newTill(t), 0
			err := around(func(ctx context.Context) error {
				if runs++; runs == 1 {
					_, _ = c.db.ExecContext(ctx, "ALTER TABLE saferetry_saga RENAME TO away")
					defer func() { _, _ = c.db.ExecContext(ctx, "ALTER TABLE away RENAME TO saferetry_saga") }()
				}
				return byRun(ctx, c, "order-9")
			})
			if n := c.charges.Load(); n != 1 || err != nil {
				t.Errorf("%d charges after %d runs, and %v; want 1 charge, and no error", n, runs, err)
			}
		})
	}
}

func TestASagaThatNeedsNoChainLeavesItsCallerAsItWas(t *testing.T) {
	p := policy.Keyed()
	p.Retry.Backoff = policy.Fixed(time.Millisecond)
	for want, shipping := range map[policy.Outcome]error{policy.Succeeded: nil, policy.Permanent: policy.Mark(errors.New("sold out"), policy.Permanent)} {
		charges, runs := 0, 0
		s, _ := saga.New(saga.Config[int]{Name: "order", Steps: []saga.Step[int]{
			{Name: "pay", Do: func(context.Context, *int) error { charges++; return nil }},
			{Name: "ship", Do: func(context.Context, *int) error { return shipping }},
		}})
		runner, err := sqlsaga.New(t.Context(), testdb.SQLite(t).Open(t), sqlsaga.SQLite, s)
		if err != nil {
			t.Fatal(err)
		}
		_, err = policy.Do(t.Context(), p, func(ctx context.Context) (int, error) {
			_, err := runner.Run(ctx, "order-9", 0)
			if runs++; runs == 1 && err == nil {
				return 0, policy.Mark(errors.New("the database is busy"), policy.Transient)
			}
			return 0, policy.Mark(err, policy.Permanent)
		})
		if got := policy.OutcomeOf(err); got != want || charges != 1 {
			t.Errorf("%v after %d charges, want %v after 1", got, charges, want)
		}
	}
}

func TestAsKeyedForTheCallersWriteDoesNotPassToAStep(t *testing.T) {
	for _, driver := range []string{"memory", "sql"} {
		t.Run(driver, func(t *testing.T) {
			var parcels atomic.Int32 // the carrier ignores keys, and its gateway loses the first answer
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/parcels" && parcels.Add(1) == 1 {
					w.WriteHeader(http.StatusGatewayTimeout)
				}
			}))
			defer server.Close()
			p := policy.Unkeyed()
			p.Retry.Backoff = policy.Fixed(time.Millisecond)
			client := &http.Client{Transport: transport.MustNew(p)}
			post := func(ctx context.Context, path string) error {
				req, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+path, nil)
				resp, err := client.Do(req)
				if err != nil {
					return err
				}
				return resp.Body.Close()
			}
			s, _ := saga.New(saga.Config[int]{Name: "order", Steps: []saga.Step[int]{
				{Name: "ship", Do: func(ctx context.Context, _ *int) error { return post(ctx, "/parcels") }},
			}})
			runner, err := sqlsaga.New(t.Context(), testdb.SQLite(t).Open(t), sqlsaga.SQLite, s)
			if err != nil {
				t.Fatal(err)
			}

			ctx, _ := policy.Begin(t.Context(), "")
			ctx = transport.AsKeyed(ctx, true)
			if err := post(ctx, "/captures"); err != nil {
				t.Fatal(err)
			}
			run := runner.Run
			if driver == "memory" {
				run = s.Run
			}
			if rep, _ := run(ctx, "order-9", 0); parcels.Load() != 1 || rep.Status != saga.Halted {
				t.Errorf("%d parcels, and the saga is %v; want 1, and halted", parcels.Load(), rep.Status)
			}
		})
	}
}
