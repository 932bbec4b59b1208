package storetest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"

	"github.com/saferetry/saferetry/transport/transporttest"
)

// audit serves the backend on a real socket, from its two stores in turn, and
// wants the audit to pass it without a warning.
func (w *world) audit() {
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
		Closes:  true,
	}.Run(w.Context())
	if err != nil || findings.Err() != nil {
		w.Fatalf("the audit gave %v:\n%v", err, findings)
	}
	for _, check := range findings.Checks {
		if check.Grade != transporttest.Pass {
			w.Errorf("%+v", check)
		}
	}
}
