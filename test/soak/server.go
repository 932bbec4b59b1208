package main

import (
	"bytes"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/saferetry/saferetry/idempotencykey"
)

// serve is the downstream. transporttest's keeps every arrival, and so would
// hide a leak behind its own growth.
func (l *lane) serve(w http.ResponseWriter, r *http.Request) {
	id, err := strconv.Atoi(strings.TrimPrefix(r.URL.Path, "/"))
	if err != nil || id < 0 || id >= len(l.book.entries) {
		http.NotFound(w, r)
		return
	}
	want, key := writeOf(l.seed, id), r.Header.Get(idempotencykey.Header)
	arrival := l.book.arrive(id, key)

	act := func() int {
		switch {
		case want.throttled>>arrival&1 == 1:
			return http.StatusTooManyRequests
		case want.declined:
			return http.StatusPaymentRequired
		case !l.book.apply(id, key, l.keyed):
			w.Header().Set("Idempotent-Replayed", "true")
		}
		return http.StatusCreated
	}
	var status int
	if want.onHeaders {
		status = act()
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	if !bytes.Equal(body, want.body) {
		l.book.noteChange(id)
	}
	if !want.onHeaders {
		status = act()
	}
	w.WriteHeader(status)
	_, _ = io.WriteString(w, `{"receipt":`+strconv.Itoa(id)+`}`) // the connection may be cut
}
