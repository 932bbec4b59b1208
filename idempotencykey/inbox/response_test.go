package inbox_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
)

func TestOnlyHeadersThatDescribeTheResultAreReplayed(t *testing.T) {
	kept := []string{
		"Content-Type", "Content-Language", "Content-Encoding", "Content-Disposition", "Location", "ETag",
		"Last-Modified", "Link", "Cache-Control", "X-Order-Id", "X-Author", "X-Keywords",
	}
	dropped := []string{
		"Set-Cookie", "Authorization", "Authentication-Info", "WWW-Authenticate", "X-Api-Key", "X-Apikey", "X-Auth",
		"X-Auth-User", "X-Csrf-Token", "X-Session-Id", "X-Client-Secret", "X-Signature", "x_api_key", "DPoP-Nonce",
		"Date", "Keep-Alive", "X-Request-Id", "X-Amzn-RequestId", "Traceparent", "Server-Timing", "RateLimit",
		"X-RateLimit-Remaining", "Retry-After", "Access-Control-Allow-Origin", "X-Hop", "X-Door-Code",
	}
	h := wrap(t, func(w http.ResponseWriter, _ *http.Request) {
		for _, name := range slices.Concat(kept, dropped) {
			w.Header()[name] = []string{"one", "two"}
		}
		w.Header().Set("Connection", "close, x-hop")
	}, inbox.WithUnstoredHeaders("x-door-code"))

	first, again := send(h, post("k", "")).Header(), send(h, post("k", "")).Header()
	for _, name := range slices.Concat(kept, dropped) {
		if len(first[name]) != 2 {
			t.Errorf("the first caller got %s: %q", name, first[name])
		}
		if got, want := slices.Equal(again[name], first[name]), slices.Contains(kept, name); got != want {
			t.Errorf("%s replayed: %t, want %t", name, got, want)
		}
	}
	if len(again) != len(kept)+2 {
		t.Errorf("the replay has headers %v", again)
	}
}

func TestHeadersOfOuterMiddlewareAreItsOwnOnEachExchange(t *testing.T) {
	h := wrap(t, func(w http.ResponseWriter, _ *http.Request) {
		if w.Header().Get("X-Served-By") != "0" {
			t.Error("the handler cannot see an outer header")
		}
		w.Header().Set("Cache-Control", "private")
	})
	for i := range 2 {
		w := httptest.NewRecorder()
		w.Header().Set("X-Served-By", strconv.Itoa(i))
		w.Header().Set("Cache-Control", "no-store")
		h.ServeHTTP(w, post("k", ""))
		if got := w.Result().Header; got.Get("X-Served-By") != strconv.Itoa(i) || got.Get("Cache-Control") != "private" {
			t.Errorf("exchange %d has headers %v", i, got)
		}
	}
}

func TestMarkersOfTheHandlerNeverReachTheClient(t *testing.T) {
	forge := func(w http.ResponseWriter) {
		for _, name := range []string{"Idempotent-Replayed", "Idempotent-Record", "idempotent-record", "Idempotent-Memory"} {
			w.Header()[name], w.Header()[http.TrailerPrefix+name] = []string{"forged"}, []string{"forged"}
		}
	}
	for how, handler := range map[string]http.HandlerFunc{
		"in silence":  func(w http.ResponseWriter, _ *http.Request) { forge(w) },
		"with a body": func(w http.ResponseWriter, _ *http.Request) { forge(w); _, _ = io.WriteString(w, "body") },
		"flushed":     func(w http.ResponseWriter, _ *http.Request) { forge(w); w.(http.Flusher).Flush(); forge(w) },
		"refused":     func(w http.ResponseWriter, _ *http.Request) { forge(w); w.WriteHeader(http.StatusTooManyRequests) },
		"failed":      func(w http.ResponseWriter, _ *http.Request) { forge(w); w.WriteHeader(http.StatusBadGateway) },
	} {
		h := wrap(t, handler, inbox.WithOptionalKey())
		for _, c := range [][2]string{{"POST", "k"}, {"POST", "k"}, {"POST", ""}, {"PUT", "k"}, {"MERGE", ""}} {
			got := send(h, request(c[0], c[1])).Result()
			if text := fmt.Sprint(got.Header, got.Trailer); strings.Contains(text, "forged") {
				t.Errorf("%s, a %s with the key %q got %s", how, c[0], c[1], text)
			}
		}
	}
}

func TestOversizedHeadersLeaveOnlyTheStatus(t *testing.T) {
	h := wrap(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Link", strings.Repeat("x", 64<<10))
		w.WriteHeader(http.StatusCreated)
		_, _ = io.WriteString(w, "body")
	})
	send(h, post("k", ""))
	got := send(h, post("k", ""))
	if got.Code != 201 || got.Body.Len() > 0 || len(got.Header()) != 3 || got.Header().Get("Idempotent-Body-Omitted") != "true" {
		t.Errorf("the replay is %d with %d headers and body %q", got.Code, len(got.Header()), got.Body)
	}
}

// served is what a client can tell of a response.
type served struct{ status, contentType, late, body, trailer string }

func fetch(t *testing.T, server *httptest.Server) served {
	t.Helper()
	r, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL, nil)
	r.Header.Set("Idempotency-Key", "k")
	resp, err := server.Client().Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return served{resp.Status, resp.Header.Get("Content-Type"), resp.Header.Get("X-Late"), string(body), resp.Trailer.Get("X-Sum")}
}

