package transport_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// cutWriter ends a response after so many bytes of its body. A negative number never does.
type cutWriter struct {
	http.ResponseWriter
	left int
}

func (w *cutWriter) Write(p []byte) (int, error) {
	if w.left < 0 || len(p) <= w.left {
		if w.left > 0 {
			w.left -= len(p)
		}
		return w.ResponseWriter.Write(p)
	}
	_, _ = w.ResponseWriter.Write(p[:w.left])
	_ = http.NewResponseController(w.ResponseWriter).Flush()
	panic(http.ErrAbortHandler)
}

// An edition is how a server answers one request.
type edition struct {
	serve    http.HandlerFunc
	cutAfter int
}

func content(text string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		http.ServeContent(w, r, "a.txt", time.Unix(1e9, 0), strings.NewReader(text))
	}
}

// without hides a request's header from serve.
func without(name string, serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del(name)
		serve(w, r)
	}
}

// asIf makes serve answer another range than the one asked for.
func asIf(bytes string, serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Range", bytes)
		serve(w, r)
	}
}

func zipped(text string) http.HandlerFunc {
	var packed bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&packed, gzip.NoCompression)
	_, _ = io.WriteString(writer, text)
	_ = writer.Close()
	return content(packed.String(), "Content-Encoding", "gzip", "Etag", `"z"`)
}

func answerWith(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no", status) }
}

func TestAReadThatIsCutGivesOneWholeVersionOrAnError(t *testing.T) {
	const never = -1
	v1, v2 := payload(100_000), strings.ToUpper(payload(100_000))
	laterChange := v1[:90_000] + v2[90_000:]
	tagged, weak, plain := content(v1, "Etag", `"1"`), content(v1, "Etag", `W/"1"`), content(v1)
	for name, c := range map[string]struct {
		asks     string // the caller's own Range
		editions []edition
		want     string // "" for an error
		ranges   []string
	}{
		"a strong ETag":           {"", []edition{{tagged, 50_000}, {tagged, never}}, v1, []string{"", "bytes=50000-"}},
		"cut again and again":     {"", []edition{{tagged, 10}, {tagged, 10}, {tagged, 10}, {tagged, never}}, v1, []string{"", "bytes=10-", "bytes=20-", "bytes=30-"}},
		"no attempts left":        {"", []edition{{tagged, 10}}, "", []string{"", "bytes=10-", "bytes=20-", "bytes=30-"}},
		"a refusal in between":    {"", []edition{{tagged, 10}, {answerWith(503), never}, {tagged, never}}, v1, []string{"", "bytes=10-", "bytes=10-"}},
		"before the first byte":   {"", []edition{{tagged, 0}, {tagged, never}}, v1, []string{"", ""}},
		"a weak ETag":             {"", []edition{{weak, 8}, {weak, never}}, v1, []string{"", ""}},
		"no ETag":                 {"", []edition{{plain, 50_000}, {plain, 8}, {plain, never}}, v1, []string{"", "", ""}},
		"unzipped by net/http":    {"", []edition{{zipped(v1), 70_000}, {zipped(v1), never}}, v1, []string{"", ""}},
		"Range is ignored":        {"", []edition{{tagged, 8}, {without("Range", tagged), never}}, v1, []string{"", "bytes=8-"}},
		"Range is refused":        {"", []edition{{tagged, 8}, {answerWith(416), never}, {tagged, never}}, v1, []string{"", "bytes=8-", ""}},
		"another range":           {"", []edition{{tagged, 8}, {asIf("bytes=9-", tagged), never}, {tagged, never}}, v1, []string{"", "bytes=8-", ""}},
		"a shorter range":         {"", []edition{{tagged, 8}, {asIf("bytes=8-19", tagged), never}, {tagged, never}}, v1, []string{"", "bytes=8-", "bytes=20-"}},
		"the caller's own range":  {"bytes=100-199", []edition{{tagged, 8}, {tagged, never}}, v1[100:200], []string{"bytes=100-199", "bytes=108-199"}},
		"the caller's, no ETag":   {"bytes=-50", []edition{{plain, 8}, {plain, never}}, v1[99_950:], []string{"bytes=-50", "bytes=-50"}},
		"a new ETag":              {"", []edition{{tagged, 50}, {content(v2, "Etag", `"2"`), never}}, "", []string{"", "bytes=50-"}},
		"If-Range is ignored":     {"", []edition{{tagged, 50}, {without("If-Range", content(v2, "Etag", `"2"`)), never}}, "", []string{"", "bytes=50-", ""}},
		"a change with no ETag":   {"", []edition{{plain, 50}, {content(v2), never}}, "", []string{"", ""}},
		"a change not read yet":   {"", []edition{{plain, 50}, {content(laterChange), never}}, laterChange, []string{"", ""}},
		"another length":          {"", []edition{{plain, 50}, {content(v1 + "more"), never}}, "", []string{"", ""}},
		"gone":                    {"", []edition{{plain, 50}, {answerWith(404), never}}, "", []string{"", ""}},
		"an event stream is left": {"", []edition{{content(v1, "Content-Type", "text/event-stream; charset=utf-8", "Etag", `"1"`), 50}}, "", []string{""}},
	} {
		t.Run(name, func(t *testing.T) {
			var mu sync.Mutex
			var ranges []string
			api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				mu.Lock()
				e := c.editions[min(len(ranges), len(c.editions)-1)]
				ranges = append(ranges, r.Header.Get("Range"))
				mu.Unlock()
				e.serve(&cutWriter{w, e.cutAfter}, r)
			}))
			defer api.Close()
			p := briefly(policy.Unkeyed())
			p.Bulkhead.MaxInFlight = 1
			rt := over(api.Client().Transport, p)
			req := request(t.Context(), "GET", api.URL, "")
			if c.asks != "" {
				req.Header.Set("Range", c.asks)
			}
			got := callThrough(rt, req)
			if c.want != "" && (got.readErr != nil || got.body != c.want) {
				t.Errorf("got %d bytes and %v, want one whole version", len(got.body), got.readErr)
			}
			if c.want == "" && (got.readErr != io.ErrUnexpectedEOF || !strings.HasPrefix(v1, got.body)) { //nolint:errorlint // net/http's very error
				t.Errorf("got %d bytes and %v, want a part of the first version and its error", len(got.body), got.readErr)
			}
			api.Close()
			if held := rt.Snapshot()[0].InFlight; !slices.Equal(ranges, c.ranges) || held != 0 || req.Header.Get("Range") != c.asks {
				t.Errorf("asked for %q, want %q; %d slots are held", ranges, c.ranges, held)
			}
		})
	}
}

