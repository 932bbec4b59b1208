package statuspage_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/statuspage"
)

// obliging answers with the status in the request's X-Status header, or 200.
type obliging struct{}

func (obliging) RoundTrip(req *http.Request) (*http.Response, error) {
	status, err := strconv.Atoi(cmp.Or(req.Header.Get("X-Status"), "200"))
	if strings.HasPrefix(req.URL.Host, "down") {
		status = http.StatusServiceUnavailable
	}
	return &http.Response{StatusCode: status, Header: http.Header{"Set-Cookie": {"hunter2"}}, Body: http.NoBody}, err
}

type site struct {
	testing.TB
	rt  *transport.Transport
	mux *http.ServeMux
}

func newSite(tb testing.TB, p policy.Policy, options ...transport.Option) site {
	rt := transport.MustNew(p, append(options, transport.WithBase(obliging{}))...)
	mux := http.NewServeMux()
	mux.Handle("/debug/saferetry/", statuspage.Handler(rt))
	return site{tb, rt, mux}
}

func once(p policy.Policy) policy.Policy {
	p.Retry.MaxAttempts = 1
	return p
}

func (s site) call(ctx context.Context, method, host string, status int) {
	req, err := http.NewRequestWithContext(ctx, method, "http://me:hunter2@"+host+"/hunter2?token=hunter2", strings.NewReader("hunter2"))
	if err != nil {
		s.Fatal(err)
	}
	req.Header = http.Header{"X-Status": {strconv.Itoa(status)}, "Authorization": {"hunter2"}}
	if resp, err := s.rt.RoundTrip(req); err == nil {
		resp.Body.Close()
	}
}

func (s site) ask(method, target string) *httptest.ResponseRecorder {
	page := httptest.NewRecorder()
	s.mux.ServeHTTP(page, httptest.NewRequest(method, "/debug/saferetry/"+target, nil))
	return page
}

// wantInOrder returns the page.
func (s site) wantInOrder(target string, texts ...string) string {
	s.Helper()
	page := s.ask(http.MethodGet, target).Body.String()
	rest := page
	for _, text := range texts {
		var found bool
		if _, rest, found = strings.Cut(rest, text); !found {
			s.Fatalf("%q is missing or out of order in:\n%.9000s", text, page[strings.LastIndex(page, "</style>")+1:])
		}
	}
	return page
}

type tally struct{ Succeeded, Transient, Unknown, Refused int }

type status struct {
	Version, InDoubt, UnknownWritesDropped int
	Level                                  string
	UnknownWrites                          []struct{ Key, Later string }
	Downstreams                            []struct {
		HostCount, HostsInTrouble int
		Policy                    map[string]string
		Calls                     []tally
		Hosts                     []struct {
			Host     string
			Attempts []tally
		}
	}
}

func (s site) json(query string) (got status) {
	if err := json.Unmarshal(s.ask(http.MethodGet, "json?"+query).Body.Bytes(), &got); err != nil {
		s.Fatal(err)
	}
	return got
}

func TestTroubleComesFirstWithItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limited := policy.Keyed()
		limited.Bulkhead.MaxInFlight = 8
		s := newSite(t, policy.Unkeyed(),
			transport.WithRoutes(
				policy.Route{Name: "accounts", Host: "accounts.test", Policy: policy.Keyed()},
				policy.Route{Name: "payments", Host: "pay.test", Policy: limited},
				policy.Route{Name: "rates", Host: "down.test", Policy: once(policy.Keyed())}),
			transport.WithEndpoints("pay.test", policy.Endpoint{Host: "down.pay.test", KeyStore: "eu"}, policy.Endpoint{Host: "a.pay.test", Standby: true}))
		s.wantInOrder("", "No downstream in trouble", "no write in doubt", "accounts", "not called yet")
		for range 25 {
			time.Sleep(100 * time.Millisecond)
			for _, host := range []string{"accounts.test", "pay.test", "down.test"} {
				s.call(t.Context(), http.MethodGet, host, 200)
			}
		}
		s.wantInOrder("", "2 downstreams in trouble",
			"<h2>rates", "failing", "25 of 25 calls failed", "The breaker is open", "5 attempts refused in the last minute: the breaker is open", `<path class="refused"`,
			"<h2>payments", "strained", "down.pay.test", "key store eu", "This endpoint is down", "budget 100 of 100", "in flight 0 of 8", "standby",
			"Policy: keyed, 4 attempts", "bulkhead.maxInFlight", "<h2>accounts", "ok")
	})
}

func TestWritesInDoubtAreListedUntilTheyAreSettled(t *testing.T) {
	s := newSite(t, once(policy.Keyed()))
	first, _ := policy.Begin(t.Context(), "order-1")
	second, _ := policy.Begin(t.Context(), "order-2")
	for _, ctx := range []context.Context{first, first, second} {
		s.call(ctx, http.MethodPost, "pay.test", 502)
	}
	s.call(t.Context(), http.MethodGet, "pay.test", 502)
	s.wantInOrder("", "2 writes in doubt", "order-2", "POST pay.test: status 502 after 1 attempt", "order-1")

	s.call(second, http.MethodPost, "pay.test", 201)
	s.wantInOrder("", "1 write in doubt", "order-1", "order-2", "later succeeded")
	if got := s.json("q=ORDER-2").UnknownWrites; len(got) != 1 || got[0].Later != "succeeded" {
		t.Errorf("the filter found %+v", got)
	}

	for n := range 250 {
		s.call(t.Context(), http.MethodPost, fmt.Sprint("shop", n, ".test"), 502)
	}
	if got := s.json("rows=1000"); len(got.UnknownWrites) != 200 || got.InDoubt != 200 || got.UnknownWritesDropped != 51 {
		t.Errorf("of 251 writes in doubt, %d are listed and %d dropped", len(got.UnknownWrites), got.UnknownWritesDropped)
	}
}

func TestTheRecordCoversFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, once(policy.Keyed()))
		s.call(t.Context(), http.MethodGet, "pay.test", 503)
		if got := s.json(""); got.Version != 1 || got.Level != "failing" {
			t.Errorf("after a failure: %+v", got)
		}
		time.Sleep(time.Minute)
		s.call(t.Context(), http.MethodGet, "pay.test", 200)
		got := s.json("")
		if calls := got.Downstreams[0].Calls; got.Level != "ok" || calls[47] != (tally{Transient: 1}) || calls[59] != (tally{Succeeded: 1}) {
			t.Errorf("a minute later: %s, %v", got.Level, calls)
		}
		time.Sleep(5 * time.Minute)
		s.call(t.Context(), http.MethodGet, "pay.test", 200)
		if calls := s.json("").Downstreams[0].Calls; calls[47] != (tally{}) || calls[59] != (tally{Succeeded: 1}) {
			t.Errorf("five more minutes later: %v", calls)
		}
	})
}

func TestThePageEscapesAllTextAndShowsNoSecret(t *testing.T) {
	const markup = `"><i>`
	p := once(policy.Keyed())
	p.Key.Store, p.Fallback.Body, p.Timeout.Total = markup, "hunter2", policy.Forever
	s := newSite(t, p, transport.WithRoutes(policy.Route{Name: markup, Host: "pay.test", Policy: p}),
		transport.WithEndpoints("pay.test", policy.Endpoint{Host: "eu.test", KeyStore: markup}))
	ctx, _ := policy.Begin(transport.ForTenant(t.Context(), markup), "key<i>")
	s.call(ctx, http.MethodPost, "pay.test", 502)
	s.call(t.Context(), http.MethodPost, "a<i>.test", 502)

	for _, target := range []string{"", "?q=%22%3E%3Ci%3E&refresh=5", "?format=json"} {
		page := s.wantInOrder(target, "key")
		for _, unwanted := range []string{"<i>", "hunter2", "<script", "src=", "http://", "https://"} {
			if strings.Contains(page, unwanted) {
				t.Errorf("%q holds %s", target, unwanted)
			}
		}
	}
	if settings := s.json("").Downstreams[0].Policy; settings["timeout.total"] != "forever" || settings["retry.budget.tokens"] != "100" || settings["retry.backoff"] == "" {
		t.Errorf("the policy is %v", settings)
	}
}

func TestABadRequestIsNamed(t *testing.T) {
	s := newSite(t, policy.Keyed())
	if page := s.ask(http.MethodPost, ""); page.Code != http.StatusMethodNotAllowed {
		t.Errorf("a POST got %d", page.Code)
	}
	for _, query := range []string{"rows=0", "rows=many", "refresh=-1", "format=xml"} {
		name, _, _ := strings.Cut(query, "=")
		if page := s.ask(http.MethodGet, "?"+query); page.Code != http.StatusBadRequest || !strings.HasPrefix(page.Body.String(), name) {
			t.Errorf("%s got %d %s", query, page.Code, page.Body)
		}
	}
}

func TestAHostInTroubleIsFoundAmongThousands(t *testing.T) {
	s := newSite(t, once(policy.Keyed()))
	for n := range 3000 {
		s.call(t.Context(), http.MethodPost, fmt.Sprint("shop", n, ".test"), 200)
	}
	s.call(t.Context(), http.MethodGet, "zebra.test", 503)
	if page := s.wantInOrder("", "3001 hosts, 1 in trouble", "zebra.test", `<path class="transient"`, "Not shown: 2981 hosts"); len(page) > 50<<10 {
		t.Errorf("the page has %d bytes", len(page))
	}
	s.wantInOrder("?q=shop2999", "shop2999.test")

	recorded := 0
	for _, h := range s.json("rows=5000").Downstreams[0].Hosts {
		recorded += min(len(h.Attempts), 1)
	}
	if recorded != 2000 {
		t.Errorf("%d hosts have a record, want the bound of 2000", recorded)
	}
}

func BenchmarkPageOf50000HostsInTrouble(b *testing.B) {
	p := policy.Keyed()
	p.Retry.Backoff, p.Retry.Budget.Tokens = policy.Fixed(0), 1
	s := newSite(b, p)
	for n := range 50_000 {
		s.call(b.Context(), http.MethodGet, fmt.Sprint("shop", n, ".test"), 503)
	}
	s.wantInOrder("", "50000 hosts, 50000 in trouble")
	size := 0
	for b.Loop() {
		size = s.ask(http.MethodGet, "").Body.Len()
	}
	b.ReportMetric(float64(size), "page-bytes")
}
