package transport_test

import (
	"context"
	"errors"
	"net/http"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func (r *rig) charge(ctx context.Context) (int, error) {
	got := r.post(ctx)
	return got.Status, got.Err()
}

func TestDoAroundTheChainNeitherMultipliesAttemptsNorChangesTheKey(t *testing.T) {
	for name, wrap := range map[string]func(error) error{
		"the report":     func(err error) error { return err },
		"an SDK's error": func(error) error { return errors.New("api error") },
		"a marked error": func(error) error { return policy.Mark(errors.New("api error"), policy.Transient) },
		"no error":       func(error) error { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			lost := transporttest.ApplyThenDrop
			r := onSockets(t, policy.Keyed(), lost, lost, lost, lost)
			var key string
			_, err := policy.Do(t.Context(), briefly(policy.Keyed()), func(ctx context.Context) (int, error) {
				key = policy.KeyOf(ctx)
				status, err := r.charge(ctx)
				return status, wrap(err)
			})
			if policy.OutcomeOf(err) != policy.Unknown {
				t.Errorf("error: %v", err)
			}
			r.wantLedger(4, 1)
			r.wantOneKey(key)
		})
	}
}

func TestDoDoesNotRunAgainAfterItsWriteSucceeded(t *testing.T) {
	r := onSockets(t, once(policy.Keyed()), transporttest.Succeed, transporttest.Refuse(503))
	_, err := policy.Do(t.Context(), briefly(policy.Keyed()), func(ctx context.Context) (int, error) {
		r.post(ctx)
		return 0, exchangeWith(r.client, request(ctx, http.MethodGet, r.api.URL, "")).Err()
	})
	if err == nil || policy.OutcomeOf(err) != policy.Succeeded {
		t.Errorf("%v: %v", policy.OutcomeOf(err), err)
	}
	r.wantLedger(2, 1)
}

func TestDoRetriesAFailureBeforeTheWrite(t *testing.T) {
	r := onSockets(t, policy.Unkeyed())
	runs := 0
	status, err := policy.Do(t.Context(), briefly(policy.Unkeyed()), func(ctx context.Context) (int, error) {
		if runs++; runs == 1 {
			return 0, policy.Mark(errors.New("database is locked"), policy.Transient)
		}
		return r.charge(ctx)
	})
	if status != http.StatusCreated || err != nil {
		t.Errorf("got %d, %v", status, err)
	}
	r.wantLedger(1, 1)
}

func TestANestedWriteStopsTheOuterOperation(t *testing.T) {
	for earlierWrites := range 2 {
		r := onSockets(t, policy.Keyed())
		outer, _ := policy.Begin(t.Context(), "")
		for range earlierWrites {
			earlier, _ := policy.Begin(outer, "")
			callThrough(r.rt, request(earlier, "POST", r.api.URL, "another write"))
		}
		for range 2 {
			_, err := policy.Do(outer, briefly(policy.Keyed()), func(ctx context.Context) (int, error) {
				inner, _ := policy.Begin(ctx, "")
				r.post(inner)
				return 0, policy.Mark(errors.New("the second step was refused"), policy.Transient)
			})
			if policy.OutcomeOf(err) != policy.Unknown {
				t.Errorf("error: %v", err)
			}
		}
		r.wantLedger(earlierWrites+1, earlierWrites+1)
	}
}

func TestAGuardedWriteIsNotRepeatedByALaterDo(t *testing.T) {
	r := onSockets(t, policy.Keyed(), transporttest.ApplyThenTruncate)
	pay := func(ctx context.Context) (int, error) {
		ctx, _ = policy.Begin(ctx, "")
		got := r.post(ctx)
		return got.Status, errors.Join(got.err, got.readErr)
	}
	guard, _ := policy.Begin(t.Context(), "")
	if _, err := pay(guard); err == nil {
		t.Fatal("the answer was not cut short")
	}
	_, _ = policy.Do(guard, policy.Keyed(), pay)
	r.wantLedger(1, 1)
}

func TestANestedWriteMakesTheOuterOnesRejectionUnknown(t *testing.T) {
	r := onSockets(t, policy.Keyed(), transporttest.Succeed, transporttest.Refuse(402))
	outer, op := policy.Begin(t.Context(), "")
	inner, _ := policy.Begin(outer, "")
	r.post(inner)
	wantOutcome(t, op, r.post(outer).Err(), policy.Unknown)
}