// cutting is a base whose bodies fail after 8 of 24 bytes, while cuts says so.
func cutting(cuts func() bool, sent *int) baseFunc {
	return func(*http.Request) (*http.Response, error) {
		*sent++
		var body io.Reader = strings.NewReader(payload(24))
		if cuts() {
			body = io.MultiReader(io.LimitReader(body, 8), iotest.ErrReader(io.ErrUnexpectedEOF))
		}
		return &http.Response{StatusCode: http.StatusOK, ContentLength: 24, Body: io.NopCloser(body)}, nil
	}
}

func TestAHostThatCutsItsBodiesOpensItsBreakerUntilItStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cuts, sent, heard := true, 0, 0
		rt := over(cutting(func() bool { return cuts }, &sent), policy.Unkeyed(), transport.WithObserver(func(_ context.Context, e transport.Event) {
			if e.Kind == transport.EventCut && errors.Is(e.Err, io.ErrUnexpectedEOF) {
				heard++
			}
		}))
		for range 10 {
			timedGet(t.Context(), rt)
		}
		if state := rt.Snapshot()[0].Breaker; state != circuit.Open || sent != 20 || heard != sent {
			t.Errorf("the breaker is %v after %d requests and %d events", state, sent, heard)
		}
		cuts = false
		time.Sleep(2 * time.Second)
		if got, _ := timedGet(t.Context(), rt); got.body != payload(24) || rt.Snapshot()[0].Breaker != circuit.Closed {
			t.Errorf("got %q, and the breaker is %v", got.body, rt.Snapshot()[0].Breaker)
		}
	})
}

func TestResumingSpendsTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := policy.Unkeyed()
		p.Breaker.Disabled, p.Retry.Budget.Tokens = true, 10
		sent := 0
		rt := over(cutting(func() bool { return true }, &sent), p)
		for range 200 {
			timedGet(t.Context(), rt)
		}
		if sent > 200+12 {
			t.Errorf("200 calls sent %d requests on a budget of 10", sent)
		}

		sent = 0
		rt = over(cutting(func() bool { return sent%2 == 1 }, &sent), p)
		for range 200 {
			if got, _ := timedGet(t.Context(), rt); got.readErr != nil {
				t.Fatalf("a try that reaches the end did not get its token back: %v", got.readErr)
			}
		}
	})
}

func TestAWriteIsNeverSentAgainForItsResponse(t *testing.T) {
	for _, method := range []string{"POST", "PUT", "DELETE"} {
		sent := 0
		got := callThrough(over(cutting(func() bool { return true }, &sent), briefly(policy.Keyed())), request(t.Context(), method, apiURL, ""))
		if got.Outcome != policy.Succeeded || got.readErr == nil || sent != 1 {
			t.Errorf("%s: %v after %d requests, read error %v", method, got.Outcome, sent, got.readErr)
		}
	}
}

