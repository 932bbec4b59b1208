package sdk_test

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func startProxy(t *testing.T, rt http.RoundTripper, to string) *httptest.Server {
	upstream, err := url.Parse(to)
	if err != nil {
		t.Fatal(err)
	}
	proxy := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(upstream) },
		Transport: rt,
		ModifyResponse: func(resp *http.Response) error {
			outcome := transport.ReportOf(resp, nil).Outcome
			if outcome == policy.Unknown && resp.StatusCode > 303 || outcome == policy.Succeeded && resp.StatusCode >= 400 {
				return errors.New("the write may have been applied")
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			w.Header().Set("Upstream-Outcome", transport.ReportOf(nil, err).Outcome.String())
			w.WriteHeader(http.StatusBadGateway)
		},
	}
	server := httptest.NewServer(proxy)
	t.Cleanup(server.Close)
	return server
}

func through(t *testing.T, proxy *httptest.Server, method, body string, header http.Header) *http.Response {
	req, _ := http.NewRequestWithContext(t.Context(), method, proxy.URL+"/orders", strings.NewReader(body))
	req.Header = header
	resp, err := proxy.Client().Transport.RoundTrip(req)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { resp.Body.Close() })
	return resp
}

func TestProxyRetriesALostAnswerUnderOneKey(t *testing.T) {
	for _, header := range []http.Header{{}, {"Idempotency-Key": {"order-9"}}} {
		api := transporttest.NewServer(t, transporttest.ApplyThenDrop)
		resp := through(t, startProxy(t, chain(t, policy.Keyed()), api.URL), http.MethodPost, "amount=1", header)
		sent := api.Arrivals()
		if resp.StatusCode != http.StatusCreated || api.Applied() != 1 || len(sent) != 2 || sent[1].Body != "amount=1" {
			t.Fatalf("status %d after %v", resp.StatusCode, sent)
		}
		if own := header.Get("Idempotency-Key"); own != "" && sent[1].Key != own {
			t.Errorf("the client's key became %q", sent[1].Key)
		}
	}
}

func TestProxyTellsADeadUpstreamFromALostAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		policy  policy.Policy
		faults  []transporttest.Fault
		body    string
		want    string
		applied int
	}{
		"dead":             {policy.Unkeyed(), slices.Repeat([]transporttest.Fault{transporttest.FailToConnect}, 4), "a", "transient", 0},
		"lost":             {policy.Unkeyed(), []transporttest.Fault{transporttest.ApplyThenDrop}, "a", "unknown", 1},
		"lost, over 1 MiB": {policy.Keyed(), []transporttest.Fault{transporttest.ApplyThenDrop}, strings.Repeat("a", 1<<20+1), "unknown", 1},
	} {
		api := transporttest.NewServer(t)
		resp := through(t, startProxy(t, chain(t, c.policy, c.faults...), api.URL), http.MethodPost, c.body, http.Header{})
		if got := resp.Header.Get("Upstream-Outcome"); resp.StatusCode != http.StatusBadGateway || got != c.want || len(api.Arrivals()) != c.applied || api.Applied() != c.applied {
			t.Errorf("%s: status %d, %q, %d arrivals", name, resp.StatusCode, got, len(api.Arrivals()))
		}
	}
}

func TestProxyPassesOnEventsAsTheyCome(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sendChunk(w, "first")
		<-r.Context().Done()
	}))
	t.Cleanup(api.Close)
	resp := through(t, startProxy(t, chain(t, policy.Keyed()), api.URL), http.MethodGet, "", http.Header{})
	if line, err := bufio.NewReader(resp.Body).ReadString('\n'); !strings.Contains(line, "first") {
		t.Errorf("read %q, %v", line, err)
	}
}

func TestProxyCarriesAnUpgradedConnection(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, rw, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		line, _ := rw.ReadString('\n')
		_, _ = io.WriteString(conn, line)
	}))
	t.Cleanup(api.Close)
	resp := through(t, startProxy(t, chain(t, policy.Keyed()), api.URL), http.MethodGet, "", http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}})
	conn, ok := resp.Body.(io.ReadWriter)
	if !ok {
		t.Fatalf("status %d", resp.StatusCode)
	}
	_, _ = io.WriteString(conn, "ping\n")
	if line, err := bufio.NewReader(conn).ReadString('\n'); line != "ping\n" {
		t.Errorf("read %q, %v", line, err)
	}
}

func TestProxyDoesNotPassOnARefusalThatFollowsALostAnswer(t *testing.T) {
	for _, c := range []struct {
		method string
		status int
	}{{"POST", 429}, {"POST", 409}, {"POST", 401}, {"POST", 307}, {"DELETE", 404}} {
		refusals := slices.Repeat([]transporttest.Fault{transporttest.Refuse(c.status)}, 4)
		for want, script := range map[int][]transporttest.Fault{
			c.status:              refusals,
			http.StatusBadGateway: append([]transporttest.Fault{transporttest.ApplyThenDrop}, refusals...),
		} {
			api := transporttest.NewServer(t, script...)
			resp := through(t, startProxy(t, chain(t, policy.Keyed()), api.URL), c.method, "a", http.Header{})
			if resp.StatusCode != want {
				t.Errorf("%v: status %d with %d applied, want %d", c, resp.StatusCode, api.Applied(), want)
			}
		}
	}
}
