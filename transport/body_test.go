package transport_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func payload(size int) string {
	return strings.Repeat("0123456789abcdefg", size/17+1)[:size]
}

func asStream(text string) io.Reader { return &trackedBody{Reader: strings.NewReader(text)} }

// asFile returns a file that reads as text from where it stands.
func asFile(t *testing.T, text string) *os.File {
	name := filepath.Join(t.TempDir(), "body")
	if err := os.WriteFile(name, []byte("skip"+text), 0o600); err != nil {
		t.Fatal(err)
	}
	f, err := os.Open(name)
	if err == nil {
		_, err = f.Seek(4, io.SeekStart)
	}
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestEveryAttemptSendsTheSameBytes(t *testing.T) {
	for name, c := range map[string]struct {
		size int
		open func(string) io.Reader
	}{
		"memory":          {100, func(s string) io.Reader { return bytes.NewBufferString(s) }},
		"large memory":    {2 << 20, func(s string) io.Reader { return strings.NewReader(s) }},
		"file":            {2 << 20, func(s string) io.Reader { return asFile(t, s) }},
		"short stream":    {100, asStream},
		"longest stream":  {1 << 20, asStream},
		"trickled stream": {300, func(s string) io.Reader { return iotest.OneByteReader(strings.NewReader(s)) }},
		"stream with EOF": {1 << 20, func(s string) io.Reader { return iotest.DataErrReader(strings.NewReader(s)) }},
	} {
		for _, length := range []int{0, c.size} {
			r := onSockets(t, policy.Keyed(), transporttest.Refuse(429), transporttest.ApplyThenDrop)
			req := requestFrom(t.Context(), "POST", r.api.URL, c.open(payload(c.size)))
			req.ContentLength = int64(length)
			exchangeWith(r.client, req).want(t, policy.Succeeded, 3)
			r.wantLedger(3, 1)
			for _, a := range r.api.Arrivals() {
				if a.Body != payload(c.size) {
					t.Errorf("%s of length %d: %d other bytes arrived", name, length, len(a.Body))
				}
			}
		}
	}
}

func TestALongStreamIsSentOnce(t *testing.T) {
	plan := transporttest.Plan{Script: []transporttest.Fault{transporttest.Refuse(429)}}
	r := newRig(t, transporttest.Config{Plan: plan}, policy.Keyed(), transport.WithObserver(func(_ context.Context, e transport.Event) {
		if e.Kind == transport.EventRetry {
			t.Error("it waited for a retry that cannot be sent")
		}
	}))
	got := exchangeWith(r.client, requestFrom(t.Context(), "POST", r.api.URL, asStream(payload(1<<20+1))))
	got.want(t, policy.Transient, 1)
	got.wantReason(t, policy.ReasonBody)
	if r.api.Arrivals()[0].Body != payload(1<<20+1) || got.Status != http.StatusTooManyRequests {
		t.Errorf("status %d, or other bytes arrived", got.Status)
	}
}

func TestAFileThatChangedIsNotSentAgain(t *testing.T) {
	f := asFile(t, "amount=5")
	rewrite := transport.WithObserver(func(_ context.Context, e transport.Event) {
		if e.Kind == transport.EventRetry {
			_ = os.WriteFile(f.Name(), []byte("skipamount=500"), 0o600)
		}
	})
	got := callThrough(over(answering(reply(502)), briefly(policy.Keyed()), rewrite), requestFrom(t.Context(), "POST", apiURL, f))
	got.want(t, policy.Unknown, 1)
	got.wantReason(t, policy.ReasonBody)
	if _, err := f.Stat(); !errors.Is(err, os.ErrClosed) {
		t.Errorf("the file is not closed: %v", err)
	}
}

func TestAFileThatShrinksIsNeverSentAsComplete(t *testing.T) {
	f := asFile(t, "amount=500")
	base := baseFunc(func(req *http.Request) (*http.Response, error) {
		_ = os.Truncate(f.Name(), 12)
		if sent, err := io.ReadAll(req.Body); err == nil {
			t.Errorf("%q reads as the whole body", sent)
		}
		return reply(400), nil
	})
	callThrough(over(base, policy.Keyed()), requestFrom(t.Context(), "POST", apiURL, f))
}

func TestAStaleGetBodyIsNeverSent(t *testing.T) {
	begun, _ := policy.Begin(t.Context(), "")
	for _, ctx := range []context.Context{t.Context(), begun} {
		r := onSockets(t, policy.Keyed(), transporttest.Refuse(429))
		req := request(ctx, "POST", r.api.URL, "abc")
		req.Body = io.NopCloser(strings.NewReader("ABC"))
		got := exchangeWith(r.client, req)
		got.want(t, policy.Transient, 1)
		got.wantReason(t, policy.ReasonBody)
		if sent := r.api.Arrivals()[0].Body; sent != "ABC" {
			t.Errorf("%q arrived", sent)
		}
	}
}

func TestARetryIsWholeAfterAnEarlyAnswer(t *testing.T) {
	const size = 900 << 10
	for _, open := range []func(string) io.Reader{asStream, func(s string) io.Reader { return asFile(t, s) }} {
		var arrivals atomic.Int32
		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if arrivals.Add(1) == 1 {
				w.WriteHeader(http.StatusTooManyRequests)
			} else if body, _ := io.ReadAll(r.Body); string(body) != payload(size) {
				t.Errorf("%d other bytes arrived", len(body))
			}
		}))
		got := callThrough(over(api.Client().Transport, briefly(policy.Keyed())), requestFrom(t.Context(), "POST", api.URL, open(payload(size))))
		got.want(t, policy.Succeeded, 2)
		api.Close()
	}
}