func TestResponseIsWhatTheHandlerAloneWouldSend(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"nothing":    func(http.ResponseWriter, *http.Request) {},
		"no content": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) },
		"sniffed":    func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") },
		"not sniffed": func(w http.ResponseWriter, _ *http.Request) {
			w.Header()["Content-Type"] = nil
			_, _ = io.WriteString(w, "<html>")
		},
		"early hints": func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusCreated)
		},
		"a header after the status": func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusCreated)
			w.Header().Set("X-Late", "late")
		},
		"a trailer": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", "X-Sum")
			_, _ = io.WriteString(w, "body")
			w.Header().Set("X-Sum", "42")
		},
		"a stream with a deadline": func(w http.ResponseWriter, _ *http.Request) {
			control := http.NewResponseController(w)
			for _, err := range []error{control.SetWriteDeadline(time.Time{}), control.Flush()} {
				if err != nil {
					_, _ = io.WriteString(w, err.Error())
				}
			}
			w.Header().Set(http.TrailerPrefix+"X-Sum", "42")
		},
	} {
		t.Run(name, func(t *testing.T) {
			alone, wrapped := httptest.NewServer(handler), httptest.NewServer(wrap(t, handler))
			defer alone.Close()
			defer wrapped.Close()
			want := fetch(t, alone)
			if got := fetch(t, wrapped); got != want {
				t.Errorf("the first caller got %+v, want %+v", got, want)
			}
			if got := fetch(t, wrapped); got != want {
				t.Errorf("the repeat got %+v, want %+v", got, want)
			}
		})
	}
}

func TestUploadLeavesNoTemporaryFile(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	file, _ := form.CreateFormFile("file", "name")
	_, _ = io.WriteString(file, "content")
	form.Close()
	r := post("k", body.String())
	r.Header.Set("Content-Type", form.FormDataContentType())

	var during []os.DirEntry
	send(wrap(t, func(_ http.ResponseWriter, r *http.Request) {
		_ = r.ParseMultipartForm(0)
		during, _ = os.ReadDir(dir)
	}), r)
	if after, _ := os.ReadDir(dir); len(during) != 1 || len(after) != 0 {
		t.Errorf("%d files during the request and %d after it, want 1 and 0", len(during), len(after))
	}
}

// A session library in front, such as gin-contrib/sessions, keeps the writer that it was
// given, and sets its cookie there when the handler saves the session.
func TestHeadersSetOnAnOuterWriterDuringTheWorkReachTheFirstCaller(t *testing.T) {
	for name, own := range map[string][]string{"alone": nil, "beside the handler's cookie": {"theme=dark"}} {
		t.Run(name, func(t *testing.T) {
			outer := httptest.NewRecorder()
			outer.Header().Add("Set-Cookie", "visit=1")
			h := wrap(t, func(w http.ResponseWriter, _ *http.Request) {
				for _, cookie := range own {
					w.Header().Add("Set-Cookie", cookie)
				}
				outer.Header().Add("Set-Cookie", "cart=empty")
				outer.Header().Set("Idempotent-Replayed", "true")
				w.WriteHeader(http.StatusCreated)
			})
			h.ServeHTTP(outer, post("k", ""))
			want := slices.Concat([]string{"visit=1"}, own, []string{"cart=empty"})
			if got := outer.Result().Header; !slices.Equal(got["Set-Cookie"], want) || got["Idempotent-Replayed"] != nil {
				t.Errorf("the first caller got %v, want the cookies %q and no replay", got, want)
			}
			if got := send(h, post("k", "")).Header()["Set-Cookie"]; got != nil {
				t.Errorf("the replay has the cookies %q", got)
			}
		})
	}
}

func TestHeadersSetOnAnOuterWriterOutlastAHandlersError(t *testing.T) {
	box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "a" }, inbox.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	outer := httptest.NewRecorder()
	outer.Header().Add("Set-Cookie", "visit=1")
	err = box.Serve(outer, post("k", ""), func(http.ResponseWriter, *http.Request) error {
		outer.Header().Add("Set-Cookie", "flash=declined")
		return errors.New("declined")
	})
	if got, want := outer.Header()["Set-Cookie"], []string{"visit=1", "flash=declined"}; err == nil || !slices.Equal(got, want) {
		t.Errorf("Serve returned %v and left the cookies %q, want an error and %q", err, got, want)
	}
}

func TestABodyThatWasCutShortIsNotReplayedAsWhole(t *testing.T) {
	for declared, want := range map[string]string{"5": "id=12", "20": ""} {
		box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "a" })
		if err != nil {
			t.Fatal(err)
		}
		handler := box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", declared)
			_, _ = io.WriteString(w, "id=12")
		}))
		var replay *httptest.ResponseRecorder
		for range 2 {
			r := httptest.NewRequest(http.MethodPost, "/charges", nil)
			r.Header.Set("Idempotency-Key", "k")
			replay = httptest.NewRecorder()
			handler.ServeHTTP(replay, r)
		}
		if omitted := replay.Header().Get("Idempotent-Body-Omitted") != ""; replay.Body.String() != want || omitted != (want == "") {
			t.Errorf("with a length of %s, the replay is %q with %v", declared, replay.Body, replay.Header())
		}
	}
}

func TestABodyThatEndsInHTTPErrorIsNotReplayedAsWhole(t *testing.T) {
	box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "a" })
	if err != nil {
		t.Fatal(err)
	}
	handler := box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "200")
		_, _ = io.WriteString(w, "id=12")
		http.Error(w, "the copy failed", http.StatusBadGateway) // too late, but it deletes Content-Length
	}))
	var replay *httptest.ResponseRecorder
	for range 2 {
		r := httptest.NewRequest(http.MethodPost, "/charges", nil)
		r.Header.Set("Idempotency-Key", "k")
		replay = httptest.NewRecorder()
		handler.ServeHTTP(replay, r)
	}
	if replay.Body.Len() > 0 || replay.Header().Get("Idempotent-Body-Omitted") == "" {
		t.Errorf("the replay is %q with %v, want no body", replay.Body, replay.Header())
	}
}
