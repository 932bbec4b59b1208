package inboxtest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/transport/transporttest"
)

// Audit serves the backend on a real socket, from its two stores in turn, and
// wants the audit to pass it without a warning.
func Audit(t *testing.T, backend Backend) {
	w := &world{T: t, Backend: backend, scope: t.Name()}
	turns := make(chan http.Handler, 2)
	turns <- w.wrap(w.Here, w.answer(201))
	turns <- w.wrap(w.There, w.answer(201))
	server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		h := <-turns
		turns <- h
		h.ServeHTTP(rw, r)
	}))
	defer server.Close()

	findings, err := transporttest.Audit{
		Request: func(n int) (*http.Request, error) {
			return http.NewRequest(http.MethodPost, server.URL+"/points", strings.NewReader("order "+strconv.Itoa(n)))
		},
		Effects: func(context.Context) (int, error) { return w.Effects(), nil },
		Base:    server.Client().Transport,
		Rounds:  5,
	}.Run(t.Context())
	if err != nil || !findings.Policy.Keyed {
		t.Fatalf("the audit gave %v:\n%v", err, findings)
	}
	for _, check := range findings.Checks {
		if check.Grade != transporttest.Pass {
			t.Errorf("%+v", check)
		}
	}
}
