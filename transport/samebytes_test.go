package transport_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// seekOnly hides all of a reader's methods but Read and Seek.
type seekOnly struct{ io.ReadSeeker }

func bodyKinds(t *testing.T) map[string]func(string) io.Reader {
	return map[string]func(string) io.Reader{
		"bytes":   func(s string) io.Reader { return bytes.NewReader([]byte(s)) },
		"buffer":  func(s string) io.Reader { return bytes.NewBufferString(s) },
		"file":    func(s string) io.Reader { return asFile(t, s) },
		"section": func(s string) io.Reader { return io.NewSectionReader(strings.NewReader("skip"+s), 4, int64(len(s))) },
		"seeker": func(s string) io.Reader {
			r := strings.NewReader("skip" + s)
			_, _ = r.Seek(4, io.SeekStart)
			return seekOnly{r}
		},
		"stream": asStream,
	}
}

func opening(open func(string) io.Reader, text string) func() (io.ReadCloser, error) {
	return func() (io.ReadCloser, error) {
		return requestFrom(context.Background(), "POST", apiURL, open(text)).Body, nil
	}
}

// receiver is a base that keeps the bytes of each attempt. It reads no more of
// the first than firstLimit, if that is set, and gives its statuses in turn.
type receiver struct {
	statuses   []int
	firstLimit int64
	received   []string
}

func (r *receiver) RoundTrip(req *http.Request) (*http.Response, error) {
	defer req.Body.Close()
	var body io.Reader = req.Body
	if len(r.received) == 0 && r.firstLimit > 0 {
		body = io.LimitReader(body, r.firstLimit)
	}
	got, err := io.ReadAll(body)
	r.received = append(r.received, string(got))
	if err != nil {
		return nil, err
	}
	return reply(r.statuses[min(len(r.received), len(r.statuses))-1]), nil
}

// wantOnly checks that no attempt held a byte that text does not, and that a success held them all.
func (r *receiver) wantOnly(t *testing.T, text string, got ended) {
	t.Helper()
	for i, received := range r.received {
		if !strings.HasPrefix(text, received) {
			t.Errorf("attempt %d sent other bytes", i+1)
		}
	}
	if got.Outcome == policy.Succeeded && r.received[len(r.received)-1] != text {
		t.Error("it succeeded with a part of the body")
	}
}

func withAndWithoutBegin(t *testing.T) map[string]context.Context {
	begun, _ := policy.Begin(t.Context(), "")
	return map[string]context.Context{"bare": t.Context(), "begun": begun}
}

var bodySizes = []int{10, 32 << 10, 100_000, 1<<20 + 70_000}

func TestBodyIsWhatIsSentWhateverGetBodyGives(t *testing.T) {
	for kind, open := range bodyKinds(t) {
		for _, size := range bodySizes {
			text := payload(size)
			for change, stale := range map[string]string{"start": "X" + text[1:], "end": text[:size-1] + "X", "longer": text + "X", "shorter": text[:size-1]} {
				for _, firstLimit := range []int64{0, 40_000} {
					for name, ctx := range withAndWithoutBegin(t) {
						t.Run(fmt.Sprint(kind, size, change, firstLimit, name), func(t *testing.T) {
							base := &receiver{statuses: []int{429, 200}, firstLimit: firstLimit}
							req := requestFrom(ctx, "POST", apiURL, open(text))
							req.GetBody = opening(asStream, stale)
							got := callThrough(over(base, briefly(policy.Keyed())), req)
							base.wantOnly(t, text, got)
							if firstLimit == 0 && base.received[0] != text {
								t.Error("the first attempt did not send all of Body")
							}
							if got.Outcome != policy.Succeeded {
								got.wantReason(t, policy.ReasonBody)
							}
						})
					}
				}
			}
		}
	}
}

