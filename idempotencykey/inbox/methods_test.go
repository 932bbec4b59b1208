package inbox_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// request has no key if key is empty.
func request(method, key string) *http.Request {
	r := post(key, "")
	if r.Method = method; key == "" {
		r.Header.Del("Idempotency-Key")
	}
	return r
}

func TestReadsAndIdempotentMethodsPassThrough(t *testing.T) {
	runs := 0
	h := wrap(t, func(http.ResponseWriter, *http.Request) { runs++ })
	methods := []string{"GET", "HEAD", "OPTIONS", "TRACE", "QUERY", "CONNECT", "PUT", "DELETE"}
	for _, method := range methods {
		for _, key := range []string{"k", "k", `"malformed`} {
			wantReplay(t, send(h, request(method, key)), false)
		}
	}
	if runs != 3*len(methods) {
		t.Errorf("%d runs, want %d", runs, 3*len(methods))
	}
}

func TestEveryWriteThatTheSenderKeysAndRepeatsRunsOnce(t *testing.T) {
	for _, method := range []string{"POST", "PATCH", "MERGE", "LOCK", "PROPPATCH", "COPY", "post", "get", "put"} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			runs := make(chan struct{}, 10)
			h := wrap(t, func(http.ResponseWriter, *http.Request) { runs <- struct{}{} })
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if len(runs) == 0 {
					defer panic(http.ErrAbortHandler) // loses the answer
				}
				h.ServeHTTP(w, r)
			}))
			defer server.Close()
			client := &http.Client{Transport: transport.MustNew(policy.Keyed(), transport.WithBase(server.Client().Transport))}
			r, _ := http.NewRequestWithContext(t.Context(), method, server.URL, strings.NewReader("ten"))
			resp, err := client.Do(r)
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
			if got := transport.ReportOf(resp, err).Outcome; got != policy.Succeeded || len(runs) != 1 {
				t.Errorf("the outcome is %v after %d runs", got, len(runs))
			}
		})
	}
}

func TestUncommonMethodNeedsNoKeyButAGoodOne(t *testing.T) {
	wantStatus(t, send(wrap(t, created), request("MERGE", "")), 201)
	wantProblem(t, send(wrap(t, mustNotRun(t)), request("MERGE", `"open`)), 400, "key-invalid")
}

func TestMethodsCanBeTreatedAsPOST(t *testing.T) {
	h := wrap(t, created, inbox.WithMethods("put", "DELETE", "MERGE"))
	for _, method := range []string{"PUT", "DELETE", "MERGE"} {
		wantProblem(t, send(h, request(method, "")), 400, "key-missing")
		wantReplay(t, send(h, request(method, method)), false)
		wantReplay(t, send(h, request(method, method)), true)
	}
}

func TestHandlerThatIsPassedThroughCanStillHijack(t *testing.T) {
	server := httptest.NewServer(wrap(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := w.(http.Hijacker).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\n\r\n")
	}))
	defer server.Close()
	r, _ := http.NewRequestWithContext(t.Context(), http.MethodPut, server.URL, nil)
	resp, err := server.Client().Do(r)
	if err != nil {
		t.Fatal(err)
	}
	if resp.Body.Close(); resp.StatusCode != http.StatusNoContent {
		t.Errorf("got %s", resp.Status)
	}
}
