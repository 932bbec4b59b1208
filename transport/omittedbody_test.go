package transport_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// losingFirst is a downstream whose first answer is lost.
type losingFirst struct {
	http.Handler
	sends int
}

func (l *losingFirst) RoundTrip(req *http.Request) (*http.Response, error) {
	defer req.Body.Close()
	answer := httptest.NewRecorder()
	l.ServeHTTP(answer, req)
	if l.sends++; l.sends == 1 {
		return nil, errors.New("the connection broke")
	}
	return answer.Result(), nil
}

// relayingRepeat is a gateway that sends each request twice, and passes on the second answer.
func relayingRepeat(upstream http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var answer *httptest.ResponseRecorder
		for range 2 {
			answer, r.Body = httptest.NewRecorder(), io.NopCloser(bytes.NewReader(body))
			upstream.ServeHTTP(answer, r)
		}
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
	})
}

func TestAReplayWithoutItsBodyDoesNotShowThatTheBodyHeldNoError(t *testing.T) {
	const (
		userError = `{"data":{"pay":{"order":null,"userErrors":[{"message":"the order is not open"}]}}}`
		badParams = `{"jsonrpc":"2.0","id":1,"error":{"code":-32602,"message":"no such order"}}`
		paid      = `{"data":{"pay":{"order":{"id":"order-9","state":"paid"}}}}`
	)
	searching := transport.WithClassifier(func(resp *http.Response, v policy.Outcome) policy.Outcome {
		if body, err := io.ReadAll(resp.Body); err != nil || bytes.Contains(body, []byte("userErrors")) {
			return policy.Unknown
		}
		return v
	})
	for name, c := range map[string]struct {
		format  policy.ErrorFormat
		options []transport.Option
		status  int
		body    string
		gateway bool
		want    policy.Outcome
	}{
		"GraphQL":                      {format: "graphql", status: 200, body: userError, want: policy.Unknown},
		"JSON-RPC":                     {format: "jsonrpc", status: 200, body: badParams, want: policy.Unknown},
		"a classifier":                 {options: []transport.Option{searching}, status: 200, body: userError, want: policy.Unknown},
		"through a second inbox":       {format: "graphql", status: 200, body: userError, gateway: true, want: policy.Unknown},
		"nothing reads the body":       {status: 200, body: paid, want: policy.Succeeded},
		"the body is stored":           {format: "graphql", status: 200, body: `{"data":{"pay":true}}`, want: policy.Succeeded},
		"there never was a body":       {format: "graphql", status: 200, want: policy.Succeeded},
		"the status holds a rejection": {format: "graphql", status: 422, body: userError, want: policy.Permanent},
	} {
		synctest.Test(t, func(t *testing.T) {
			guard := func(next http.Handler) http.Handler {
				box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "shop" }, inbox.WithMaxResponseBytes(32))
				if err != nil {
					t.Fatal(err)
				}
				return box.Wrap(next)
			}
			runs := 0
			shop := guard(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				runs++
				w.Header().Set("Content-Type", "application/json")
				w.WriteHeader(c.status)
				_, _ = io.WriteString(w, c.body)
			}))
			if c.gateway {
				shop = guard(relayingRepeat(shop))
			}
			p := policy.Inbox()
			p.Answers.Errors = c.format
			base := &losingFirst{Handler: shop}
			client := &http.Client{Transport: transport.MustNew(p, append(c.options, transport.WithBase(base))...)}
			resp, err := client.Post("http://shop.invalid/pay", "application/json", strings.NewReader(`{"query":"mutation { pay }"}`))
			if err == nil {
				_ = resp.Body.Close()
			}
			if got := transport.ReportOf(resp, err).Outcome; got != c.want || runs != 1 || base.sends != 2 {
				t.Errorf("%s: %v after %d runs and %d sends, want %v after 1 and 2", name, got, runs, base.sends, c.want)
			}
		})
	}
}

// zipping compresses every answer, even one with no body, as gorilla's CompressHandler does.
func zipping(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := httptest.NewRecorder()
		next.ServeHTTP(answer, r)
		maps.Copy(w.Header(), answer.Header())
		w.Header().Set("Content-Encoding", "gzip")
		w.WriteHeader(answer.Code)
		zipped := gzip.NewWriter(w)
		_, _ = answer.Body.WriteTo(zipped)
		_ = zipped.Close()
	})
}

