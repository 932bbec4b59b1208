package transporttest_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// result is what a client saw of one request.
type result struct {
	status int
	header http.Header
	body   string
	err    error
}

// send makes one request that net/http cannot resend, and gives it a minute.
func send(rt http.RoundTripper, method, url, key, body string) result {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return result{err: err}
	}
	req.GetBody = nil
	if key != "" {
		req.Header.Set("Idempotency-Key", key)
	}
	resp, err := rt.RoundTrip(req)
	if err != nil {
		return result{err: err}
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return result{resp.StatusCode, resp.Header, string(text), err}
}

func post(api *transporttest.Server, key, body string) result {
	return send(api.Base(), http.MethodPost, api.URL+"/charges", key, body)
}

func script(faults ...transporttest.Fault) transporttest.Plan {
	return transporttest.Plan{Script: faults}
}

// faultCases says what each fault does, whoever plays it.
var faultCases = []struct {
	name       string
	fault      transporttest.Fault
	applied    int
	status     int
	fails      bool
	takes      time.Duration
	retryAfter string
}{
	{name: "succeed", fault: transporttest.Succeed, applied: 1, status: 201},
	{name: "apply then drop", fault: transporttest.ApplyThenDrop, applied: 1, fails: true},
	{name: "apply then hang", fault: transporttest.ApplyThenHang, applied: 1, fails: true, takes: time.Minute},
	{name: "apply then truncate", fault: transporttest.ApplyThenTruncate, applied: 1, status: 201, fails: true},
	{name: "apply then 502", fault: transporttest.ApplyThenStatus(502), applied: 1, status: 502},
	{name: "drop", fault: transporttest.Drop, fails: true},
	{name: "hang", fault: transporttest.Hang, fails: true, takes: time.Minute},
	{name: "refuse with 503", fault: transporttest.Refuse(503), status: 503},
	{name: "refuse with 304", fault: transporttest.Refuse(304), status: 304},
	{name: "refuse with 429, retry after 2s", fault: transporttest.Refuse(429).WithRetryAfter(1100 * time.Millisecond), status: 429, retryAfter: "2"},
	{name: "slow by 3s", fault: transporttest.Slow(3 * time.Second), applied: 1, status: 201, takes: 3 * time.Second},
}

func TestServerPlaysEachFault(t *testing.T) {
	for _, proto := range []string{"HTTP/1.1", "HTTP/2.0"} {
		for _, c := range faultCases {
			play := func(t *testing.T, inMemory bool) {
				api := transporttest.Config{Plan: script(c.fault), HTTP2: proto == "HTTP/2.0", InMemory: inMemory}.NewServer(t)
				start := time.Now()
				got := post(api, `"k"`, "ten")
				if got.status != c.status || (got.err != nil) != c.fails || got.header.Get("Retry-After") != c.retryAfter {
					t.Errorf("client saw %+v", got)
				}
				if took := time.Since(start); inMemory && took != c.takes {
					t.Errorf("took %v, want %v", took, c.takes)
				}
				a := api.Arrivals()[0]
				if a.Proto != proto || a.Key != "k" || a.Body != "ten" || a.Path != "/charges" || a.Fault.String() != c.name ||
					a.Status != c.status || a.Applied != (c.applied == 1) || api.Applied() != c.applied {
					t.Errorf("ledger has %#v, applied %d", a, api.Applied())
				}

				again := post(api, "k", "ten")
				replayed := again.header.Get("Idempotent-Replayed") == "true"
				if again.status != 201 || again.body != `{"id":1}` || replayed != (c.applied == 1) || api.Applied() != 1 {
					t.Errorf("the repeat saw %+v, applied %d", again, api.Applied())
				}
			}
			t.Run(proto+"/pipes/"+c.name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { play(t, true) })
			})
			if c.takes == 0 {
				t.Run(proto+"/sockets/"+c.name, func(t *testing.T) { play(t, false) })
			}
		}
	}
}

func TestServerKeyRules(t *testing.T) {
	cases := []struct {
		name                    string
		config                  transporttest.Config
		method, path, key, body string
		status, applied         int
	}{
		{"same request", transporttest.Config{}, "POST", "/charges", "k", "ten", 201, 1},
		{"other key", transporttest.Config{}, "POST", "/charges", "j", "ten", 201, 2},
		{"no key", transporttest.Config{}, "POST", "/charges", "", "ten", 201, 2},
		{"other body", transporttest.Config{}, "POST", "/charges", "k", "six", 422, 1},
		{"other query", transporttest.Config{}, "POST", "/charges?a", "k", "ten", 422, 1},
		{"other method", transporttest.Config{}, "PUT", "/charges", "k", "ten", 422, 1},
		{"malformed key", transporttest.Config{}, "POST", "/charges", `"k`, "ten", 400, 1},
		{"read", transporttest.Config{}, "GET", "/charges", "k", "", 200, 1},
		{"keys ignored", transporttest.Config{IgnoreKeys: true}, "POST", "/charges", "k", "ten", 201, 2},
		{"key expected elsewhere", transporttest.Config{KeyHeader: "Request-Id"}, "POST", "/charges", "k", "ten", 201, 2},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			api := c.config.NewServer(t)
			post(api, "k", "ten")
			got := send(api.Base(), c.method, api.URL+c.path, c.key, c.body)
			if got.status != c.status || api.Applied() != c.applied {
				t.Errorf("got %+v, applied %d; want %d, applied %d", got, api.Applied(), c.status, c.applied)
			}
		})
	}
}

func TestSlowWriteHoldsItsKeyAndOutlivesItsClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := transporttest.Config{Plan: script(transporttest.Slow(time.Hour)), InMemory: true}.NewServer(t)
		if got := post(api, "k", "ten"); !errors.Is(got.err, context.DeadlineExceeded) {
			t.Fatalf("first request: %+v, want a timeout", got)
		}
		if got := post(api, "k", "ten"); got.status != 409 || api.Applied() != 0 {
			t.Errorf("duplicate: %+v, applied %d; want 409 and nothing yet", got, api.Applied())
		}
		time.Sleep(time.Hour)
		if got := post(api, "k", "ten"); got.status != 201 || !api.Arrivals()[2].Replayed || api.Applied() != 1 {
			t.Errorf("later: %+v, ledger %v; want a replay", got, api.Arrivals())
		}
	})
}

func TestCloseEndsWaitingRequestsAndRefusesLaterOnes(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			plan := script(transporttest.Hang, transporttest.Slow(time.Hour))
			api := transporttest.Config{Plan: plan, HTTP2: http2, InMemory: true}.NewServer(t)
			go post(api, "a", "ten")
			go post(api, "b", "ten")
			synctest.Wait()
			start := time.Now()
			api.Close()
			if took := time.Since(start); took > 10*time.Second || api.Applied() != 1 {
				t.Errorf("Close took %v, ledger %v", took, api.Arrivals())
			}
			if got := post(api, "c", "ten"); !errors.Is(got.err, syscall.ECONNREFUSED) {
				t.Errorf("after Close: %+v", got)
			}
		})
	}
}
