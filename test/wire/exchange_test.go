package wire_test

import (
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// refusingOnce answers its first request with 429, and hands the rest to handler.
func refusingOnce(handler http.HandlerFunc) http.HandlerFunc {
	var refused atomic.Bool
	return func(w http.ResponseWriter, r *http.Request) {
		if !refused.Swap(true) {
			http.Error(w, "later", http.StatusTooManyRequests)
			return
		}
		handler(w, r)
	}
}

func flush(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() }

// peeking makes the chain read ahead in every response.
var peeking = transport.WithClassifier(func(resp *http.Response, verdict policy.Outcome) policy.Outcome {
	_, _ = io.Copy(io.Discard, resp.Body)
	return verdict
})

func TestStreamRefusedBeforeItsContinueIsRetriedHoweverLong(t *testing.T) {
	upload := strings.Repeat("0123456789abcdef", 1<<17) // twice what can be kept for a replay
	overBothProtocols(t, func(t *testing.T, start starter) {
		url, base := start(refusingOnce(func(w http.ResponseWriter, r *http.Request) {
			got, err := io.ReadAll(r.Body)
			fmt.Fprint(w, string(got) == upload, err)
		}))
		base.ExpectContinueTimeout = time.Minute
		req := request(t.Context(), http.MethodPost, url, stream(upload))
		req.Header.Set("Expect", "100-continue")
		req.ContentLength = int64(len(upload))
		end := call(clientOver(base, unkeyed()), req)
		end.want(t, policy.Succeeded, 2)
		if end.body != "true <nil>" {
			t.Errorf("whole and error at the server: %s", end.body)
		}
	})
}

func TestFailedExpectationIsPermanent(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, start starter) {
		url, base := start(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusExpectationFailed) })
		base.ExpectContinueTimeout = time.Minute
		req := post(t.Context(), url)
		req.Header.Set("Expect", "100-continue")
		call(clientOver(base, unkeyed()), req).want(t, policy.Permanent, 1)
	})
}

func TestInterimAnswerProvesNothing(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, start starter) {
		var arrivals atomic.Int32
		url, base := start(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body) // sends the 100
			arrivals.Add(1)
			w.WriteHeader(http.StatusProcessing)
			w.WriteHeader(http.StatusEarlyHints)
			switch r.URL.Path {
			case "/drop":
				panic(http.ErrAbortHandler)
			case "/reject":
				w.WriteHeader(http.StatusBadRequest)
			}
		})
		base.ExpectContinueTimeout = time.Minute
		for path, outcome := range map[string]policy.Outcome{"/": policy.Succeeded, "/reject": policy.Permanent, "/drop": policy.Unknown} {
			for _, base := range []http.RoundTripper{base, wrapped(base)} {
				for _, body := range bodies() {
					var hints atomic.Int32
					ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(status int, _ textproto.MIMEHeader) error {
						if status == http.StatusEarlyHints {
							hints.Add(1)
						}
						return nil
					}})
					req := request(ctx, http.MethodPost, url+path, body())
					if req.Body != nil {
						req.Header.Set("Expect", "100-continue")
					}
					call(clientOver(base, unkeyed()), req).want(t, outcome, 1)
					wantCount(t, "arrivals", arrivals.Swap(0), 1)
					wantCount(t, "hints that the caller's trace heard", hints.Load(), 1)
				}
			}
		}
	})
}

func TestGzipAndTrailersSurviveBeingReadAhead(t *testing.T) {
	answer := func(status int, text string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			w.Header().Set("Trailer", "X-Announced")
			w.WriteHeader(status)
			zipped := gzip.NewWriter(w)
			_, _ = io.WriteString(zipped, text)
			zipped.Close()
			w.Header().Set("X-Announced", "a")
			w.Header().Set(http.TrailerPrefix+"X-Late", "b")
		}
	}
	overBothProtocols(t, func(t *testing.T, start starter) {
		for _, text := range []string{"short", strings.Repeat("past the 64 KiB that is read ahead ", 4000)} {
			check := func(end ending) {
				t.Helper()
				if end.err != nil {
					t.Fatal(end.err)
				}
				if trailer := end.resp.Trailer; end.body != text || !end.resp.Uncompressed || trailer.Get("X-Announced")+trailer.Get("X-Late") != "ab" {
					t.Errorf("got %d of %d bytes, with trailers %v", len(end.body), len(text), trailer)
				}
			}
			url, base := start(refusingOnce(answer(http.StatusOK, text)))
			check(call(clientOver(base, unkeyed(), peeking), post(t.Context(), url)))

			// The retry finds no token, so the response that was kept is the last word.
			p := keyed()
			p.Rate.PerSecond = 0.001
			url, base = start(answer(http.StatusServiceUnavailable, text))
			end := call(clientOver(base, p), post(t.Context(), url))
			check(end)
			end.want(t, policy.Unknown, 1)
		}
	})
}

