package transporttest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
)

// answerTimeout keeps a server that hangs from hanging the audit.
const answerTimeout = 30 * time.Second

// A prober sends an audit's requests and counts what they do.
type prober struct {
	Audit
	seen    map[fingerprint]int // the n that gave each payload
	effects int                 // at the last count
}

// A write is one of the user's requests under a key, ready to be sent many times.
type write struct {
	req  *http.Request
	body []byte
	key  string
}

// heard is the part of an answer that the audit judges.
type heard struct {
	status int
	header http.Header
	took   time.Duration
}

func (h heard) succeeded() bool {
	return h.status/100 == 2 || h.status == http.StatusSeeOther
}

// says reports whether the named header is "true".
func (h heard) says(name string) bool {
	return strings.EqualFold(h.header.Get(name), "true")
}

// turnedAway reports a status that a proxy, a limiter or a login gives before
// the key is looked at, and which is therefore no evidence about keys.
func (h heard) turnedAway() bool {
	switch h.status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusRequestTimeout,
		http.StatusMisdirectedRequest, http.StatusTooEarly, http.StatusTooManyRequests,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return false
}

// newWrite returns a payload and a key that the server has not seen.
func (p *prober) newWrite() (write, error) {
	n := len(p.seen) + 1
	req, err := p.Request(n)
	if err != nil {
		return write{}, fmt.Errorf("calling Request(%d): %w", n, err)
	}
	if req == nil || req.URL == nil {
		return write{}, fmt.Errorf("calling Request(%d): it returned no request, or one without a URL", n)
	}
	body, err := takeBody(req)
	if err != nil {
		return write{}, fmt.Errorf("calling Request(%d): %w", n, err)
	}
	request := fingerprintOf(req.Method, req.URL.RequestURI(), body)
	if earlier, ok := p.seen[request]; ok {
		return write{}, fmt.Errorf("writes %d and %d are the same: make Request put n in the body or the URL", earlier, n)
	}
	p.seen[request] = n
	return write{req, body, idempotencykey.New()}, nil
}

// send sends w exactly once. It calls beforeBody, if set, when the body is wanted.
func (p *prober) send(ctx context.Context, w write, beforeBody func()) (heard, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	req := w.req.Clone(ctx)
	if req.Header == nil {
		req.Header = http.Header{}
	}
	p.setKey(req.Header, w.key)
	// net/http resends a keyed request by itself unless it has a body that it
	// cannot rewind. So each gets one, even if it is empty.
	req.Body = io.NopCloser(&heldReader{bytes.NewReader(w.body), beforeBody})
	req.GetBody, req.ContentLength = nil, int64(len(w.body))

	start := time.Now()
	resp, err := p.Base.RoundTrip(req)
	if err != nil {
		return heard{}, fmt.Errorf("no answer: %w", err)
	}
	defer resp.Body.Close()
	// A handler may still be at work until its answer ends.
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return heard{}, fmt.Errorf("reading the answer: %w", err)
	}
	return heard{resp.StatusCode, resp.Header, time.Since(start)}, nil
}

// setKey replaces any key of the user's, however its name is spelled.
func (p *prober) setKey(header http.Header, key string) {
	name := cmp.Or(p.Key.Header, idempotencykey.Header)
	maps.DeleteFunc(header, func(other string, _ []string) bool { return strings.EqualFold(other, name) })
	if p.Key.Quoted {
		key = idempotencykey.Quote(key)
	}
	header.Set(name, key)
}

// count returns how many effects there have been since it was last called.
func (p *prober) count(ctx context.Context) (int, error) {
	total, err := p.Effects(ctx)
	if err != nil {
		return 0, fmt.Errorf("calling Effects: %w", err)
	}
	added := total - p.effects
	if added < 0 {
		return 0, errors.New("the count from Effects fell: it must count every write applied so far")
	}
	p.effects = total
	return added, nil
}

// sendAndCount sends w once, and returns its answer and how many effects followed.
func (p *prober) sendAndCount(ctx context.Context, w write) (heard, int, error) {
	answer, err := p.send(ctx, w, nil)
	if err != nil {
		return heard{}, 0, err
	}
	applied, err := p.count(ctx)
	return answer, applied, err
}

// A heldReader calls hold, if set, before each read.
type heldReader struct {
	body io.Reader
	hold func()
}

func (r *heldReader) Read(p []byte) (int, error) {
	if r.hold != nil {
		r.hold()
	}
	return r.body.Read(p)
}