func TestAQueryThatIsCutIsAskedAgainWithItsBody(t *testing.T) {
	sent := 0
	cut := cutting(func() bool { return sent == 1 }, &sent)
	base := baseFunc(func(req *http.Request) (*http.Response, error) {
		if query, _ := io.ReadAll(req.Body); string(query) != "{orders}" || req.Header.Get("Range") != "" {
			t.Errorf("%q arrived, with %v", query, req.Header)
		}
		resp, err := cut(req)
		resp.Header = http.Header{"Etag": {`"1"`}}
		return resp, err
	})
	got := callThrough(over(base, briefly(policy.Unkeyed())), request(transport.AsRead(t.Context()), "POST", apiURL, "{orders}"))
	if got.body != payload(24) || sent != 2 {
		t.Errorf("got %q and %v after %d requests", got.body, got.readErr, sent)
	}
}

func TestALongDownloadThatStallsGoesOn(t *testing.T) {
	passing := func(next http.RoundTripper) http.RoundTripper { return baseFunc(next.RoundTrip) }
	hedged := policy.Unkeyed()
	hedged.Hedge.After = time.Second
	for name, chain := range map[string]func(http.RoundTripper) http.RoundTripper{
		"whole":  func(base http.RoundTripper) http.RoundTripper { return over(base, policy.Unkeyed()) },
		"hedged": func(base http.RoundTripper) http.RoundTripper { return over(base, hedged) },
		"with layers": func(base http.RoundTripper) http.RoundTripper {
			return over(base, policy.Unkeyed(), transport.WithAttemptLayers(passing), transport.WithCallLayers(passing))
		},
		"of single layers": func(base http.RoundTripper) http.RoundTripper {
			return transport.Chain(base, transport.TotalTimeout(hedged), transport.Retry(hedged), transport.Breaker(hedged), transport.AttemptTimeout(hedged))
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				base := baseFunc(func(req *http.Request) (*http.Response, error) {
					recorder := httptest.NewRecorder()
					content(payload(24), "Etag", `"1"`)(recorder, req)
					resp := recorder.Result()
					if req.Header.Get("Range") == "" {
						stalls, _ := io.Pipe()
						resp.Body = struct {
							io.Reader
							io.Closer
						}{io.MultiReader(io.LimitReader(resp.Body, 8), stalls), stalls}
					}
					return resp, nil
				})
				if got, _ := timedGet(t.Context(), chain(base)); got.body != payload(24) || got.readErr != nil {
					t.Errorf("got %q, %v", got.body, got.readErr)
				}
			})
		})
	}
}

func TestLeavingEndsTheWaitToResume(t *testing.T) {
	for _, closes := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			p := policy.Unkeyed()
			p.Retry.Backoff = policy.Fixed(10 * time.Second)
			sent := 0
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			resp, err := over(cutting(func() bool { return true }, &sent), p).RoundTrip(request(ctx, "GET", apiURL, ""))
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
			leave := cancel
			if closes {
				leave = func() { _ = resp.Body.Close() }
			}
			time.AfterFunc(time.Second, leave)
			began := time.Now()
			_, err = io.ReadAll(resp.Body)
			if took := time.Since(began); took != time.Second || sent != 1 || err == nil || errors.Is(err, context.Canceled) == closes {
				t.Errorf("after %v and %d requests: %v", took, sent, err)
			}
		})
	}
}

func BenchmarkDownload256MiBAcrossCuts(b *testing.B) {
	const size = 256 << 20
	sent := 0
	rt := over(baseFunc(func(*http.Request) (*http.Response, error) {
		body := io.LimitReader(&endless{}, size)
		if sent++; sent%2 == 1 {
			body = io.MultiReader(io.LimitReader(body, size/2), iotest.ErrReader(io.ErrUnexpectedEOF))
		}
		return &http.Response{StatusCode: http.StatusOK, ContentLength: size, Body: io.NopCloser(body)}, nil
	}), briefly(policy.Unkeyed()))
	withinMemory(b, 256<<10, func() {
		resp, err := rt.RoundTrip(request(b.Context(), "GET", apiURL, ""))
		if err != nil {
			b.Fatal(err)
		}
		defer resp.Body.Close()
		if n, err := io.Copy(io.Discard, resp.Body); n != size {
			b.Fatal(fmt.Sprint(n, " bytes: ", err))
		}
	})
}

func BenchmarkSeekableUpload256MiBIsRetried(b *testing.B) {
	const size = 256 << 20
	text := payload(size)
	withinMemory(b, 1<<20, func() {
		rt := over(answering(reply(503), reply(200)), briefly(policy.Keyed()))
		if got := callThrough(rt, requestFrom(b.Context(), "POST", apiURL, seekOnly{strings.NewReader(text)})); got.Attempts != 2 {
			b.Fatal(got.Err())
		}
	})
}