func TestTheDeadlineHoldsWhileTheBodyBlocks(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, transporttest.Config{InMemory: true, HTTP2: http2}, policy.Keyed())
			blocked, _ := io.Pipe()
			began := time.Now()
			got := exchangeWith(r.client, requestFrom(t.Context(), "POST", r.api.URL, struct {
				io.Reader
				io.Closer
			}{io.MultiReader(strings.NewReader("half"), blocked), blocked}))
			if took := time.Since(began); took > 31*time.Second || !errors.Is(got.err, context.DeadlineExceeded) {
				t.Errorf("after %v: %v", took, got.err)
			}
			synctest.Wait()
			r.wantLedger(0, 0)
		})
	}
}

func TestABodyThatFailsIsNeverSentAsComplete(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		r := newRig(t, transporttest.Config{HTTP2: http2}, briefly(policy.Keyed()))
		broken := errors.New("disk on fire")
		body := &trackedBody{Reader: io.MultiReader(strings.NewReader("half"), iotest.ErrReader(broken))}
		got := exchangeWith(r.client, requestFrom(t.Context(), "POST", r.api.URL, body))
		if got.Attempts != 1 || !errors.Is(got.err, broken) || got.Reason != policy.ReasonBody || body.closes.Load() != 1 {
			t.Errorf("%d closes, error %v", body.closes.Load(), got.err)
		}
		r.api.Close()
		r.wantLedger(0, 0)
	}
}

func TestAnUploadThatKeepsMovingOutlivesTheTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inBubble(t, policy.Unkeyed())
		body, upload := io.Pipe()
		go func() {
			defer upload.Close()
			for range 60 {
				time.Sleep(5 * time.Second)
				_, _ = upload.Write([]byte("x"))
			}
		}()
		exchangeWith(r.client, requestFrom(t.Context(), "POST", r.api.URL, body)).want(t, policy.Succeeded, 1)
		r.wantLedger(1, 1)
	})
}

func TestTheBodyIsClosedOnceOnEveryPath(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	badKey, _ := policy.Begin(t.Context(), "\n")
	resumed, _ := policy.Resume(t.Context(), "key-1")
	careless := baseFunc(func(*http.Request) (*http.Response, error) { return nil, errors.New("did not close it") })
	for name, c := range map[string]struct {
		ctx  context.Context
		base http.RoundTripper
	}{
		"success":   {t.Context(), answering(reply(200))},
		"retried":   {t.Context(), answering(reply(429))},
		"error":     {t.Context(), careless},
		"cancelled": {cancelled, answering(reply(200))},
		"bad key":   {badKey, answering(reply(200))},
		"unsafe":    {resumed, answering(reply(200))},
	} {
		for _, withGetBody := range []bool{false, true} {
			bodies := []*trackedBody{{Reader: strings.NewReader("x")}}
			req := requestFrom(c.ctx, "POST", apiURL, bodies[0])
			if withGetBody {
				req.GetBody = func() (io.ReadCloser, error) {
					bodies = append(bodies, &trackedBody{Reader: strings.NewReader("x")})
					return bodies[len(bodies)-1], nil
				}
			}
			callThrough(over(c.base, briefly(policy.Unkeyed())), req)
			for i, body := range bodies {
				if body.closes.Load() != 1 {
					t.Errorf("%s, GetBody %v: body %d was closed %d times", name, withGetBody, i, body.closes.Load())
				}
			}
		}
	}
}
