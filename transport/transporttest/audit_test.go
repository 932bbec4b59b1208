package transporttest_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func charges(url string) func(int) (*http.Request, error) {
	return func(n int) (*http.Request, error) {
		return http.NewRequest(http.MethodPost, url+"/charges?token=secret", strings.NewReader(fmt.Sprint("secret order ", n)))
	}
}

func auditOf(api *transporttest.Server) transporttest.Audit {
	return transporttest.Audit{
		Request: charges(api.URL),
		Effects: func(context.Context) (int, error) { return api.Applied(), nil },
		Base:    api.Base(),
	}
}

// grades returns the checks' grades in a line.
func grades(f transporttest.Findings) string {
	var all []string
	for _, c := range f.Checks {
		all = append(all, string(c.Grade))
	}
	return strings.Join(all, " ")
}

func TestAuditPassesAServerThatHonoursKeys(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		api := transporttest.Config{HTTP2: http2, KeyHeader: "Request-Id"}.NewServer(t)
		audit := auditOf(api)
		audit.Key = policy.Key{Header: "Request-Id", Quoted: true}
		found, err := audit.Run(t.Context())
		if err != nil || found.Err() != nil || found.Policy != (policy.Policy{Keyed: true, Key: audit.Key}) || grades(found) != "pass pass pass pass pass" {
			t.Errorf("err %v, findings:\n%v", err, found)
		}
		if got := api.Arrivals()[0].Header.Get("Request-Id"); !strings.HasPrefix(got, `"`) {
			t.Errorf("the key arrived as %s, want it quoted", got)
		}
	}
}

// auditRace audits a server that leaves window between checking a key and saving it.
func auditRace(ctx context.Context, window time.Duration, body string) (transporttest.Findings, error) {
	var seen sync.Map
	var applied atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if _, ok := seen.Load(r.Header.Get("Idempotency-Key")); ok {
			return
		}
		time.Sleep(window)
		applied.Add(1)
		seen.Store(r.Header.Get("Idempotency-Key"), true)
	}))
	defer server.Close()
	return transporttest.Audit{
		Request: func(n int) (*http.Request, error) {
			return http.NewRequest(http.MethodPost, fmt.Sprint(server.URL, "/orders/", n), strings.NewReader(body))
		},
		Effects: func(context.Context) (int, error) { return int(applied.Load()), nil },
	}.Run(ctx)
}

func TestAuditCatchesCheckThenActOverSockets(t *testing.T) {
	for _, body := range []string{"with a body", ""} {
		found, err := auditRace(t.Context(), 5*time.Millisecond, body)
		if err != nil || found.Policy.Keyed || !strings.Contains(fmt.Sprint(found.Err()), "without a lock") {
			t.Errorf("%q: err %v, findings:\n%v", body, err, found)
		}
	}
}

// BenchmarkAuditRace measures how narrow a race the default audit still catches.
func BenchmarkAuditRace(b *testing.B) {
	for _, window := range []time.Duration{0, 10 * time.Microsecond, time.Millisecond} {
		b.Run(window.String(), func(b *testing.B) {
			caught := 0.0
			for b.Loop() {
				found, err := auditRace(b.Context(), window, "ten")
				if err != nil {
					b.Fatal(err)
				}
				if !found.Policy.Keyed {
					caught++
				}
			}
			b.ReportMetric(100*caught/float64(b.N), "%caught")
		})
	}
}

// net/http would resend the dropped repeat, and the audit would judge the wrong answer.
func TestAuditIsNotResentByNetHTTP(t *testing.T) {
	for _, body := range []string{"ten", ""} {
		api := transporttest.NewServer(t, transporttest.Succeed, transporttest.Drop)
		audit := auditOf(api)
		audit.Request = func(n int) (*http.Request, error) {
			return http.NewRequest(http.MethodPost, fmt.Sprint(api.URL, "/", n), strings.NewReader(body))
		}
		found, err := audit.Run(t.Context())
		if err == nil || found.Policy.Keyed || len(api.Arrivals()) != 2 {
			t.Errorf("body %q: err %v, ledger %v", body, err, api.Arrivals())
		}
	}
}