func TestAReplayWithoutItsBodyProvesNothingHoweverItIsFramed(t *testing.T) {
	unzipping := transport.WithClassifier(func(resp *http.Response, v policy.Outcome) policy.Outcome {
		body, err := gzip.NewReader(resp.Body)
		if err == nil {
			_, err = io.ReadAll(body)
		}
		if err != nil {
			return policy.Unknown
		}
		return v
	})
	skippingEmpty := transport.WithClassifier(func(resp *http.Response, v policy.Outcome) policy.Outcome {
		if resp.ContentLength == 0 {
			return v
		}
		return policy.Unknown
	})
	declaringEmpty := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Length", "0") // as a server does for a handler that writes nothing
			next.ServeHTTP(w, r)
		})
	}
	for name, c := range map[string]struct {
		format  policy.ErrorFormat
		options []transport.Option
		front   func(http.Handler) http.Handler
		gateway bool
		limit   int64
		want    policy.Outcome
	}{
		"zipped, under a format":         {format: "graphql", front: zipping, limit: 8, want: policy.Unknown},
		"zipped, under a classifier":     {options: []transport.Option{unzipping}, front: zipping, limit: 8, want: policy.Unknown},
		"zipped, through a second inbox": {format: "graphql", front: zipping, gateway: true, limit: 8, want: policy.Unknown},
		"said to be empty":               {options: []transport.Option{skippingEmpty}, front: declaringEmpty, limit: 8, want: policy.Unknown},
		"zipped, and nothing reads it":   {front: zipping, gateway: true, limit: 8, want: policy.Succeeded},
		"zipped and stored":              {format: "graphql", options: []transport.Option{unzipping}, front: zipping, gateway: true, limit: 1024, want: policy.Succeeded},
	} {
		synctest.Test(t, func(t *testing.T) {
			guard := func(next http.Handler, limit int64) http.Handler {
				box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "shop" }, inbox.WithMaxResponseBytes(limit))
				if err != nil {
					t.Fatal(err)
				}
				return box.Wrap(next)
			}
			runs := 0
			shop := c.front(guard(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				runs++
				w.Header().Set("Content-Type", "application/json")
				_, _ = io.WriteString(w, `{"data":{"pay":true}}`)
			}), c.limit))
			if c.gateway {
				shop = guard(relayingRepeat(shop), 1024)
			}
			p := policy.Inbox()
			p.Answers.Errors = c.format
			base := &losingFirst{Handler: shop}
			client := &http.Client{Transport: transport.MustNew(p, append(c.options, transport.WithBase(base))...)}
			req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://shop.invalid/pay", strings.NewReader(`{"query":"mutation { pay }"}`))
			if err != nil {
				t.Fatal(err)
			}
			req.Header.Set("Accept-Encoding", "gzip")
			resp, err := client.Do(req)
			if err == nil {
				_ = resp.Body.Close()
			}
			if got := transport.ReportOf(resp, err).Outcome; got != c.want || runs != 1 || base.sends != 2 {
				t.Errorf("%s: %v after %d runs and %d sends, want %v after 1 and 2", name, got, runs, base.sends, c.want)
			}
		})
	}
}

func TestAReplayWithoutItsBodyProvesNothingWhateverFillsTheGap(t *testing.T) {
	const badParams = `{"jsonrpc":"2.0","id":1,"error":{"code":-32602,"message":"no such order"}}`
	// withDefaults gives an answer a type and a body if it has none.
	withDefaults := func(next http.Handler, mediaType, body string) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			answer := httptest.NewRecorder()
			answer.Header().Set("Content-Type", mediaType)
			next.ServeHTTP(answer, r)
			if answer.Body.Len() == 0 {
				answer.Body.WriteString(body)
			}
			maps.Copy(w.Header(), answer.Header())
			w.WriteHeader(answer.Code)
			_, _ = answer.Body.WriteTo(w)
		})
	}
	for name, c := range map[string]struct {
		format                   policy.ErrorFormat
		mediaType, body          string // the handler's
		defaultType, defaultBody string
		want                     policy.Outcome
	}{
		"a default type":        {"jsonrpc", "application/json", badParams, "text/html", "", policy.Unknown},
		"an empty object":       {"jsonrpc", "application/json", badParams, "application/json", "{}", policy.Unknown},
		"a null":                {"jsonrpc", "application/json", badParams, "application/json", "null", policy.Unknown},
		"nothing reads it":      {"", "application/json", strings.Repeat(" ", 64), "text/html", "", policy.Succeeded},
		"the answer is stored":  {"jsonrpc", "application/json", `{"result":true}`, "text/html", "", policy.Succeeded},
		"a stored file is left": {"jsonrpc", "application/pdf", "%PDF", "text/html", "", policy.Succeeded},
	} {
		synctest.Test(t, func(t *testing.T) {
			box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "shop" }, inbox.WithMaxResponseBytes(32))
			if err != nil {
				t.Fatal(err)
			}
			runs := 0
			shop := box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				runs++
				w.Header().Set("Content-Type", c.mediaType)
				_, _ = io.WriteString(w, c.body)
			}))
			p := policy.Inbox()
			p.Answers.Errors = c.format
			base := &losingFirst{Handler: withDefaults(shop, c.defaultType, c.defaultBody)}
			client := &http.Client{Transport: transport.MustNew(p, transport.WithBase(base))}
			resp, err := client.Post("http://shop.invalid/pay", "application/json", strings.NewReader(`{"method":"pay"}`))
			if err == nil {
				_ = resp.Body.Close()
			}
			if got := transport.ReportOf(resp, err).Outcome; got != c.want || runs != 1 || base.sends != 2 {
				t.Errorf("%s: %v after %d runs and %d sends, want %v after 1 and 2", name, got, runs, base.sends, c.want)
			}
		})
	}
}
