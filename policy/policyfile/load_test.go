package policyfile_test

import (
	"encoding/binary"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/policyfile"
)

// head puts the fields of a downstream named pay on line 4 and below.
const head = "version: 1\ndownstreams:\n  pay:\n"

func write(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "downstreams.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func pay(fields string) string {
	return head + "    " + strings.ReplaceAll(fields, "\n", "\n    ") + "\n"
}

func load(t *testing.T, content string) map[string]policy.Policy {
	t.Helper()
	policies, err := policyfile.Load(write(t, content))
	if err != nil {
		t.Fatal(err)
	}
	return policies
}

func sampleRoutes() []policy.Route {
	payments, search := policy.Stripe(), policy.Stripe()
	payments.Rate = policy.Rate{PerSecond: 2.5, Burst: 5}
	search.Retry.Backoff = policy.Fixed(0)
	ledger := policy.Policy{
		Keyed: true,
		Key:   policy.Key{Header: "X-Request-Key", MaxLength: 64, Quoted: true, Methods: policy.Methods("POST", "DELETE"), SuccessOnly: true},
		Answers: policy.Answers{
			Refusals: policy.Statuses(503), Throttles: policy.Statuses(403), Final: policy.Statuses(402),
			Doubtful: policy.Statuses(424), InProgress: policy.Statuses(409, 423),
			ReplayHeader: "X-Replayed", RetryHeader: "X-Should-Retry", DefaultRetryAfter: 2 * time.Second,
		},
		Retry: policy.Retries{
			MaxAttempts: 6, Backoff: policy.Exponential(50*time.Millisecond, 5*time.Second), MaxRetryAfter: 90 * time.Second,
			Budget: policy.Budget{Tokens: 50, PerSuccess: 0.1, PerSecond: 0.5},
		},
		Timeout: policy.Timeouts{Total: 20 * time.Second, Attempt: 2500 * time.Millisecond, BodyIdle: policy.Forever},
		Rate:    policy.Rate{PerSecond: 1000, Burst: 10, FollowServer: true},
		Breaker: policy.Breaker{
			Failures: 10, SlowFailures: 4, FailingFor: 3 * time.Second, OpenFor: 15 * time.Second,
			Ratio: 0.25, MinAttempts: 40, Window: time.Minute,
		},
		Bulkhead: policy.Bulkhead{MaxInFlight: 32, MaxQueue: 64},
		Hedge:    policy.Hedge{After: 150 * time.Millisecond},
	}
	return []policy.Route{
		{Name: "payments", Policy: payments, Host: "api.stripe.com"},
		{Name: "payments-search", Policy: search, Host: "api.stripe.com", Method: "GET", PathPrefix: "/v1/charges/search", LimitsOf: "payments"},
		{Name: "payments-search", Policy: search, Host: "api.stripe.com", Method: "GET", PathPrefix: "/v1/customers/search", LimitsOf: "payments"},
		{Name: "ledger", Policy: ledger, Host: "ledger.example.com:8443"},
	}
}

func TestVersion1SampleLoadsHoweverItIsSaved(t *testing.T) {
	forms := map[string]func(string) string{
		"as it is":         func(s string) string { return s },
		"CRLF":             func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"BOM":              func(s string) string { return "\uFEFF" + s },
		"comments":         func(s string) string { return strings.ReplaceAll(s, "\n", " # défaut à vérifier\n") },
		"document markers": func(s string) string { return "---\n" + s + "---\n" },
		"small letters":    func(s string) string { return strings.NewReplacer("GET", "get", "POST", "Post").Replace(s) },
		"exactly 1 MiB":    func(s string) string { return s + strings.Repeat(" ", 1<<20-len(s)) },
		"UTF-16": func(s string) string {
			data, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\uFEFF"+s)))
			return string(data)
		},
	}
	wantRoutes := sampleRoutes()
	want := map[string]policy.Policy{"reports": {}}
	for _, r := range wantRoutes {
		want[r.Name] = r.Policy
	}
	for _, sample := range []string{"v1.yaml", "v1.json"} {
		data, err := os.ReadFile(filepath.Join("testdata", sample))
		if err != nil {
			t.Fatal(err)
		}
		for name, save := range forms {
			t.Run(sample+"/"+name, func(t *testing.T) {
				path := write(t, save(string(data)))
				if got, err := policyfile.Load(path); err != nil || !maps.Equal(got, want) {
					t.Errorf("Load = %+v, %v\nwant %+v", got, err, want)
				}
				if got, err := policyfile.LoadRoutes(path); err != nil || !slices.Equal(got, wantRoutes) {
					t.Errorf("LoadRoutes = %+v, %v\nwant %+v", got, err, wantRoutes)
				}
			})
		}
	}
}

