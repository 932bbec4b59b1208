package wire_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"testing"

	"golang.org/x/net/http2"

	"github.com/saferetry/saferetry/policy"
	h2 "github.com/saferetry/saferetry/test/wire/rawhttp2"
)

// overEachHTTP2 runs test with each kind of base, over TLS and in cleartext.
func overEachHTTP2(t *testing.T, test func(t *testing.T, start h2Starter)) {
	bases := map[string]func(*h2.Server) http.RoundTripper{
		"direct":  func(s *h2.Server) http.RoundTripper { return s.Base() },
		"wrapped": func(s *h2.Server) http.RoundTripper { return wrapped(s.Base()) },
		"xnet":    (*h2.Server).XNetBase,
	}
	for name, base := range bases {
		for scheme, secure := range map[string]bool{"tls": true, "cleartext": false} {
			t.Run(name+"/"+scheme, func(t *testing.T) {
				test(t, func(t *testing.T, script ...h2.Reply) (*h2.Server, http.RoundTripper) {
					api := h2.Start(t, secure, script...)
					return api, base(api)
				})
			})
		}
	}
}

type h2Starter func(*testing.T, ...h2.Reply) (*h2.Server, http.RoundTripper)

// unprocessed are the replies which promise that nothing ran (RFC 9113, 8.7).
var unprocessed = map[string]h2.Reply{
	"refused":          h2.After(h2.Reset(http2.ErrCodeRefusedStream)),
	"refused early":    h2.Early(h2.Reset(http2.ErrCodeRefusedStream)),
	"goaway":           h2.After(h2.GoAwayBefore(http2.ErrCodeNo)),
	"goaway early":     h2.Early(h2.GoAwayBefore(http2.ErrCodeNo)),
	"goaway and close": h2.After(h2.GoAwayBefore(http2.ErrCodeNo), h2.HangUp),
	"goaway in anger":  h2.After(h2.GoAwayBefore(http2.ErrCodeEnhanceYourCalm)),
}

// lost are the replies that apply the write and lose its answer.
var lost = map[string]h2.Reply{
	"protocol error":      h2.After(h2.Apply, h2.Reset(http2.ErrCodeProtocol)),
	"103, protocol error": h2.After(h2.Apply, h2.Status(103), h2.Reset(http2.ErrCodeProtocol)),
	"internal error":      h2.After(h2.Apply, h2.Reset(http2.ErrCodeInternal)),
	"cancel":              h2.After(h2.Apply, h2.Reset(http2.ErrCodeCancel)),
	"no error":            h2.After(h2.Apply, h2.Reset(http2.ErrCodeNo)),
	"close":               h2.After(h2.Apply, h2.HangUp),
	"goaway that covers it, and quotes a refusal": h2.After(h2.Apply,
		h2.GoAwayAfter(http2.ErrCodeInternal, "http2: Transport received GOAWAY from server ErrCode:"), h2.HangUp),
}

func TestUnprocessedStreamIsRetriedEvenUnkeyed(t *testing.T) {
	overEachHTTP2(t, func(t *testing.T, start h2Starter) {
		for name, refusal := range unprocessed {
			t.Run(name, func(t *testing.T) {
				api, base := start(t, refusal, h2.After(h2.Apply, h2.Status(201)), refusal)
				client := clientOver(base, unkeyed())
				// The second write meets its refusal on a connection that has been used.
				for _, body := range []io.Reader{strings.NewReader(payload), stream(payload)} {
					end := call(client, request(t.Context(), http.MethodPost, api.URL, body))
					end.want(t, policy.Succeeded, 2)
					if all := api.Arrivals(); all[len(all)-1] != (h2.Arrival{Key: end.Key, Body: payload}) || all[len(all)-2].Key != end.Key {
						t.Errorf("arrivals %q, want the whole body under the key %s", all, end.Key)
					}
				}
				wantCount(t, "applied", api.Applied(), 2)
			})
		}
	})
}

func TestStreamThatIsAlwaysRefusedIsTransient(t *testing.T) {
	overEachHTTP2(t, func(t *testing.T, start h2Starter) {
		api, base := start(t, unprocessed["refused"], unprocessed["goaway"], unprocessed["refused early"])
		call(clientOver(base, unkeyed()), post(t.Context(), api.URL)).want(t, policy.Transient, maxAttempts)
		wantCount(t, "arrivals", len(api.Arrivals()), maxAttempts)
	})
}

// Without a body net/http resends at once and hides why, so a refusal cannot be
// told from a reset.
func TestRefusedStreamWithoutABodyIsUnknown(t *testing.T) {
	overEachHTTP2(t, func(t *testing.T, start h2Starter) {
		for _, name := range []string{"refused", "goaway"} {
			api, base := start(t, unprocessed[name])
			call(clientOver(base, unkeyed()), request(t.Context(), http.MethodPost, api.URL, nil)).want(t, policy.Unknown, 1)
			wantCount(t, "arrivals", len(api.Arrivals()), 1)

			api, base = start(t, unprocessed[name])
			call(clientOver(base, keyed()), request(t.Context(), http.MethodPost, api.URL, nil)).want(t, policy.Succeeded, 2)
			wantCount(t, "applied", api.Applied(), 1)
		}
	})
}