// A shop is a downstream whose handling of keys has the flaws that its fields name.
// It is its own RoundTripper, so that it runs on a bubble's clock.
type shop struct {
	ignoresKeys, noLock          bool
	forgetsOnHangUp              bool
	rollsBackOnHangUp            bool
	sticksOnHangUp               bool
	uniqueOrders, countsDistinct bool
	busy, repeat                 int    // statuses; 0 means 409 and 201
	onChange                     string // "apply" or "replay"; "" rejects
	marker                       string
	marksEverything              bool

	mu      sync.Mutex
	keys    map[string]*purchase
	orders  map[string]bool
	applied int
}

type purchase struct {
	body string
	done bool
}

func (s *shop) effects(context.Context) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.countsDistinct {
		return len(s.orders), nil
	}
	return s.applied, nil
}

func (s *shop) RoundTrip(req *http.Request) (*http.Response, error) {
	defer req.Body.Close()
	body, _ := io.ReadAll(req.Body)
	status, replayed := s.buy(req.Context(), req.Header.Get("Idempotency-Key"), string(body))
	resp := &http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody}
	if s.marker != "" && (replayed || s.marksEverything) {
		resp.Header.Set(s.marker, "true")
	}
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	return resp, nil
}

func (s *shop) buy(ctx context.Context, key, body string) (status int, replayed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.onChange == "apply" {
		key += body
	}
	switch known := s.keys[key]; {
	case known == nil || s.ignoresKeys || (s.noLock && !known.done):
	case known.body != body && s.onChange == "":
		return 422, false
	case !known.done:
		return cmp.Or(s.busy, 409), false
	default:
		return cmp.Or(s.repeat, 201), true
	}
	if s.uniqueOrders && s.orders[body] {
		return 400, false
	}
	s.keys[key] = &purchase{body: body}

	s.mu.Unlock()
	time.Sleep(100 * time.Millisecond)
	s.mu.Lock()

	hungUp := ctx.Err() != nil
	if !hungUp || !s.rollsBackOnHangUp {
		s.applied++
		s.orders[body] = true
	}
	s.keys[key].done = !hungUp || !s.sticksOnHangUp
	if hungUp && s.forgetsOnHangUp {
		delete(s.keys, key)
	}
	return 201, false
}

func TestAuditJudgesEachKindOfServer(t *testing.T) {
	const replayed, keyed, unkeyed = "Idempotent-Replayed", "p := policy.Keyed()", "p := policy.Unkeyed()"
	cases := []struct {
		name   string
		shop   *shop
		method string
		grades string
		says   string // in the findings, or in the error
		policy string
	}{
		{"correct", &shop{marker: replayed}, "", "pass pass pass pass pass", "duplicates met 409", keyed},
		{"no marker", &shop{}, "", "pass pass pass pass pass", "no replay marker", keyed},
		{"PUT", &shop{}, "PUT", "pass pass pass pass pass", "", keyed + "\np.Key.Methods = policy.Methods(\"PATCH\", \"POST\", \"PUT\")"},
		{"own marker", &shop{marker: "X-Replay"}, "", "pass pass pass pass pass", "with X-Replay", keyed + "\np.Answers.ReplayHeader = \"X-Replay\""},
		{"unrelated header", &shop{marker: "X-Cached"}, "", "pass pass pass pass pass", "no replay marker", keyed},
		{"marker on everything", &shop{marker: replayed, marksEverything: true}, "", "pass pass pass pass pass", "", keyed + "\np.Answers.IgnoreReplays = true"},
		{"422 in progress", &shop{busy: 422}, "", "pass pass pass pass pass", "met 422", keyed + "\np.Answers.InProgress = policy.Statuses(409, 422)"},
		{"unique orders", &shop{uniqueOrders: true}, "", "pass pass pass pass pass", "rejected with 400", keyed},
		{"repeat gets 409", &shop{repeat: 409}, "", "warn pass pass pass pass", "answered 409", keyed},
		{"repeat gets a marked 409", &shop{repeat: 409, marker: replayed}, "", "warn pass pass pass pass", "", keyed + "\np.Answers.IgnoreReplays = true"},
		{"changed payload applied", &shop{onChange: "apply"}, "", "pass pass pass warn pass", "applied under a used key", keyed},
		{"changed payload replayed", &shop{onChange: "replay"}, "", "pass pass pass warn pass", "loses a write", keyed},
		{"key stuck after a hang-up", &shop{sticksOnHangUp: true}, "", "pass pass pass pass warn", "kept getting 409", keyed},

		{"ignores keys", &shop{ignoresKeys: true}, "", "fail", "ignores keys", unkeyed},
		{"no lock", &shop{noLock: true}, "", "pass pass fail", "without a lock", unkeyed},
		{"key lost on a hang-up", &shop{forgetsOnHangUp: true}, "", "pass pass pass pass fail", "not saved with the effect", unkeyed},
		{"effect lost on a hang-up", &shop{rollsBackOnHangUp: true}, "", "pass pass pass pass fail", "saved without the effect", unkeyed},

		{"count hides duplicates", &shop{ignoresKeys: true, countsDistinct: true}, "", "pass", "make Effects count duplicates", unkeyed},
		{"unique orders without keys", &shop{ignoresKeys: true, uniqueOrders: true}, "", "warn", "not shown to matter", unkeyed},
		{"repeat throttled", &shop{repeat: 429}, "", "", "turned away with 429", unkeyed},
		{"duplicates throttled", &shop{busy: 503}, "", "pass pass", "turned away with 503", unkeyed},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c.shop.keys, c.shop.orders = map[string]*purchase{}, map[string]bool{}
				request := func(n int) (*http.Request, error) {
					req, err := charges("http://shop.invalid")(n)
					req.Method = cmp.Or(c.method, req.Method)
					return req, err
				}
				found, err := transporttest.Audit{Request: request, Effects: c.shop.effects, Base: c.shop}.Run(t.Context())
				text := fmt.Sprint(err, "\n", found)
				if grades(found) != c.grades || !strings.Contains(text, c.says) || !strings.HasSuffix(text, "\n"+c.policy) || strings.Contains(text, "secret") {
					t.Errorf("got %s\nwant %s, %q and %s", text, c.grades, c.says, c.policy)
				}
				inconclusive := !found.Policy.Keyed && !strings.HasSuffix(c.grades, "fail")
				if (found.Err() == nil) != found.Policy.Keyed || (err != nil) != inconclusive || found.Policy.Validate() != nil {
					t.Errorf("Run's error %v, Err %v, policy %+v", err, found.Err(), found.Policy)
				}
			})
		})
	}
}