func TestFieldsOverrideThePreset(t *testing.T) {
	tests := []struct {
		fields string
		start  policy.Policy
		change func(*policy.Policy)
	}{
		{"keyed: true\nretry: {maxAttempts: 5}\ntimeout: {attempt: 2s}\nrate: {perSecond: 2.5}", policy.Keyed(), func(p *policy.Policy) {
			p.Retry.MaxAttempts, p.Timeout.Attempt, p.Rate.PerSecond = 5, 2*time.Second, 2.5
		}},
		{"keyed: false\npreset: Stripe", policy.Stripe(), func(p *policy.Policy) { p.Keyed = false }},
		{"preset: github\nrate: {followServer: no}", policy.GitHub(), func(p *policy.Policy) { p.Rate.FollowServer = false }},
		{"preset: github\nanswers: {defaultRetryAfter: 0s, throttles: []}", policy.GitHub(), func(p *policy.Policy) {
			p.Answers.DefaultRetryAfter, p.Answers.Throttles = 0, policy.StatusSet{}
		}},
		{"preset: adyen\nkey: {methods: default}\nanswers: {inProgress: default, retryHeader: ''}", policy.Adyen(), func(p *policy.Policy) {
			p.Key.Methods, p.Answers.InProgress, p.Answers.RetryHeader = policy.MethodSet{}, policy.StatusSet{}, ""
		}},
		{"preset: openai\ntimeout: {total: forever}", policy.OpenAI(), func(p *policy.Policy) { p.Timeout.Total = policy.Forever }},
		{"preset: openai\ntimeout:\n  # total: 1s", policy.OpenAI(), func(*policy.Policy) {}},
		{"retry: {backoff: {base: 1s}}", policy.Unkeyed(), func(p *policy.Policy) {
			p.Retry.Backoff = policy.Exponential(time.Second, 10*time.Second)
		}},
		{"rate: {perSecond: 2,burst: 5}", policy.Unkeyed(), func(p *policy.Policy) { p.Rate = policy.Rate{PerSecond: 2, Burst: 5} }},
	}
	for _, test := range tests {
		want := test.start
		test.change(&want)
		if got := load(t, pay(test.fields))["pay"]; got != want {
			t.Errorf("%s\ngot  %+v\nwant %+v", test.fields, got, want)
		}
	}
}

func TestAnchorsShareSettings(t *testing.T) {
	got := load(t, `
version: 1
downstreams:
  société: &keyed
    keyed: true
    timeout: &quick {attempt: 1s}
  slow: &slow
    timeout: {total: 1m}
    hedge: {after: 1s}
  same: *keyed
  own:
    keyed: false
    <<: *keyed
  both:
    <<: [*keyed, *slow]
  part:
    timeout: {<<: *quick, total: 5s}
`)
	quick := policy.Timeouts{Attempt: time.Second}
	want := map[string]policy.Policy{
		"société": {Keyed: true, Timeout: quick},
		"slow":    {Timeout: policy.Timeouts{Total: time.Minute}, Hedge: policy.Hedge{After: time.Second}},
		"same":    {Keyed: true, Timeout: quick},
		"own":     {Timeout: quick},
		"both":    {Keyed: true, Timeout: quick, Hedge: policy.Hedge{After: time.Second}},
		"part":    {Timeout: policy.Timeouts{Attempt: time.Second, Total: 5 * time.Second}},
	}
	if !maps.Equal(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestLoadRoutesRefusesAForgottenRoute(t *testing.T) {
	path := write(t, pay("routes: [{host: a.example.com}]")+"  mail:\n    keyed: false\n")
	routes, err := policyfile.LoadRoutes(path)
	if want := path + `:5: policy "mail": routes is missing`; routes != nil || err == nil || !strings.HasPrefix(err.Error(), want) {
		t.Errorf("got %v, %v; want %s", routes, err, want)
	}
}

func TestWhatATemplateLeavesReadsAsACleanFile(t *testing.T) {
	routesOf := func(content string) []policy.Route {
		routes, err := policyfile.LoadRoutes(write(t, content))
		if err != nil {
			t.Fatal(err)
		}
		return routes
	}
	clean := routesOf(pay(`preset: stripe
keyed: false
routes: [{host: a.test, method: GET, pathPrefix: /v1/a}]
retry: {maxAttempts: 5}
answers: {final: [402]}
rate: {perSecond: 2.5, burst: 1000000}
timeout: {total: forever, attempt: 2s}`))
	templated := routesOf(`{"version": "1", "downstreams": {"pay": {
		"preset": "Stripe ", "keyed": "False",
		"routes": [{"host": "a.test\u00a0", "method": " GET ", "pathPrefix": "\/v1\/a\n"}],
		"retry": {"maxAttempts": 5.0}, "answers": {"final": [" 402"]},
		"rate": {"perSecond": "2.5", "burst": 1e+06}, "timeout": {"total": "Forever", "attempt": " 2s"}}}}`)
	if !slices.Equal(clean, templated) {
		t.Errorf("got  %+v\nwant %+v", templated, clean)
	}
}
