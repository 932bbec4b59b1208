package property_test

import (
	"cmp"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

type downstreamKind string

const (
	honoursKeys   downstreamKind = "honours keys"
	ignoresKeys   downstreamKind = "ignores keys"
	marksNoReplay downstreamKind = "honours keys, and marks no replay"
	forgetsErrors downstreamKind = "forgets a key that it answered with 500"
)

type fault string

const (
	succeed     fault = "succeed"
	applyDrop   fault = "apply, then drop"
	apply502    fault = "apply, then a proxy's 502"
	throttle    fault = "429"
	slow        fault = "apply after the client has given up"
	reject      fault = "401"
	applyHang   fault = "apply, then hang"
	drop        fault = "drop"
	decline     fault = "402, recorded under the key"
	declineDrop fault = "402, recorded, then drop"
	apply500    fault = "apply, then 500"
	apply408    fault = "apply, then a proxy's 408"
	applyHint   fault = "apply, then 103 and drop"
	applyCut    fault = "apply, then cut the answer's body"
	unavailable fault = "503 with Retry-After"
	early429    fault = "429 before the body is read"
	conflict    fault = "a 409 of the business's own"
	final       fault = "the final status, recorded"
	hang        fault = "hang"
	movePath    fault = "307 to another path"
	moveHost    fault = "308 to another host, from now on"
	apply303    fault = "apply, then 303"
	apply302    fault = "apply, then 302"
	login302    fault = "302 to a login page"
)

// rapid favours the start of a list, so the faults that lead to a retry come first.
var faults = []fault{
	throttle, applyDrop, apply502, slow, reject, drop, declineDrop, applyHang, movePath, unavailable, apply500, apply408,
	applyHint, early429, hang, moveHost, decline, conflict, final, applyCut, apply303, apply302, login302, succeed,
}

const (
	homeHost, otherHost = "api.invalid", "other.invalid"
	statusFinal         = http.StatusLocked
	callHeader          = "X-Call" // numbers the RoundTrips of the caller
	overrideHeader      = "X-Http-Method-Override"
)

// arrival is the ledger's entry for one request.
type arrival struct {
	Call                    int
	Method, Host, Path, Key string
	Fault                   fault
	Whole, Intact, Applied  bool // Intact: a whole body held the bytes that the caller gave
	Status                  int
}

// downstream is written apart from transporttest's server, and has what that
// lacks: recorded declines, redirects, and a second host with keys of its own.
type downstream struct {
	kind     downstreamKind
	wantBody string

	mu       sync.Mutex
	script   []fault
	arrivals []*arrival
	records  map[string]int // by host and key: the status, or 0 while in progress
	effects  int
	moved    bool
}

func (d *downstream) locked(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
}

func (d *downstream) applied() (effects int) {
	d.locked(func() { effects = d.effects })
	return effects
}

func (d *downstream) arrive(r *http.Request) *arrival {
	a := &arrival{Method: cmp.Or(r.Header.Get(overrideHeader), r.Method), Host: r.Host, Path: r.URL.Path, Fault: succeed}
	a.Call, _ = strconv.Atoi(r.Header.Get(callHeader))
	a.Key = strings.Trim(strings.Join(r.Header.Values("Idempotency-Key"), ","), `"`)
	d.locked(func() {
		if len(d.script) > 0 {
			a.Fault, d.script = d.script[0], d.script[1:]
		}
		if d.moved = d.moved || a.Fault == moveHost; d.moved && a.Host == homeHost {
			a.Fault = moveHost
		} else if a.Fault == moveHost {
			a.Fault = succeed
		}
		d.arrivals = append(d.arrivals, a)
	})
	return a
}

func (d *downstream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == tokenPath {
		return
	}
	a := d.arrive(r)
	if a.Fault != early429 {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		d.locked(func() { a.Whole, a.Intact = true, string(body) == d.wantBody })
	}
	status := d.refusal(a, w.Header())
	if status == 0 && a.Fault != drop && a.Fault != hang {
		status = d.handle(a, w.Header())
	}

	switch a.Fault {
	case applyHang, hang:
		select {
		case <-r.Context().Done():
		case <-time.After(time.Minute): // a chain may have no timeout layer
		}
		panic(http.ErrAbortHandler)
	case applyHint:
		w.WriteHeader(http.StatusEarlyHints)
		panic(http.ErrAbortHandler)
	case applyDrop, drop, declineDrop:
		panic(http.ErrAbortHandler)
	case apply502, apply408:
		clear(w.Header())
		status = map[fault]int{apply502: http.StatusBadGateway, apply408: http.StatusRequestTimeout}[a.Fault]
	}
	d.locked(func() { a.Status = status })
	w.Header().Set("Content-Length", "6")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, "ans")
	if a.Fault == applyCut {
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}
	_, _ = io.WriteString(w, "wer")
}

// refusal returns the status of a fault that comes before the key is looked at, or 0.
func (d *downstream) refusal(a *arrival, h http.Header) int {
	switch a.Fault {
	case throttle, early429:
		return http.StatusTooManyRequests
	case reject:
		return http.StatusUnauthorized
	case conflict:
		return http.StatusConflict
	case unavailable:
		h.Set("Retry-After", "1")
		return http.StatusServiceUnavailable
	case movePath:
		h.Set("Location", "/moved")
		return http.StatusTemporaryRedirect
	case moveHost:
		h.Set("Location", "http://"+otherHost+a.Path)
		return http.StatusPermanentRedirect
	case login302:
		h.Set("Location", "/login")
		return http.StatusFound
	}
	return 0
}

// handle does what a correct server of its kind would.
func (d *downstream) handle(a *arrival, h http.Header) int {
	if a.Method == http.MethodGet {
		return http.StatusOK
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	id, keyed := a.Host+" "+a.Key, a.Key != "" && d.kind != ignoresKeys
	if status, known := d.records[id]; keyed && known {
		if status != 0 && d.kind != marksNoReplay {
			h.Set("Idempotent-Replayed", "true")
		}
		return cmp.Or(status, http.StatusConflict)
	}
	if d.records[id] = 0; a.Fault == slow {
		d.mu.Unlock()
		time.Sleep(attemptTimeout * 5 / 2)
		d.mu.Lock()
	}
	status := d.act(a, keyed, h)
	d.records[id] = status
	if status == http.StatusInternalServerError && d.kind == forgetsErrors {
		delete(d.records, id)
	}
	return status
}

func (d *downstream) act(a *arrival, keyed bool, h http.Header) int {
	repeat := d.effects > 0 && (a.Method == http.MethodPut || a.Method == http.MethodDelete)
	switch {
	case repeat && a.Method == http.MethodDelete:
		return http.StatusNotFound
	case repeat:
		return http.StatusOK
	case a.Fault == final && keyed:
		return statusFinal
	case a.Fault == decline, a.Fault == declineDrop, a.Fault == final:
		return http.StatusPaymentRequired
	}
	a.Applied = true
	d.effects++
	switch a.Fault {
	case apply500:
		return http.StatusInternalServerError
	case apply303:
		h.Set("Location", "/receipt")
		return http.StatusSeeOther
	case apply302:
		h.Set("Location", "/receipt")
		return http.StatusFound
	}
	return http.StatusCreated
}
