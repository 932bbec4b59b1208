package inbox_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
)

func oneCaller(*http.Request) string { return "account-1" }

func created(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) }

func wrap(tb testing.TB, h http.HandlerFunc, options ...inbox.Option) http.Handler {
	tb.Helper()
	return wrapOn(tb, inbox.NewMemoryStore(), h, options...)
}

func wrapOn(tb testing.TB, store inbox.Store, h http.HandlerFunc, options ...inbox.Option) http.Handler {
	tb.Helper()
	box, err := inbox.New(store, oneCaller, append([]inbox.Option{inbox.WithLogger(slog.New(slog.DiscardHandler))}, options...)...)
	if err != nil {
		tb.Fatal(err)
	}
	return box.Wrap(h)
}

func post(key, body string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/points", strings.NewReader(body))
	r.Header.Set("Idempotency-Key", key)
	return r
}

func send(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func mustNotRun(t *testing.T) http.HandlerFunc {
	return func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") }
}

func wantStatus(t *testing.T, got *httptest.ResponseRecorder, want int) {
	t.Helper()
	if got.Code != want {
		t.Errorf("got %d %s, want %d", got.Code, got.Body, want)
	}
}

func wantReplay(t *testing.T, got *httptest.ResponseRecorder, want bool) {
	t.Helper()
	if replayed := got.Header().Get("Idempotent-Replayed") == "true"; replayed != want {
		t.Errorf("got %d %.100s, replayed: %t; want %t", got.Code, got.Body, replayed, want)
	}
}

func wantProblem(t *testing.T, got *httptest.ResponseRecorder, status int, name string) {
	t.Helper()
	var p struct {
		Type, Title, Detail string
		Status              int
	}
	err := json.Unmarshal(got.Body.Bytes(), &p)
	if err != nil || got.Code != status || p.Status != status || p.Type != "urn:saferetry:inbox:"+name ||
		p.Title == "" || p.Detail == "" || got.Header().Get("Content-Type") != "application/problem+json" {
		t.Errorf("got %d %v %s, want the problem %s with %d", got.Code, got.Header(), got.Body, name, status)
	}
}

func TestBadKeysAreRefused(t *testing.T) {
	for _, method := range []string{http.MethodPost, http.MethodPatch} {
		wantProblem(t, send(wrap(t, mustNotRun(t)), httptest.NewRequest(method, "/", nil)), 400, "key-missing")
	}
	for _, keys := range [][]string{{""}, {`""`}, {`"open`}, {"é"}, {strings.Repeat("k", 256)}, {"one", "two"}} {
		r := post("", "")
		r.Header["Idempotency-Key"] = keys
		wantProblem(t, send(wrap(t, mustNotRun(t), inbox.WithOptionalKey()), r), 400, "key-invalid")
	}
	wantStatus(t, send(wrap(t, created), post(strings.Repeat("k", 255), "")), 201)
}

func TestCallerWithoutAScopeIsRefused(t *testing.T) {
	box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "" })
	if err != nil {
		t.Fatal(err)
	}
	wantProblem(t, send(box.Wrap(mustNotRun(t)), post("k", "")), 401, "caller-unknown")
}

// endless counts the bytes that are read from it.
type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) {
	e.read += len(p)
	return len(p), nil
}

func TestBodyPastTheLimitIsRefusedWithoutBeingRead(t *testing.T) {
	const limit = 1 << 20
	for declared, mayRead := range map[int64]int{limit + 1: 0, -1: limit + 1} {
		body := &endless{}
		r := post("k", "")
		r.Body, r.ContentLength = io.NopCloser(body), declared
		wantProblem(t, send(wrap(t, mustNotRun(t)), r), 413, "request-too-large")
		if body.read > mayRead {
			t.Errorf("with a length of %d, %d bytes were read", declared, body.read)
		}
	}
	echo := wrap(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	for range 2 {
		if got := send(echo, post("k", strings.Repeat("x", limit))); got.Body.Len() != limit {
			t.Errorf("a body at both limits came back as %d bytes", got.Body.Len())
		}
	}
	wantProblem(t, send(wrap(t, mustNotRun(t), inbox.WithMaxRequestBytes(2)), post("k", "ten")), 413, "request-too-large")
}

func TestWholeBodyIsReadWhateverLengthWasDeclared(t *testing.T) {
	for _, declared := range []int64{-1, 0, 4, 9, 10, 11, 100_000} {
		r := post("k", "0123456789")
		r.Body, r.ContentLength = io.NopCloser(iotest.HalfReader(r.Body)), declared
		if got := send(wrap(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }), r); got.Body.String() != "0123456789" {
			t.Errorf("with a length of %d the handler read %q", declared, got.Body)
		}
	}
}

func TestCutUploadDoesNotUseItsKey(t *testing.T) {
	h := wrap(t, created)
	cut := func(err error) *http.Request {
		r := post("k", "whole")
		r.Body = io.NopCloser(io.MultiReader(strings.NewReader("wh"), iotest.ErrReader(err)))
		return r
	}
	wantProblem(t, send(h, cut(io.ErrUnexpectedEOF)), 400, "request-unreadable")
	wantProblem(t, send(h, cut(os.ErrDeadlineExceeded)), 408, "request-too-slow")
	wantStatus(t, send(h, post("k", "whole")), 201)
}

