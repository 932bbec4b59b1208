package transport

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/internal/keyrecord"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
	"github.com/saferetry/saferetry/transport/internal/dialect"
	"github.com/saferetry/saferetry/transport/internal/peek"
)

// Verdict is what one response proves, as a classifier sees and changes it.
type Verdict struct {
	Outcome policy.Outcome
	// RetryAfter is the least time to wait before a retry.
	RetryAfter time.Duration
	// Throttled says that the downstream is well and wants fewer requests, as a
	// 429 does. The breaker then ignores the answer. Under Rate.FollowServer,
	// other calls are held back for RetryAfter too.
	Throttled bool
	// Quota names the quota that the request counts against, so that only calls
	// which count against it are held back. A success with a Quota and a
	// RetryAfter says that the quota is used up for that long.
	Quota string
}

// WithClassifier lets classify change the outcome of each response from any
// downstream. Several classifiers run in the order of their options, and each is
// given what the one before returned. [WithClassifierFor] says what they may do.
func WithClassifier(classify func(resp *http.Response, verdict policy.Outcome) policy.Outcome) Option {
	return func(c *config) {
		if classify != nil {
			c.hooks.classifiers = append(c.hooks.classifiers, func(resp *http.Response, v Verdict) Verdict {
				v.Outcome = classify(resp, v.Outcome)
				return v
			})
		}
	}
}

// WithClassifierFor lets classify change the verdict on each response from the
// named downstream, for an API whose statuses do not tell the whole truth. The name
// of the default policy is "". It runs after those given to [WithClassifier].
//
// It may read the first 64 KiB of the body, as far as they arrive within a second,
// and gets an error past that. The caller still reads all of it.
//
// Its word is taken as a promise. Even so, Transient or Permanent does not lift
// the doubt that an earlier attempt left. When an inbox says that the key is closed, in
// progress or reused, or that the write may have taken effect, it can change the
// outcome only to Unknown. It cannot make a write Succeeded that a proxy says
// it has not forwarded.
func WithClassifierFor(downstream string, classify func(resp *http.Response, verdict Verdict) Verdict) Option {
	return func(c *config) {
		if classify == nil {
			c.invalid = fmt.Errorf("WithClassifierFor(%q): the classifier is nil", downstream)
		}
		bound := c.hooks.bind("WithClassifierFor", downstream)
		bound.classifiers = append(bound.classifiers, classify)
	}
}

type classifier = func(*http.Response, Verdict) Verdict

// rare is what few results have.
type rare struct {
	stream *rpcStream
	quota  string // as a classifier named it
	remark string // see remark.go

	refusedUnder *policy.Policy // the contract at the last step, if the operation refused the write there
}

// reclassify has one chain's error format and classifiers correct the verdict.
func (a *attempt) reclassify(chain *exchange, r *result) {
	if p := chain.contract(); p.Answers.Errors != "" && !a.x.call.rpc.Framed() {
		reading := dialect.Read(string(p.Answers.Errors), dialect.Answer{Response: r.resp, Start: a.startOfBody})
		r.Verdict = classify.Reread(p, a.facts, r.Verdict, reading, r.resp, a.x.call.sends.Load() > 1, (*details)(a))
		if reading.Meaning == dialect.Faulted {
			r.health = circuit.Failure
		}
	}
	before := r.Verdict
	if chain.hooks != nil {
		r.ask(chain.hooks.classifiers)
	}
	r.ask(chain.bound().classifiers)
	if r.Outcome != before.Outcome && a.contradicts(r) {
		r.Verdict = before
	}
	if r.Outcome == policy.Unknown && r.Replayed && !r.Accepted && (peek.Omitted(r.resp) || peek.ReachedLimit(r.resp)) {
		r.Stop, r.KeyTaken = policy.ReasonPermanent, true // no repeat or close would show more of the body
	}
}