func TestAStaleGetBodyCostsNoAttemptWhenItsStartDiffers(t *testing.T) {
	base := &receiver{statuses: []int{429, 200}}
	req := requestFrom(t.Context(), "POST", apiURL, asStream(payload(100_000)))
	req.GetBody = opening(asStream, "other")
	got := callThrough(over(base, briefly(policy.Unkeyed())), req)
	got.want(t, policy.Transient, 1)
	got.wantReason(t, policy.ReasonBody)
}

func TestARedirectNeverSendsAStaleGetBody(t *testing.T) {
	for kind, open := range bodyKinds(t) {
		for getBody, want := range map[string]policy.Outcome{"ABC": policy.Succeeded, "abc": policy.Transient} {
			base := &receiver{statuses: []int{307, 200}}
			redirecting := baseFunc(func(req *http.Request) (*http.Response, error) {
				resp, err := base.RoundTrip(req)
				resp.Header.Set("Location", "/moved")
				return resp, err
			})
			req := request(t.Context(), "POST", apiURL, getBody)
			req.Body = requestFrom(t.Context(), "POST", apiURL, open("ABC")).Body
			got := callThrough(over(redirecting, briefly(policy.Keyed())), req)
			if base.wantOnly(t, "ABC", got); got.Outcome != want {
				t.Errorf("%s with GetBody of %q: got %v, want %v: %v", kind, getBody, got.Outcome, want, got.err)
			}
		}
	}
}

func TestAnOperationKnowsItsWriteByBody(t *testing.T) {
	for kind, open := range bodyKinds(t) {
		for _, size := range bodySizes {
			t.Run(fmt.Sprint(kind, size), func(t *testing.T) {
				p := policy.Keyed()
				p.Retry.MaxAttempts = 1
				base, text := &receiver{statuses: []int{502, 502}}, payload(size)
				rt := over(base, p)
				ctx, _ := policy.Begin(t.Context(), "")
				send := func(body string) ended {
					req := requestFrom(ctx, "POST", apiURL, open(body))
					req.GetBody = opening(open, text)
					return callThrough(rt, req)
				}
				send(text).want(t, policy.Unknown, 1)
				send(text).want(t, policy.Unknown, 2)
				got := send(text[:size-1] + "X")
				if !errors.Is(got.err, transport.ErrOperation) || len(base.received) != 2 {
					t.Errorf("another body with the same GetBody: %d sent, error %v", len(base.received), got.err)
				}
				base.wantOnly(t, text, got)
			})
		}
	}
}

func TestABodyThatCannotBeSetAsideIsSentAndNotCompared(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir()+"/absent")
	p := policy.Keyed()
	p.Retry.MaxAttempts = 1
	base, text := &receiver{statuses: []int{502}}, payload(2<<20)
	rt := over(base, p)
	ctx, _ := policy.Begin(t.Context(), "")
	for range 2 {
		req := requestFrom(ctx, "POST", apiURL, asStream(text))
		req.GetBody = opening(asStream, text)
		callThrough(rt, req).want(t, policy.Unknown, 1)
	}
	if len(base.received) != 1 || base.received[0] != text {
		t.Errorf("%d attempts, or the first was not whole", len(base.received))
	}
}

func TestEveryKindOfBodyIsSentAgain(t *testing.T) {
	for kind, open := range bodyKinds(t) {
		for _, size := range bodySizes {
			for _, firstLimit := range []int64{0, 5, 40_000} {
				for name, ctx := range withAndWithoutBegin(t) {
					t.Run(fmt.Sprint(kind, size, firstLimit, name), func(t *testing.T) {
						base, text := &receiver{statuses: []int{503, 503, 200}, firstLimit: firstLimit}, payload(size)
						req := requestFrom(ctx, "POST", apiURL, open(text))
						if req.GetBody = nil; kind == "stream" {
							req.GetBody = opening(open, text)
						}
						got := callThrough(over(base, briefly(policy.Keyed())), req)
						got.want(t, policy.Succeeded, 3)
						base.wantOnly(t, text, got)
					})
				}
			}
		}
	}
}

