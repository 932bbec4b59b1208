package temporalsaga_test

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport"
)

func TestWorkThatRanASagaHasWritten(t *testing.T) {
	together(t, map[string]func(*testing.T){
		"Do does not run it again":         doDoesNotRunASagaAgain,
		"a step is not compensated for it": aStepThatRanASagaIsNotCompensated,
	})
}

func doDoesNotRunASagaAgain(t *testing.T) {
	s, p := openShop(t), policy.Unkeyed()
	p.Retry.Backoff = policy.Fixed(time.Millisecond)
	_, err := policy.Do(t.Context(), p, func(ctx context.Context) (int, error) {
		if _, err := s.Run(ctx, rand.Text(), Order{}); err != nil {
			return 0, err
		}
		return 0, policy.Mark(errors.New("the database is busy"), policy.Transient)
	})
	if n, outcome := s.api.Applied(), policy.OutcomeOf(err); n != 2 || outcome != policy.Unknown {
		t.Errorf("%d writes, and the outcome is %v; want the saga's 2, and unknown", n, outcome)
	}
}

func aStepThatRanASagaIsNotCompensated(t *testing.T) {
	s, receipts := openShop(t), httptest.NewServer(http.NotFoundHandler())
	defer receipts.Close()
	client := &http.Client{Transport: transport.MustNew(policy.Unkeyed())}
	defer client.CloseIdleConnections()
	parent := define(t, saga.Config[Order]{Name: "order", Steps: []saga.Step[Order]{{Name: "checkout", Do: func(ctx context.Context, o *Order) error {
		if _, err := s.Run(ctx, "order-9", *o); err != nil {
			return err
		}
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, receipts.URL, nil)
		resp, err := client.Do(req)
		if err == nil {
			_ = resp.Body.Close()
		}
		return transport.ReportOf(resp, err).Err()
	}}}})
	rep, _ := parent.Run(t.Context(), "order-9", Order{})
	s.want(t, rep, saga.Halted, "pay ship")
}
