package inboxstacks_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"connectrpc.com/connect"
	"github.com/go-chi/chi/v5/middleware"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

type silentEntry struct{ middleware.LogEntry }

func (silentEntry) Panic(any, []byte) {}

func recovering(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		middleware.Recoverer(next).ServeHTTP(w, middleware.WithLogEntry(r, silentEntry{}))
	})
}

// upgrading is a proxy that is set up for WebSockets.
func upgrading(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Connection", "Upgrade")
		next.ServeHTTP(w, r)
	})
}

// compressing closes its stream as a panic passes, as gorilla's middleware does.
func compressing(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		zipped := gzip.NewWriter(w)
		defer zipped.Close()
		next.ServeHTTP(zipping{w, zipped}, r)
	})
}

type zipping struct {
	http.ResponseWriter
	to *gzip.Writer
}

func (z zipping) Write(p []byte) (int, error) { return z.to.Write(p) }

// answering is recovery that gives a panic this status, or none.
func answering(status int, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			if recover() != nil && status != 0 {
				w.WriteHeader(status)
			}
		}()
		next.ServeHTTP(w, r)
	})
}

// chargeOnce makes one attempt through our transport.
func chargeOnce(t *testing.T, h http.Handler, options ...transport.Option) policy.Report {
	server := httptest.NewServer(h)
	defer server.Close()
	p := policy.Keyed()
	p.Retry.MaxAttempts = 1
	rt := transport.MustNew(p, options...)
	defer rt.CloseIdleConnections()
	r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL+"/charges", nil)
	must(t, err)
	resp, err := rt.RoundTrip(r)
	must(t, err)
	defer resp.Body.Close()
	return transport.ReportOf(resp, nil)
}

func TestFailedWorkIsNoSuccessUnderMiddlewareThatLeaves200(t *testing.T) {
	for name, c := range map[string]struct {
		around func(s *shop, panics http.Handler) http.Handler
		status int
		want   policy.Outcome
	}{
		"recovery that only logs": {func(s *shop, h http.Handler) http.Handler { return answering(0, s.box.Wrap(h)) }, 200, policy.Unknown},
		"a compressor behind recovery": {func(s *shop, h http.Handler) http.Handler {
			return recovering(compressing(s.box.Wrap(h)))
		}, 200, policy.Unknown},
		"chi's recovery in an upgrade": {func(s *shop, h http.Handler) http.Handler {
			return upgrading(recovering(s.box.Wrap(h)))
		}, 200, policy.Unknown},
		"the same behind the inbox": {func(s *shop, h http.Handler) http.Handler {
			return upgrading(s.box.Wrap(recovering(h)))
		}, 500, policy.Unknown},
		"an error that nobody answers": {func(s *shop, _ http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_ = s.box.Serve(w, r, func(_ http.ResponseWriter, r *http.Request) error {
					s.charge(r.Context())
					return errors.New("boom")
				})
			})
		}, 200, policy.Unknown},
		"a key that the server chooses": {func(s *shop, h http.Handler) http.Handler {
			box := newInbox(t, s.store, inbox.WithKey(func(*http.Request, []byte) string { return "order-1" }))
			return answering(0, box.Wrap(h))
		}, 200, policy.Unknown},
		"recovery that rejects": {func(s *shop, h http.Handler) http.Handler {
			return upgrading(compressing(answering(400, s.box.Wrap(h))))
		}, 400, policy.Permanent},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			got := chargeOnce(t, c.around(s, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				s.charge(r.Context())
				panic("boom")
			})))
			if got.Status != c.status || got.Outcome != c.want {
				t.Errorf("got %d and %v, want %d and %v", got.Status, got.Outcome, c.status, c.want)
			}
			s.wantLedger(1, 0)
		})
	}
}

func TestAClassifierMayRejectThat200ButNotMakeItASuccess(t *testing.T) {
	for says, want := range map[policy.Outcome]policy.Outcome{policy.Succeeded: policy.Unknown, policy.Permanent: policy.Permanent} {
		s := newShop(t)
		h := answering(200, s.box.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("boom") })))
		got := chargeOnce(t, h, transport.WithClassifier(func(*http.Response, policy.Outcome) policy.Outcome { return says }))
		if got.Outcome != want {
			t.Errorf("the classifier says %v: got %v, want %v", says, got.Outcome, want)
		}
	}
}