func TestGetBodyMayRewindTheReaderBehindBody(t *testing.T) {
	for name, ctx := range withAndWithoutBegin(t) {
		t.Run(name, func(t *testing.T) {
			base, text := &receiver{statuses: []int{503, 503, 200}, firstLimit: 70_000}, payload(2<<20)
			shared := strings.NewReader(text)
			req := requestFrom(ctx, "POST", apiURL, &trackedBody{Reader: shared})
			req.GetBody = func() (io.ReadCloser, error) {
				_, err := shared.Seek(0, io.SeekStart)
				return req.Body, err
			}
			got := callThrough(over(base, briefly(policy.Keyed())), req)
			got.want(t, policy.Succeeded, 3)
			base.wantOnly(t, text, got)
		})
	}
}

func TestARequestWithGetBodyMayBeSentTwice(t *testing.T) {
	for kind, open := range bodyKinds(t) {
		for name, ctx := range withAndWithoutBegin(t) {
			t.Run(kind+name, func(t *testing.T) {
				p := policy.Keyed()
				p.Retry.MaxAttempts = 1
				base, text := &receiver{statuses: []int{429, 200}}, payload(100_000)
				rt := over(base, p)
				req := requestFrom(ctx, "POST", apiURL, open(text))
				req.GetBody, req.ContentLength = opening(open, text), int64(len(text))
				callThrough(rt, req)
				if got := callThrough(rt, req); got.Outcome != policy.Succeeded || base.received[1] != text {
					t.Errorf("got %v: %v", got.Outcome, got.err)
				}
			})
		}
	}
}

// scrambler gives other bytes each time that it is read, though it can seek.
type scrambler struct {
	io.ReadSeeker
	reads byte
}

func (s *scrambler) Read(p []byte) (int, error) {
	n, err := s.ReadSeeker.Read(p)
	if s.reads++; n > 0 {
		p[0] = s.reads
	}
	return n, err
}

func TestASeekerThatGivesOtherBytesIsNotSentAgain(t *testing.T) {
	base := &receiver{statuses: []int{429, 200}}
	got := callThrough(over(base, briefly(policy.Keyed())), requestFrom(t.Context(), "POST", apiURL, &scrambler{ReadSeeker: strings.NewReader(payload(100_000))}))
	got.want(t, policy.Transient, 1)
	got.wantReason(t, policy.ReasonBody)
}

func TestAFileThatChangedUnderItsOldTimeIsNotSentAgain(t *testing.T) {
	f := asFile(t, "amount=5")
	rewrite := transport.WithObserver(func(_ context.Context, e transport.Event) {
		if info, err := f.Stat(); e.Kind == transport.EventRetry && err == nil {
			_ = os.WriteFile(f.Name(), []byte("skipamount=9"), 0o600)
			_ = os.Chtimes(f.Name(), time.Time{}, info.ModTime())
		}
	})
	base := &receiver{statuses: []int{502, 200}}
	got := callThrough(over(base, briefly(policy.Keyed()), rewrite), requestFrom(t.Context(), "POST", apiURL, f))
	got.wantReason(t, policy.ReasonBody)
	base.wantOnly(t, "amount=5", got)
}

func TestTheDeadlineHoldsWhileABodyWithGetBodyBlocks(t *testing.T) {
	for _, begin := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			r, ctx := inBubble(t, policy.Keyed()), t.Context()
			if begin {
				ctx, _ = policy.Begin(ctx, "")
			}
			blocked, _ := io.Pipe()
			req := requestFrom(ctx, "POST", r.api.URL, struct {
				io.Reader
				io.Closer
			}{io.MultiReader(strings.NewReader(payload(100_000)), blocked), blocked})
			req.GetBody = opening(asStream, payload(200_000))
			began := time.Now()
			if got := exchangeWith(r.client, req); got.err == nil || time.Since(began) > 32*time.Second {
				t.Errorf("after %v: %v", time.Since(began), got.err)
			}
			synctest.Wait()
			r.wantLedger(0, 0)
		})
	}
}
