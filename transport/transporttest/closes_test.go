package transporttest_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/internal/keyrecord"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestAuditOfClosesFindsEachWayToGetThemWrong(t *testing.T) {
	isClose := func(r *http.Request) bool { return r.Header.Get(keyrecord.CloseHeader) != "" }
	sayClosed := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(keyrecord.Header, keyrecord.Format(keyrecord.Closed, 410, r.Header.Get("Idempotency-Key")))
		w.WriteHeader(http.StatusGone)
	}
	// instead lets the inbox answer, unless it has given a close the state.
	instead := func(state keyrecord.State, other http.HandlerFunc) func(http.ResponseWriter, *http.Request, http.Handler) {
		return func(w http.ResponseWriter, r *http.Request, box http.Handler) {
			got := httptest.NewRecorder()
			box.ServeHTTP(got, r)
			if isClose(r) && keyrecord.Read(got.Header(), got.Code, r.Header.Get("Idempotency-Key")) == state {
				other(w, r)
				return
			}
			w.Header()[keyrecord.Header] = got.Header()[keyrecord.Header]
			w.WriteHeader(got.Code)
		}
	}
	for finding, serve := range map[string]func(http.ResponseWriter, *http.Request, http.Handler){
		"<nil>": func(w http.ResponseWriter, r *http.Request, box http.Handler) { box.ServeHTTP(w, r) },
		"record marker: a repeat was not marked": func(w http.ResponseWriter, r *http.Request, box http.Handler) {
			got := httptest.NewRecorder()
			box.ServeHTTP(got, r)
			w.WriteHeader(got.Code)
		},
		"close: the close was applied": func(w http.ResponseWriter, r *http.Request, box http.Handler) {
			r.Header.Del(keyrecord.CloseHeader)
			box.ServeHTTP(w, r)
		},
		"close: the write that arrived after it was applied": func(w http.ResponseWriter, r *http.Request, box http.Handler) {
			if isClose(r) {
				r.Header.Set(keyrecord.CloseHeader, "999999999999") // so that the inbox records nothing
			}
			instead(keyrecord.Unknown, sayClosed)(w, r, box)
		},
		"close: the close was answered with Idempotent-Memory": instead(keyrecord.Closed, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set(keyrecord.MemoryHeader, "86400000.0")
			sayClosed(w, r)
		}),
		"close of an old key: the close of a key that is 200 years old was answered 410": instead(keyrecord.Unknown, sayClosed),
		"close during a write: a key was answered as closed":                             instead(keyrecord.Running, sayClosed),
	} {
		t.Run(finding, func(t *testing.T) {
			t.Parallel()
			var applied atomic.Int64
			box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "account-1" })
			if err != nil {
				t.Fatal(err)
			}
			wrapped := box.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
				time.Sleep(20 * time.Millisecond) // the window for a close to arrive in
				applied.Add(1)
			}))
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { serve(w, r, wrapped) }))
			defer server.Close()
			found, err := transporttest.Audit{
				Request: charges(server.URL),
				Effects: func(context.Context) (int, error) { return int(applied.Load()), nil },
				Base:    server.Client().Transport,
				Rounds:  10,
				Closes:  true,
			}.Run(t.Context())
			if err != nil || !strings.Contains(fmt.Sprint(found.Err()), finding) || !found.Policy.Keyed || found.Policy.Key.Closable != (found.Err() == nil) {
				t.Errorf("err %v, verdict %v, findings:\n%v", err, found.Err(), found)
			}
		})
	}
}