func TestResetAfterTheWriteWasReadIsUnknown(t *testing.T) {
	overEachHTTP2(t, func(t *testing.T, start h2Starter) {
		for name, reply := range lost {
			t.Run(name, func(t *testing.T) {
				api, base := start(t, reply, reply, reply)
				client := clientOver(base, unkeyed())
				for _, body := range bodies() {
					call(client, request(t.Context(), http.MethodPost, api.URL, body())).want(t, policy.Unknown, 1)
				}
				wantCount(t, "arrivals", len(api.Arrivals()), len(bodies()))
			})
		}
	})
}

func TestRefusalAfterAResetDoesNotLiftTheDoubt(t *testing.T) {
	overEachHTTP2(t, func(t *testing.T, start h2Starter) {
		api, base := start(t, lost["protocol error"], unprocessed["refused"], unprocessed["goaway"])
		end := call(clientOver(base, keyed()), post(t.Context(), api.URL))
		end.want(t, policy.Unknown, maxAttempts)
		for _, arrival := range api.Arrivals() {
			if arrival != (h2.Arrival{Key: end.Key, Body: payload}) {
				t.Errorf("%q arrived, want the same body under the key %s", arrival, end.Key)
			}
		}
	})
}

func TestResetAfterTheAnswersHeadersKeepsTheirVerdict(t *testing.T) {
	overEachHTTP2(t, func(t *testing.T, start h2Starter) {
		for _, code := range []http2.ErrCode{http2.ErrCodeProtocol, http2.ErrCodeRefusedStream} {
			api, base := start(t, h2.After(h2.Apply, h2.Headers(201), h2.Reset(code)))
			end := call(clientOver(base, keyed()), post(t.Context(), api.URL))
			end.want(t, policy.Succeeded, 1)
			if end.err == nil {
				t.Error("the cut body read as whole")
			}
		}
	})
}

func TestGracefulShutdownLetsTheWriteFinish(t *testing.T) {
	overEachHTTP2(t, func(t *testing.T, start h2Starter) {
		api, base := start(t, h2.After(h2.GoAwayAfter(http2.ErrCodeNo, ""), h2.Apply, h2.Status(201)))
		call(clientOver(base, unkeyed()), post(t.Context(), api.URL)).want(t, policy.Succeeded, 1)
	})
}

func TestReadIsRetriedAfterAnyReset(t *testing.T) {
	overEachHTTP2(t, func(t *testing.T, start h2Starter) {
		api, base := start(t, lost["internal error"], lost["close"], lost["cancel"])
		call(clientOver(base, unkeyed()), request(t.Context(), http.MethodGet, api.URL, nil)).want(t, policy.Transient, maxAttempts)
	})
}

func TestBaseThatSetsGetBodyCannotResendAfterAReset(t *testing.T) {
	overEachHTTP2(t, func(t *testing.T, start h2Starter) {
		for _, name := range []string{"protocol error", "103, protocol error"} {
			t.Run(name, func(t *testing.T) {
				api, base := start(t, lost[name])
				call(clientOver(signing(base), unkeyed()), post(t.Context(), api.URL)).want(t, policy.Unknown, 1)
				wantCount(t, "applied", api.Applied(), 1)
			})
		}
	})
}

// withValuesOf replaces a context's trace, where httptrace would compose the two.
type withValuesOf struct {
	context.Context
	values context.Context
}

func (c withValuesOf) Value(key any) any {
	if trace, ok := c.values.Value(key).(*httptrace.ClientTrace); ok {
		return trace
	}
	return c.Context.Value(key)
}

// The hooks run on two goroutines. Holding one back makes the rare order certain.
func TestInterimAnswerThatOvertakesTheWritesHookIsNoAnswer(t *testing.T) {
	api := h2.Start(t, true, h2.After(h2.Status(200)), lost["103, protocol error"])
	inner, overtaken := api.Base(), make(chan struct{})
	// The held hook keeps the write lock, which the first exchange of settings needs.
	discard(inner.RoundTrip(request(t.Context(), http.MethodGet, api.URL, nil)))
	base := roundTripFunc(func(req *http.Request) (*http.Response, error) {
		trace := *httptrace.ContextClientTrace(req.Context())
		ours := trace
		trace.WroteHeaders = func() { <-overtaken; ours.WroteHeaders() }
		trace.Got1xxResponse = func(status int, h textproto.MIMEHeader) error {
			defer close(overtaken)
			return ours.Got1xxResponse(status, h)
		}
		return inner.RoundTrip(req.WithContext(withValuesOf{req.Context(), httptrace.WithClientTrace(t.Context(), &trace)}))
	})
	call(clientOver(base, unkeyed()), request(t.Context(), http.MethodPost, api.URL, nil)).want(t, policy.Unknown, 1)
	wantCount(t, "applied", api.Applied(), 1)
}

func TestStoppingAResendSparesTheOtherStreams(t *testing.T) {
	overEachHTTP2(t, func(t *testing.T, start h2Starter) {
		held := make(chan struct{})
		api, base := start(t, h2.After(h2.Hold(held, h2.Apply, h2.Status(201))), unprocessed["refused"])
		client := clientOver(base, unkeyed())
		bystander := make(chan ending, 1)
		go func() { bystander <- call(client, post(t.Context(), api.URL)) }()
		await(t, "the first write", held)

		call(client, request(t.Context(), http.MethodPost, api.URL, nil)).want(t, policy.Unknown, 1)
		api.Release()
		await(t, "its answer", bystander).want(t, policy.Succeeded, 1)
	})
}
