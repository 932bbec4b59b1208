package transport_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// manualServer answers for every host, over pipes.
func manualServer(t *testing.T, script ...transporttest.Fault) (*transporttest.Server, transport.Option) {
	api := transporttest.Config{InMemory: true, Plan: transporttest.Plan{Script: script}}.NewServer(t)
	return api, transport.WithBase(api.Base())
}

func manualCall(ctx context.Context, rt http.RoundTripper, method, url string) policy.Report {
	req, _ := http.NewRequestWithContext(ctx, method, url, nil)
	resp, err := rt.RoundTrip(req)
	if err == nil {
		resp.Body.Close()
	}
	return transport.ReportOf(resp, err)
}

func TestManualRoutesShareALimitAndKeepTheirTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		payments := policy.Keyed()
		payments.Rate.PerSecond = 25
		reports := policy.Unkeyed()
		reports.Timeout = policy.Timeouts{Total: 2 * time.Minute, Attempt: time.Minute}

		routes := transport.WithRoutes(
			policy.Route{Name: "payments", Host: "pay.example.com", Policy: payments},
			policy.Route{Name: "reports", Host: "pay.example.com", PathPrefix: "/reports",
				Policy: reports, LimitsOf: "payments"},
		)

		api, base := manualServer(t, transporttest.Succeed, transporttest.Slow(45*time.Second))
		rt := transport.MustNew(policy.Unkeyed(), routes, base)
		began := time.Now()
		manualCall(t.Context(), rt, http.MethodPost, "http://pay.example.com/charges")
		rep := manualCall(t.Context(), rt, http.MethodPost, "http://pay.example.com/reports")
		if took := time.Since(began); rep.Outcome != policy.Succeeded || api.Applied() != 2 || took != 45*time.Second+time.Second/25 {
			t.Errorf("applied %d in %v: %v", api.Applied(), took, rep.Err())
		}
	})
}

func TestManualOneCallDeclaresItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		query := transport.AsRead(ctx)
		capture := transport.AsKeyed(ctx, true)
		export := transport.Within(ctx, policy.Timeouts{Total: 5 * time.Minute, Attempt: 5 * time.Minute})

		for declared, fault := range map[context.Context]transporttest.Fault{
			query: transporttest.Refuse(502), capture: transporttest.ApplyThenDrop, export: transporttest.Slow(4 * time.Minute),
		} {
			for ctx, want := range map[context.Context]policy.Outcome{ctx: policy.Unknown, declared: policy.Succeeded} {
				api, base := manualServer(t, fault)
				if rep := manualCall(ctx, transport.MustNew(policy.Unkeyed(), base), http.MethodPost, api.URL); rep.Outcome != want || api.Applied() > 1 {
					t.Errorf("%v: %v with %d applied, want %v", fault, rep.Outcome, api.Applied(), want)
				}
			}
		}
	})
}

func TestManualLogsOnlyWhatNeedsAttention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		logger := slog.New(slog.NewTextHandler(&out, nil))
		logging := transport.WithObserver(transport.LogTo(logger))

		_, base := manualServer(t, transporttest.ApplyThenStatus(502))
		rt := transport.MustNew(policy.Unkeyed(), logging, base)
		ctx, _ := policy.Begin(t.Context(), "order-9")
		manualCall(ctx, rt, http.MethodPost, "http://mail.example.com/send?token=secret")
		manualCall(t.Context(), rt, http.MethodPost, "http://mail.example.com/send")

		const want = `level=ERROR msg="saferetry call" host=mail.example.com method=POST key=order-9 attempt=1 outcome=unknown status=502 reason="a repeat could apply it twice"` + "\n"
		if _, got, _ := strings.Cut(out.String(), " "); got != want {
			t.Errorf("got  %swant %s", got, want)
		}
	})
}

func TestManualObserverHearsOfAnUnknownOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var queued []string
		reconcileLater := func(_ context.Context, key string) { queued = append(queued, key) }
		watching := transport.WithObserver(func(ctx context.Context, e transport.Event) {
			if e.Kind == transport.EventCall && e.Outcome == policy.Unknown {
				reconcileLater(ctx, e.Key)
			}
		})

		api, base := manualServer(t, transporttest.ApplyThenDrop)
		rt := transport.MustNew(policy.Unkeyed(), watching, base)
		manualCall(t.Context(), rt, http.MethodPost, api.URL)
		manualCall(t.Context(), rt, http.MethodPost, api.URL)
		if len(queued) != 1 || queued[0] != api.Arrivals()[0].Key {
			t.Errorf("queued %q after %v", queued, api.Arrivals())
		}
	})
}

func TestManualForcesABreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, base := manualServer(t)
		rt := transport.MustNew(policy.Unkeyed(), base, transport.WithRoutes(policy.Route{Name: "payments", Host: "pay.example.com"}))
		pay := func() policy.Report { return manualCall(t.Context(), rt, http.MethodPost, "http://pay.example.com") }

		err := rt.ForceBreaker("payments", "pay.example.com", true)
		if rep := pay(); err != nil || !errors.Is(rep.Cause, circuit.ErrOpen) || rep.Outcome != policy.Transient {
			t.Errorf("%v, then %v", err, rep.Err())
		}

		var out strings.Builder
		logger := slog.New(slog.NewTextHandler(&out, nil))
		for _, s := range rt.Snapshot() {
			logger.Info("downstream", "name", s.Downstream, "host", s.Host, "breaker", s.Breaker, "budget", s.Budget)
		}
		if !strings.HasSuffix(out.String(), "name=payments host=pay.example.com breaker=forced-open budget=100\n") {
			t.Errorf("got %s", &out)
		}

		err = rt.ReleaseBreaker("payments", "pay.example.com")
		if rep := pay(); err != nil || rep.Outcome != policy.Succeeded || api.Applied() != 1 {
			t.Errorf("%v, then %v", err, rep.Err())
		}
	})
}