func TestMiddlewareInFrontCannotHideADifference(t *testing.T) {
	t.Run("a stripped prefix", func(t *testing.T) {
		h := wrap(t, created)
		for prefix, want := range []int{201, 422} {
			prefix := "/v" + string(rune('1'+prefix))
			r := httptest.NewRequest(http.MethodPost, prefix+"/points", nil)
			r.Header.Set("Idempotency-Key", "k")
			wantStatus(t, send(http.StripPrefix(prefix, h), r), want)
		}
	})
	t.Run("a parsed form", func(t *testing.T) {
		h := wrap(t, created)
		for i, form := range []string{"points=10", "points=10", "points=20"} {
			r := post("k", form)
			r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
			_ = r.ParseForm()
			wantStatus(t, send(h, r), []int{201, 201, 422}[i])
		}
	})
}

func TestRouteWrappedTwiceRunsOnce(t *testing.T) {
	box, err := inbox.New(inbox.NewMemoryStore(), oneCaller)
	if err != nil {
		t.Fatal(err)
	}
	h := box.Wrap(box.Wrap(http.HandlerFunc(created)))
	for _, replay := range []bool{false, true} {
		got := send(h, post("k", ""))
		wantStatus(t, got, 201)
		wantReplay(t, got, replay)
	}
}

func TestHandlerKeepsTheValuesAndTheEarlierDeadline(t *testing.T) {
	type name struct{}
	for outer, want := range map[time.Duration]time.Duration{time.Second: time.Second, time.Hour: time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			h := wrap(t, func(_ http.ResponseWriter, r *http.Request) {
				if <-r.Context().Done(); r.Context().Value(name{}) != "value" {
					t.Error("the value is lost")
				}
			}, inbox.WithTimeout(time.Minute))
			ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), name{}, "value"), outer)
			defer cancel()
			start := time.Now()
			send(h, post("k", "").WithContext(ctx))
			if took := time.Since(start); took != want {
				t.Errorf("the context ended after %v, want %v", took, want)
			}
		})
	}
}

type downStore struct{}

func (downStore) Records() driver.Records { return downRecords{inbox.NewMemoryStore().Records()} }

type downRecords struct{ driver.Records }

func (downRecords) Claim(context.Context, driver.Terms) (driver.Claim, driver.Record, error) {
	return nil, driver.Record{}, errors.New("the store is down")
}

func TestLogNamesTheKeyAndTheCauseAndNothingElse(t *testing.T) {
	var log bytes.Buffer
	store := downStore{}
	h := wrapOn(t, store, mustNotRun(t), inbox.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	got := send(h, post("order-9", "card number"))
	wantProblem(t, got, 503, "store-unavailable")
	if strings.Contains(got.Body.String(), "is down") || got.Header().Get("Retry-After") == "" {
		t.Errorf("the client got %v %s", got.Header(), got.Body)
	}
	for part, want := range map[string]bool{"order-9": true, "is down": true, "account-1": false, "card number": false} {
		if strings.Contains(log.String(), part) != want {
			t.Errorf("want %q in the log: %t; it is %s", part, want, &log)
		}
	}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	store := inbox.NewMemoryStore()
	with := func(option inbox.Option) error { return errorOf(inbox.New(store, oneCaller, option)) }
	consumer, _ := inbox.NewConsumer(store)
	apply := func(context.Context) error { return errors.New("it ran") }
	for _, c := range []struct {
		err  error
		want string
	}{
		{errorOf(inbox.New(nil, oneCaller)), "store is nil"},
		{errorOf(inbox.New(store, nil)), "scope is nil"},
		{errorOf(inbox.NewConsumer(nil)), "store is nil"},
		{errorOf(inbox.Release(t.Context(), nil, "s", "k")), "store is nil"},
		{errorOf(inbox.Release(t.Context(), store, "", "k")), "scope or the key is empty"},
		{errorOf(inbox.Release(t.Context(), store, "s", "")), "scope or the key is empty"},
		{errorOf(inbox.ReleaseClaim(t.Context(), store, "order-9")), "claim is malformed"},
		{errorOf(inbox.ReleaseClaim(t.Context(), store, "0123456789abcde")), "claim is malformed"},
		{errorOf(inbox.ReleaseClaim(t.Context(), store, "-123456789abcdef")), "claim is malformed"},
		{errorOf(inbox.ListUnknown(t.Context(), nil)), "store is nil"},
		{errorOf(inbox.SettleClaim(t.Context(), store, "order-9", inbox.Answer{})), "claim is malformed"},
		{errorOf(inbox.SettleClaim(t.Context(), store, "0123456789abcdef", inbox.Answer{Status: 402})), "status is 402"},
		{with(inbox.WithMethods("PUT, DELETE")), `method is "PUT, DELETE"`},
		{with(inbox.WithRetention(0)), "retention is 0s"},
		{with(inbox.WithRetention(1<<63 - 1)), "retention is"},
		{with(inbox.WithLease(-time.Second)), "lease is -1s"},
		{with(inbox.WithTimeout(0)), "timeout is 0s"},
		{with(inbox.WithMaxRequestBytes(0)), "request limit is 0"},
		{with(inbox.WithMaxResponseBytes(1 << 40)), "response limit is"},
		{errorOf(consumer.Do(t.Context(), "", "m", apply)), "scope is empty"},
		{errorOf(consumer.Do(t.Context(), "s", "", apply)), "id is 0 bytes"},
		{errorOf(consumer.Do(t.Context(), "s", strings.Repeat("m", 1025), apply)), "id is 1025 bytes"},
		{errorOf(consumer.Do(t.Context(), "s", "m", nil)), "function is nil"},
	} {
		if c.err == nil || !strings.Contains(c.err.Error(), c.want) {
			t.Errorf("got %v, want an error with %q", c.err, c.want)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }
