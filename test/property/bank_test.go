package property_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/saferetry/saferetry/policy"
)

const (
	bankRetention       = time.Hour
	tenantHeader        = "X-Tenant"
	refuseDial    fault = "refuse the connection"
)

var bankFaults = []fault{applyDrop, reject, refuseDial, apply502, throttle, drop, decline, succeed}

// bank is the careless caller's downstream. It keeps keys apart by host and by
// tenant, forgets them after its retention, and has a ledger of each order.
type bank struct {
	script    []fault
	showsKeys bool // no fault hides from a caller that its key has been used
	records   map[string]bankRecord
	applied   map[string]int
	log       []string
}

type bankRecord struct {
	body   string
	status int
	at     time.Time
}

func (b *bank) RoundTrip(req *http.Request) (*http.Response, error) {
	if b.records == nil {
		b.records, b.applied = map[string]bankRecord{}, map[string]int{}
	}
	content, _ := io.ReadAll(req.Body)
	req.Body.Close()
	key := req.Header.Get("Idempotency-Key")
	id := req.Host + " " + req.Header.Get(tenantHeader) + " " + key
	record, known := b.records[id]
	known = known && key != "" && time.Since(record.at) < bankRetention

	f := succeed
	if len(b.script) > 0 && (!known || !b.showsKeys) {
		f, b.script = b.script[0], b.script[1:]
	}
	b.log = append(b.log, fmt.Sprintf("%s %s %s, known %t: %s", id, req.URL.Path, content, known, f))
	resp := &http.Response{Header: http.Header{}, Body: http.NoBody}
	switch {
	case f == refuseDial:
		return nil, policy.Mark(&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}, policy.Transient)
	case f == drop:
	case f == reject:
		resp.StatusCode = http.StatusUnauthorized
	case f == throttle:
		resp.StatusCode = http.StatusTooManyRequests
	case known && record.body != req.URL.Path+string(content):
		resp.StatusCode, resp.Body = http.StatusUnprocessableEntity, io.NopCloser(strings.NewReader("the key was used for another request"))
	case known:
		resp.StatusCode = record.status
		resp.Header.Set("Idempotent-Replayed", "true")
	default:
		if resp.StatusCode = http.StatusPaymentRequired; f != decline {
			resp.StatusCode = http.StatusCreated
			b.applied[req.URL.Path[1:]]++
		}
		b.records[id] = bankRecord{req.URL.Path + string(content), resp.StatusCode, time.Now()}
	}

	switch f {
	case drop, applyDrop:
		return nil, io.ErrUnexpectedEOF
	case apply502:
		return &http.Response{StatusCode: http.StatusBadGateway, Body: http.NoBody}, nil
	}
	return resp, nil
}