func TestCorruptGzipDoesNotUndoASuccess(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, start starter) {
		url, base := start(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			_, _ = io.WriteString(w, "this is not gzip")
		})
		end := call(clientOver(base, keyed(), peeking), post(t.Context(), url))
		end.want(t, policy.Succeeded, 1)
		if !errors.Is(end.err, gzip.ErrHeader) {
			t.Errorf("reading gave %v, want gzip's error", end.err)
		}
	})
}

// summing sets a request's trailer at the end of its body, as a checksum does.
type summing struct {
	io.Reader
	trailer http.Header
}

func (s summing) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if err != nil {
		s.trailer["X-Sum"] = []string{"42"}
	}
	return n, err
}

func TestRequestTrailerGoesOnEveryAttempt(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, start starter) {
		seen := make(chan string, maxAttempts)
		url, base := start(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			seen <- string(body) + r.Trailer.Get("X-Sum")
			w.WriteHeader(http.StatusTooManyRequests)
		})
		trailer := http.Header{"X-Sum": nil}
		req := request(t.Context(), http.MethodPost, url, summing{strings.NewReader(payload), trailer})
		req.Trailer, req.ContentLength = trailer, -1
		call(clientOver(base, unkeyed()), req).want(t, policy.Transient, maxAttempts)
		for range maxAttempts {
			if got := await(t, "an attempt", seen); got != payload+"42" {
				t.Errorf("got %q", got)
			}
		}
	})
}

func TestRefusalWhoseBodyNeverEndsIsStillRetried(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, start starter) {
		var arrivals atomic.Int32
		left := make(chan struct{})
		url, base := start(func(w http.ResponseWriter, r *http.Request) {
			if _, _ = io.Copy(io.Discard, r.Body); arrivals.Add(1) > 1 {
				return
			}
			w.Header().Set("Content-Encoding", "gzip")
			w.WriteHeader(http.StatusTooManyRequests)
			_ = gzip.NewWriter(w).Flush()
			flush(w)
			<-r.Context().Done()
			close(left)
		})
		base.MaxConnsPerHost = 1 // the retry needs the very connection that the refusal holds
		call(clientOver(base, unkeyed()), post(t.Context(), url)).want(t, policy.Succeeded, 2)
		await(t, "the refusal to be closed", left)
	})
}

func TestEventsArriveOneByOneUntilTheCallerLeaves(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, start starter) {
		next := make(chan int)
		url, base := start(refusingOnce(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			for flush(w); ; flush(w) {
				select {
				case n := <-next:
					fmt.Fprintf(w, "data: %d\n", n)
				case <-r.Context().Done():
					return
				}
			}
		}))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		resp, err := clientOver(base, unkeyed()).Do(request(ctx, http.MethodPost, url, nil))
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		events := bufio.NewReader(resp.Body)
		for n := range 3 {
			next <- n
			if line, err := events.ReadString('\n'); line != fmt.Sprintf("data: %d\n", n) {
				t.Fatalf("event %d: %q, %v", n, line, err)
			}
		}
		cancel()
		if _, err := events.ReadByte(); !errors.Is(err, context.Canceled) {
			t.Errorf("the read ended with %v", err)
		}
	})
}

func TestRequestBodyStaysOpenWhileTheResponseStreams(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, start starter) {
		url, base := start(func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex()
			flush(w)
			for lines := bufio.NewScanner(r.Body); lines.Scan(); flush(w) {
				fmt.Fprintln(w, lines.Text())
			}
		})
		body, say := io.Pipe()
		defer say.Close()
		resp, err := clientOver(base, unkeyed()).Do(request(t.Context(), http.MethodPost, url, body))
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		echo := bufio.NewReader(resp.Body)
		for _, word := range []string{"one\n", "two\n"} {
			_, _ = io.WriteString(say, word)
			if line, err := echo.ReadString('\n'); line != word {
				t.Fatalf("got %q, %v", line, err)
			}
		}
	})
}

type failingReader struct{}

var errDisk = errors.New("the disk failed")

func (failingReader) Read([]byte) (int, error) { return 0, errDisk }

func TestBodyThatFailsHalfWayIsNeverWhole(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, start starter) {
		var whole atomic.Int32
		url, base := start(func(_ http.ResponseWriter, r *http.Request) {
			if _, err := io.ReadAll(r.Body); err == nil {
				whole.Add(1)
			}
		})
		end := call(clientOver(base, keyed()), request(t.Context(), http.MethodPost, url, io.MultiReader(stream(payload), failingReader{})))
		end.want(t, policy.Unknown, 1)
		if !errors.Is(end.err, errDisk) || end.Reason != policy.ReasonBody {
			t.Errorf("got %v (%s), want the body's error", end.err, end.Reason)
		}
		wantCount(t, "whole bodies", whole.Load(), 0)
	})
}