func TestAuditWithoutEvidenceNeverSaysKeyed(t *testing.T) {
	effects := func(count func() int) func(context.Context) (int, error) {
		return func(context.Context) (int, error) { return count(), nil }
	}
	type audit = transporttest.Audit
	type server = transporttest.Server
	for want, spoil := range map[string]func(*audit, *server){
		"Request function is nil": func(a *audit, _ *server) { a.Request = nil },
		"Effects function is nil": func(a *audit, _ *server) { a.Effects = nil },
		"Rounds is -1":            func(a *audit, _ *server) { a.Rounds = -1 },
		"Key is Disabled":         func(a *audit, _ *server) { a.Key.Disabled = true },
		"no spaces":               func(a *audit, _ *server) { a.Key.Header = "no spaces" },
		"returned no request": func(a *audit, _ *server) {
			a.Request = func(int) (*http.Request, error) { return nil, nil }
		},
		"writes 1 and 2 are the same": func(a *audit, api *server) {
			a.Request = func(int) (*http.Request, error) { return charges(api.URL)(0) }
		},
		"calling Effects: no database": func(a *audit, _ *server) {
			a.Effects = func(context.Context) (int, error) { return 0, errors.New("no database") }
		},
		"raised Effects by 0": func(a *audit, _ *server) { a.Effects = effects(func() int { return 5 }) },
		"raised Effects by 2": func(a *audit, api *server) { a.Effects = effects(func() int { return 2 * api.Applied() }) },
		"Effects fell":        func(a *audit, api *server) { a.Effects = effects(func() int { return 9 - api.Applied() }) },
		"was answered 401":    func(_ *audit, api *server) { _ = api.SetPlan(script(transporttest.Refuse(401))) },
		"deadline exceeded":   func(_ *audit, api *server) { _ = api.SetPlan(script(transporttest.Hang)) },
		"connection refused":  func(_ *audit, api *server) { api.Close() },
		"one at a time":       func(a *audit, _ *server) { a.Base.(*http.Transport).MaxConnsPerHost = 1 },
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := transporttest.Config{InMemory: true}.NewServer(t)
				a := auditOf(api)
				spoil(&a, api)
				found, err := a.Run(t.Context())
				if !strings.Contains(fmt.Sprint(err), want) || found.Policy.Keyed || found.Err() == nil {
					t.Errorf("err %v, findings:\n%v", err, found)
				}
			})
		})
	}
}
