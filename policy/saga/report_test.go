package saga_test

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
)

func onlyPay(do func(context.Context, *order) error) config {
	return config{Name: "checkout", Steps: []saga.Step[order]{{Name: "pay", Do: do}}}
}

func TestAJSONLogHoldsNoQueryAndNoData(t *testing.T) {
	var logged strings.Builder
	logger := slog.New(slog.NewJSONHandler(&logged, nil))
	c := onlyPay(func(context.Context, *order) error {
		return &url.Error{Op: "Post", URL: "https://api.example.com/charges?token=secret", Err: io.EOF}
	})
	c.OnEvent = func(e saga.Event) { logger.Info("moved", "event", e) }
	rep, _ := define(t, c).Run(t.Context(), "order-9", order{Receipts: map[string]string{"card": "secret"}})
	logger.Info("stopped", "report", rep)
	if got := logged.String(); strings.Contains(got, "secret") || strings.Count(got, `"id":"order-9","status":"halted"`) != 2 {
		t.Errorf("logged %s", got)
	}
}

func TestATypedNilErrorHalts(t *testing.T) {
	rep := run(t, define(t, onlyPay(func(context.Context, *order) error { return (*url.Error)(nil) })))
	if rep.Halt == nil || rep.Halt.Reason != saga.ReasonPanic {
		t.Errorf("got %v", rep)
	}
}

func TestAHaltedSagaShowsThatItWasCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := define(t, newShop(t, false).checkout(approval))
		halted := run(t, s)
		rep := s.Report(stored(t, halted.State.Cancel()))
		if halted.Cancelled || !rep.Cancelled || !strings.Contains(rep.String(), "cancelled") {
			t.Errorf("got %v, and then %v", halted, rep)
		}
	})
}

func TestAReportWithNoStatusIsUnknown(t *testing.T) {
	err := report{Saga: "checkout", ID: "order-9"}.Err()
	wantError(t, err, "is not known")
	if got := policy.OutcomeOf(err); got != policy.Unknown {
		t.Errorf("got %v", got)
	}
}

func TestAMarkOutranksAFailedRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newShop(t, false, down)
		rep := run(t, define(t, onlyPay(func(ctx context.Context, _ *order) error {
			_, err := api.call(ctx, http.MethodGet, "receipt")
			return policy.Mark(err, policy.Unknown)
		})))
		api.want(t, rep, saga.Halted, "receipt?")
	})
}