func TestThat200IsNoSuccessUnderAPolicyThatIgnoresReplays(t *testing.T) {
	s, p := newShop(t), policy.Keyed()
	p.Answers.IgnoreReplays = true
	server := httptest.NewServer(failingOnce(s, inJSON(`{}`), inJSON(`{}`)))
	defer server.Close()
	rt := transport.MustNew(p)
	defer rt.CloseIdleConnections()
	for _, want := range []policy.Outcome{policy.Unknown, policy.Succeeded} {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL, nil)
		must(t, err)
		resp, err := rt.RoundTrip(r)
		must(t, err)
		must(t, resp.Body.Close())
		if got := transport.ReportOf(resp, nil).Outcome; got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	s.wantLedger(2, 1)
}

// failingOnce panics in its first run, and leaves the answer to answerPanic.
func failingOnce(s *shop, answerPanic, succeed http.HandlerFunc) http.Handler {
	h := s.box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.charge(r.Context()); s.runs.Load() == 1 {
			panic("boom")
		}
		succeed(w, r)
	}))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			if recover() != nil {
				answerPanic(w, r)
			}
		}()
		h.ServeHTTP(w, r)
	})
}

func inJSON(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, body)
	}
}

func TestAnErrorInThat200CountsAsUsual(t *testing.T) {
	const failure = `{"ok":false,"error":"internal_error"}`
	finds := func(outcome policy.Outcome) transport.Option {
		return transport.WithClassifier(func(resp *http.Response, given policy.Outcome) policy.Outcome {
			if body, _ := io.ReadAll(resp.Body); given == policy.Succeeded && string(body) == failure {
				return outcome
			}
			return given
		})
	}
	for name, c := range map[string]struct {
		format        policy.ErrorFormat
		classifier    transport.Option
		want          policy.Outcome
		runs, charges int
	}{
		"a passing error":  {"", finds(policy.Transient), policy.Succeeded, 2, 1},
		"a doubtful error": {"", finds(policy.Unknown), policy.Succeeded, 2, 1},
		"a rejection":      {"", finds(policy.Permanent), policy.Permanent, 1, 0},
		"an error format":  {"slack", finds(policy.Succeeded), policy.Succeeded, 2, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s, p := newShop(t), policy.Inbox()
			server := httptest.NewServer(failingOnce(s, inJSON(failure), inJSON(`{"ok":true}`)))
			defer server.Close()
			p.Answers.Errors = c.format
			rt := transport.MustNew(p, c.classifier)
			defer rt.CloseIdleConnections()
			r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL, nil)
			must(t, err)
			resp, err := rt.RoundTrip(r)
			must(t, err)
			defer resp.Body.Close()
			if got := transport.ReportOf(resp, nil).Outcome; got != c.want {
				t.Errorf("got %v, want %v", got, c.want)
			}
			s.wantLedger(c.runs, c.charges)
		})
	}
}

func TestRPCStatusThatRecoveryGivesCounts(t *testing.T) {
	fails := func(code connect.Code) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			_ = connect.NewErrorWriter().Write(w, r, connect.NewError(code, errBank))
		}
	}
	succeeds := connect.NewUnaryHandler(unary, func(context.Context, *connect.Request[text]) (*connect.Response[text], error) {
		return connect.NewResponse(wrapperspb.String("charged")), nil
	}).ServeHTTP
	for name, c := range map[string]struct {
		answer        http.HandlerFunc
		want          policy.Outcome
		runs, charges int
	}{
		"internal":         {fails(connect.CodeInternal), policy.Succeeded, 2, 1},
		"invalid argument": {fails(connect.CodeInvalidArgument), policy.Permanent, 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s, rt := newShop(t), transport.MustNew(policy.Inbox())
			defer rt.CloseIdleConnections()
			server := serveRPC(t, failingOnce(s, c.answer, succeeds))
			r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL+unary, bytes.NewReader(make([]byte, 5)))
			must(t, err)
			r.Header.Set("Content-Type", "application/grpc")
			resp, err := rt.RoundTrip(r)
			if err == nil {
				_, _ = io.Copy(io.Discard, resp.Body)
				defer resp.Body.Close()
			}
			if got := transport.ReportOf(resp, err).Outcome; got != c.want {
				t.Errorf("got %v, want %v", got, c.want)
			}
			s.wantLedger(c.runs, c.charges)
		})
	}
}

func TestSilentSuccessStandsInARequestThatAsksForAnUpgrade(t *testing.T) {
	for _, option := range []sqlstore.Option{nil, sqlstore.WithoutTransaction()} {
		s := newShop(t, option)
		h := s.box.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { s.charge(r.Context()) }))
		if got := chargeOnce(t, upgrading(recovering(h))); got.Outcome != policy.Succeeded {
			t.Errorf("got %v, want a success", got.Outcome)
		}
		s.wantLedger(1, 1)
	}
}
