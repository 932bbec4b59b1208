package saga_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestAnInquiryCannotWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := transporttest.Config{InMemory: true, IgnoreKeys: true, Plan: transporttest.Plan{Script: []fault{lost}}}.NewServer(t)
		rt := transport.MustNew(policy.Unkeyed(), transport.WithBase(api.Base()))
		charge := func(ctx context.Context, _ *order) error {
			req, _ := http.NewRequestWithContext(ctx, http.MethodPost, api.URL, nil)
			resp, err := rt.RoundTrip(req)
			if err == nil {
				defer resp.Body.Close()
			}
			return transport.ReportOf(resp, err).Err()
		}
		chargeAgain := func(ctx context.Context, o *order) (saga.Finding, error) { return saga.Applied, charge(ctx, o) }

		checkout, err := saga.New(config{Name: "checkout", Steps: []saga.Step[order]{{Name: "pay", Do: charge, Inquire: chargeAgain}}})
		if err != nil {
			t.Fatal(err)
		}
		rep, err := checkout.Run(t.Context(), "order-9", order{})
		if api.Applied() != 1 || rep.Status != saga.Halted || !strings.Contains(err.Error(), "transport.AsRead") {
			t.Errorf("%d charges, %v: %v", api.Applied(), rep.Status, err)
		}
	})
}
