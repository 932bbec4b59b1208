// Package statuspage shows a transport's state to whoever is on call: which
// downstream is in trouble, why calls are refused, and which writes are in doubt.
//
//	mux.Handle("/debug/saferetry/", statuspage.Handler(rt))
//
// The page is read-only, runs no script and loads nothing. It shows hosts, tenants
// and idempotency keys, but no query, header or body, and of a path only its route. It
// has no login, so mount it where you mount pprof.
package statuspage

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/saferetry/saferetry/transport"
)

// Handler returns the page of rt, and begins to record its calls. The record holds
// five minutes for up to 2,000 hosts, and the latest 200 writes in doubt.
//
// The page takes these query parameters:
//
//	format=json   serve JSON, as a path that ends in /json or an Accept header also does
//	q=text        show only the downstreams, hosts and keys that contain the text
//	rows=20       the most hosts of a downstream, and writes, to show; trouble comes first
//	refresh=5     reload the page after so many seconds
func Handler(rt *transport.Transport) http.Handler {
	if rt == nil {
		panic("statuspage.Handler: the transport is nil")
	}
	h := &handler{rt: rt, record: newRecord(time.Now())}
	stop := rt.Observe(h.record.observe)
	runtime.AddCleanup(h, func(stop func()) { stop() }, stop) // a page that is thrown away stops recording
	return h
}

type handler struct {
	rt     *transport.Transport
	record *record
}

const (
	defaultRows = 20
	mostRows    = 100_000
	mostRefresh = 3600
)

// view is what a request asks to see.
type view struct {
	Filter        string
	Rows, Refresh int
	json          bool
}

func viewOf(r *http.Request) (v view, err error) {
	query := r.URL.Query()
	number := func(name string, most int) int {
		text := query.Get(name)
		n, bad := strconv.Atoi(text)
		if text != "" && (bad != nil || n < 1 || n > most) {
			err = fmt.Errorf("%s must be a whole number from 1 to %d", name, most)
		}
		return n
	}
	v.Filter, v.Rows, v.Refresh = strings.TrimSpace(query.Get("q")), cmp.Or(number("rows", mostRows), defaultRows), number("refresh", mostRefresh)
	switch query.Get("format") {
	case "":
		v.json = strings.HasSuffix(r.URL.Path, "/json") || strings.HasPrefix(r.Header.Get("Accept"), "application/json")
	case "json":
		v.json = true
	case "html":
	default:
		err = fmt.Errorf("format must be %q or %q", "html", "json")
	}
	return v, err
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "the page is read-only", http.StatusMethodNotAllowed)
		return
	}
	v, err := viewOf(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}

	var body bytes.Buffer
	s := h.status(v, time.Now())
	if v.json {
		header.Set("Content-Type", "application/json")
		err = json.NewEncoder(&body).Encode(s)
	} else {
		header.Set("Content-Type", "text/html; charset=utf-8")
		err = render(&body, s, v)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'")
	_, _ = body.WriteTo(w) // the reader has left
}
