package prometheus_test

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/saferetry/saferetry/internal/testenv"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/oteltransport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func exported(mux *http.ServeMux, p policy.Policy, options ...transport.Option) (*transport.Transport, error) {
	registry := prometheus.NewRegistry()
	exporter, err := otelprom.New(otelprom.WithRegisterer(registry))
	if err != nil {
		return nil, err
	}
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))
	return oteltransport.New(p, oteltransport.Config{MeterProvider: meters}, options...)
}

func scrape(t *testing.T, mux *http.ServeMux) map[string]float64 {
	page := httptest.NewRecorder()
	mux.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	samples := map[string]float64{}
	for line := range strings.Lines(page.Body.String()) {
		if space := strings.LastIndexByte(line, ' '); strings.HasPrefix(line, "saferetry") {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[space:]), 64)
			if err != nil {
				t.Fatal(err)
			}
			samples[line[:space]] = value
		}
	}
	return samples
}

// The real exporter is scraped in calm and in trouble. Prometheus's own tool then
// plays each scrape for twenty minutes, and evaluates the rules.
func TestEachAlertFiresForItsTroubleAndForNoOther(t *testing.T) {
	promtool := testenv.Program(t, "promtool")
	servers, routes := map[string]*transporttest.Server{}, []policy.Route{}
	address := func(name string) string { return strings.TrimPrefix(servers[name].URL, "http://") }
	p := policy.Unkeyed()
	p.Retry.Backoff, p.Retry.Budget.Tokens, p.Breaker.Failures, p.Breaker.FailingFor = policy.Fixed(0), 3, 10, 1
	for _, name := range []string{"healthy", "mail", "rates", "payments", "standby"} {
		servers[name] = transporttest.NewServer(t)
		routes = append(routes, policy.Route{Name: name, Host: address(name), Policy: p})
	}
	mux := http.NewServeMux()
	rt, err := exported(mux, p, transport.WithRoutes(routes...), transport.WithBase(servers["healthy"].Base()),
		transport.WithEndpoints(address("payments"), policy.Endpoint{Host: address("payments")}, policy.Endpoint{Host: address("standby"), Standby: true}))
	if err != nil {
		t.Fatal(err)
	}
	defer rt.CloseIdleConnections()

	aMinutesCalls := func() map[string]float64 {
		for _, target := range [][2]string{{"GET", "healthy"}, {"POST", "mail"}, {"GET", "rates"}, {"GET", "payments"}} {
			for range 30 {
				req, _ := http.NewRequestWithContext(t.Context(), target[0], servers[target[1]].URL, nil)
				if resp, err := rt.RoundTrip(req); err == nil {
					resp.Body.Close()
				}
			}
		}
		return scrape(t, mux)
	}
	calm := aMinutesCalls()
	down := transporttest.Plan{Mix: map[transporttest.Fault]float64{transporttest.Refuse(503): 1}}
	oneLostAnswer := transporttest.Plan{Script: []transporttest.Fault{transporttest.ApplyThenDrop}}
	if err := cmp.Or(servers["rates"].SetPlan(down), servers["payments"].SetPlan(down), servers["mail"].SetPlan(oneLostAnswer)); err != nil {
		t.Fatal(err)
	}
	onset, trouble := aMinutesCalls(), aMinutesCalls()

	var series strings.Builder
	for name, last := range trouble {
		before, after := "_x20", fmt.Sprintf("%vx20", last)
		value, existed := calm[name]
		if existed {
			before = fmt.Sprintf("%vx19", value)
		}
		if strings.Contains(name, "_total{") {
			if after = fmt.Sprintf("%v+%vx20", 19*value+onset[name], last-onset[name]); existed {
				before = fmt.Sprintf("%v+%[1]vx19", value)
			}
		}
		fmt.Fprintf(&series, "      - {series: '%s', values: '%s %s'}\n", name, before, after)
	}
	rules, err := filepath.Abs("../../docs/alerts.yml")
	if err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(t.TempDir(), "alerts_test.yml")
	if err := os.WriteFile(file, fmt.Appendf(nil, expectations, rules, &series), 0o600); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.CommandContext(t.Context(), promtool, "test", "rules", file).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s\nwith the series\n%s", err, out, &series)
	}
}

const expectations = `
rule_files: [%q]
tests:
  - interval: 1m
    input_series:
%s
    promql_expr_test:
      - {expr: ALERTS, eval_time: 19m, exp_samples: []}
      - expr: count by (alertname, saferetry_downstream) (ALERTS{alertstate="firing"})
        eval_time: 32m
        exp_samples:
          - {value: 1, labels: '{alertname="SaferetryWriteInDoubt", saferetry_downstream="mail"}'}
          - {value: 1, labels: '{alertname="SaferetryCallsFailing", saferetry_downstream="rates"}'}
          - {value: 1, labels: '{alertname="SaferetryBreakerOpen", saferetry_downstream="rates"}'}
          - {value: 1, labels: '{alertname="SaferetryRetryBudgetSpent", saferetry_downstream="rates"}'}
          - {value: 1, labels: '{alertname="SaferetryEndpointDown", saferetry_downstream="payments"}'}
      - {expr: 'ALERTS{alertname="SaferetryWriteInDoubt"}', eval_time: 39m, exp_samples: []}
`