// contradicts reports whether an inbox or a proxy has answered a write in the
// handler's place, and has said otherwise than the outcome. A classifier knows the handler's
// answers, and may take one of theirs for another with the same status.
func (a *attempt) contradicts(r *result) bool {
	if r.Outcome == policy.Unknown || a.x.call.read {
		return false
	}
	if (r.status() >= 500 || r.Stop == policy.ReasonKeyReused) && classify.InboxDoubts(r.resp.Header, (*details)(a)) {
		return true
	}
	if r.Marked {
		state := keyrecord.Read(r.resp.Header, r.status(), a.facts.Key)
		return state == keyrecord.Closed || state == keyrecord.Running
	}
	return classify.InboxHoldsKey(r.status(), r.resp.Header, (*details)(a)) || r.Outcome == policy.Succeeded && r.missedOrigin()
}

func (r *result) ask(classifiers []classifier) {
	for _, classify := range classifiers {
		given := Verdict{Outcome: r.Outcome, RetryAfter: r.RetryAfter, Throttled: r.Throttled, Quota: r.quota()}
		shown := peek.View(r.resp)
		body := shown.Body // the classifier may replace it
		v := classify(shown, given)
		r.RetryAfter, r.Throttled = max(v.RetryAfter, 0), v.Throttled
		stream := r.stream()
		if v.Outcome != given.Outcome {
			r.Outcome, r.Settles, r.Advised, stream = v.Outcome, false, false, nil
			if v.Outcome > policy.Permanent {
				r.Outcome = policy.Unknown
			}
			// The classifier has found an error, unless the answer was cut short or the work goes on.
			r.Failed = r.Failed || r.Outcome == policy.Unknown && !peek.WasCut(body) && r.status() != http.StatusAccepted
		}
		if v.Quota != given.Quota || stream != r.stream() {
			r.rare = &rare{stream: stream, quota: v.Quota}
		}
	}
}

// isDoubtfulError reports whether a read's answer is an error that a classifier has made
// Unknown, as it would for a write. An answer that it could not finish reading is none.
func (r *result) isDoubtfulError() bool { return r.Outcome == policy.Unknown && r.Failed }

func (r *result) quota() string {
	if r.rare == nil {
		return ""
	}
	return r.rare.quota
}

// startOfBody reads a document ahead for as long as the attempt may take. A body
// of any other type may be a stream, so it is left alone and reads as empty.
func (a *attempt) startOfBody() (start []byte, whole bool) {
	resp := a.result.resp
	if peek.Omitted(resp) {
		return nil, false // any type or bytes that it has are a middleware's or a proxy's
	}
	mediaType, _, _ := strings.Cut(strings.ToLower(resp.Header.Get("Content-Type")), ";")
	if !isDocument(strings.TrimSpace(mediaType)) {
		return nil, true
	}
	start, whole = peek.Ahead(resp, a.Extend().Left(a.x.call.clock.Now())).Start()
	return decoded(resp.Header, start, whole, peek.Limit)
}

// decoded undoes the Content-Encoding of the start of a body, as far as it can.
func decoded(h http.Header, start []byte, whole bool, limit int) (_ []byte, all bool) {
	switch strings.ToLower(h.Get("Content-Encoding")) {
	case "", "identity":
		return start, whole
	case "gzip": // the caller asked for it, so net/http has left it zipped
		if unzipped, err := gzip.NewReader(bytes.NewReader(start)); err == nil {
			start, err = io.ReadAll(io.LimitReader(unzipped, int64(limit)))
			return start, err == nil && len(start) < limit
		}
	}
	return nil, whole && len(start) == 0
}

func isDocument(mediaType string) bool {
	return mediaType == "" || mediaType == "text/plain" || strings.HasSuffix(mediaType, "xml") ||
		strings.Contains(mediaType, "json") && !strings.HasSuffix(mediaType, "ndjson") && !strings.HasSuffix(mediaType, "jsonl")
}
