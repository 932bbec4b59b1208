package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/saferetry/saferetry/internal/asking"
	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/internal/remark"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
)

// WithLookup gives the chain a way to ask the named downstream what became of a
// write that is in doubt and cannot be repeated. The name of the default policy is "".
//
// It is asked about every write of that downstream, and "" covers every host that has
// no route. So bind it to a route that matches only the writes that it can find, or
// have it check the write and return [policy.Undecided] for any other.
//
// Search by an id that every try of the write shares. With one that is made anew for each
// request, the lookup misses an earlier try, and the write can be applied twice.
//
// The lookup gets a copy of the write, with its key and its body. A stream that was
// too long to keep gives an error when it is read. The lookup's context ends with
// the call's time, lends the key to [policy.KeyOf], and cannot write through the chain.
// Make its reads with that context: they then get no fallback, and go to the write's
// key store. A lookup is not believed to have found nothing if one of them has failed, or
// if only other hosts have answered. Build their URLs from the write's, and never name
// a region yourself. With [WithCallLayers], it is
// not asked under [policy.Resume]; use [policy.Lookup] there.
//
//   - On [policy.Applied] the write is Succeeded, and the caller gets the lookup's
//     response, with its body as the lookup left it. Every other response is closed.
//     If that response is an error that the chain saw, such as a 503, the lookup has failed.
//   - On [policy.Failed] it is Permanent. The failure must be this very write's, and
//     not an earlier decline for the same order.
//   - [policy.NotFound] is believed only from a lookup that began after the policy's
//     Timeout.Settle had passed. The write may then be sent again.
//   - After an error or [policy.Undecided] the lookup is asked again, as often as
//     the policy has attempts. Each error costs a token of the retry budget.
func WithLookup(downstream string, lookup func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error)) Option {
	return func(c *config) {
		if lookup == nil {
			c.invalid = errors.New("WithLookup: the lookup is nil")
		}
		c.hooks.bind("WithLookup", downstream).lookup = lookup
	}
}

const notAsked = "the lookup was not asked, because "

var (
	errAnswerLost     = errors.New("the lookup found it applied, and gave no response")
	errLookupFailed   = errors.New("the lookup found that it failed")
	errLookupNotFound = errors.New("the lookup found no trace of it")
	errBodyGone       = errors.New("the write's body was a stream too long to keep; set Request.GetBody")
)

// lookUp asks the downstream's lookup about a write in doubt. again says that the
// write was not found, and may be sent once more.
func (x *exchange) lookUp(last *result) (_ *result, again bool) {
	about, ok := x.writeToLookUp(last)
	if !ok {
		return last, false
	}
	settle := x.timeouts().Settle
	if settle > 0 { // without one of its own, this chain never believes NotFound
		settle = x.call.op.LongestSettle(max(settle, about.sender.longestSettle()))
	}
	began, heard := time.Now(), remark.Lookup{Settle: settle}
	finding, found := x.inquire(last, inquiry{
		settle: heard.Settle, flawed: heard.Flawed,
		ask: func(ctx context.Context) lookupReply {
			reply := x.askLookup(about.in(ctx), about)
			if reply.err != nil {
				heard.Heard(safety.Undecided, redact.Error(reply.err, about.write.URL))
			} else {
				heard.Heard(safety.Finding(reply.finding), nil)
			}
			return reply
		},
		pause: func(wait time.Duration, failures int, reply lookupReply) bool {
			heard.Waits(wait, x.timeLeft())
			return x.pauseLookup(wait, failures, reply)
		},
	})
	if finding != safety.Applied {
		(&result{resp: found}).discard()
	}

	switch finding {
	case safety.Applied:
		return x.applied(last, found), false
	case safety.Failed:
		return last.overruled(verdictOf(policy.Permanent, policy.ReasonPermanent), errLookupFailed), false
	case safety.NotFound:
		v := classify.Verdict{Outcome: policy.Transient, RetryAfter: max(last.RetryAfter-time.Since(began), 0)}
		if last.Stop == policy.ReasonVetoed {
			v.Stop = last.Stop
		}
		return last.overruled(v, errLookupNotFound), true
	}
	last.addRemark(heard.Remark())
	return last, false
}

// writeToLookUp returns the write that a lookup should ask about. The result is
// false unless it names the key and the key store that are in doubt.
func (x *exchange) writeToLookUp(last *result) (*subject, bool) {
	sender, sent := x, x.req
	if last.from != nil {
		sender, sent = last.from.x, &last.from.req
	}
	if last.from == nil && (x.to.router.hasAttemptLayers || !x.rewritten) && x.call.op.Hosts().Rewritten {
		last.addRemark(notAsked + "a layer had changed the write; give the lookup to policy.Do")
		return nil, false
	}
	aimed, ok := x.lookupTarget()
	if !ok {
		return nil, false
	} else if aimed != nil && last.from == nil {
		sender, sent = aimed, aimed.req
	}
	p, err := sender.protection()
	if err != nil || !x.canLookUp(last) || x.call.op.KeyReused() || !x.call.op.State().Concerns(p) {
		return nil, false
	}
	write := sent.Clone(context.Background())
	if aimed != nil && aimed.storeName() == p.Store {
		write.URL.Host, write.Host = aimed.req.URL.Host, aimed.req.Host // the endpoint that lost the answer may be down
	}
	if last.from == nil && x.key.add {
		write.Header = x.withKey(write.Header, new([1]string))
	}
	write.Body, write.GetBody, write.Pattern = http.NoBody, nil, ""
	write.Response = nil // a clone would pass for the write's next hop, and not for the lookup's own request
	return &subject{sender: sender, write: write, redirected: x.redirectedAway()}, true
}

// canLookUp reports whether this downstream can speak of all the operation's doubt.
func (x *exchange) canLookUp(last *result) bool {
	contract := x.contract()
	if last.rare != nil && last.rare.refusedUnder != nil {
		contract = last.rare.refusedUnder // a chain below may name the key store
	}
	return x.call.op.CanLookUp(operation.ScopeOf(x.req.Context()), contract.Key.Store)
}

// rewrites reports whether the layers below an attempt have changed something that a
// lookup may search by. An added header, such as a credential, does not count: a lookup
// finds it absent, and not wrong.
func (x *exchange) rewrites(outer *attempt) bool {
	was, keyHeader := outer.x.req, outer.x.contract().Key.Header
	for name, values := range was.Header {
		if name != "Authorization" && !strings.EqualFold(name, keyHeader) && !slices.Equal(values, x.req.Header[name]) {
			return true
		}
	}
	return x.changesBodyOf(outer.x) || x.req.URL.Path != was.URL.Path || x.req.URL.RawQuery != was.URL.RawQuery
}

// changesBodyOf reports whether the layers between the two exchanges have replaced the body.
func (x *exchange) changesBodyOf(above *exchange) bool {
	same, known := x.body.Compare(above.body)
	return !same && (known || x.req.ContentLength <= 0 || x.req.ContentLength != above.req.ContentLength)
}

// askLookup calls the user's lookup with a copy of the write.
func (x *exchange) askLookup(ctx context.Context, about *subject) (r lookupReply) {
	write := about.write.Clone(ctx)
	if sender := about.sender; !sender.body.Empty() {
		if write.GetBody = x.bodyForLookup; sender.changesBodyOf(x) {
			write.GetBody = sender.bodyAsSent // its own GetBody may still be the caller's
		}
		body, err := write.GetBody()
		if err != nil {
			body = io.NopCloser(unreadable{err}) // an empty body would make it look for another write
		}
		write.Body = body
		defer body.Close()
	}
	r.err = asking.Put(ctx, func(ctx context.Context) (err error) {
		r.finding, r.resp, err = x.bound().lookup(ctx, write.WithContext(ctx))
		return err
	})
	if r.err == nil && r.finding == policy.Applied {
		r.err = failedReadIn(r.resp)
	}
	return r
}

// failedReadIn returns an error if the response that a lookup gives for the write's record
// is that of a read which a chain saw fail.
func failedReadIn(found *http.Response) error {
	read := receiptOf(found)
	if read == nil || !read.call.read || !read.result.isFailedRead() {
		return nil
	}
	// A redirect may lead to the record, and a classifier that is meant for writes may not know it.
	if class := found.StatusCode / 100; class == 3 || class == 2 && read.result.isDoubtfulError() {
		return nil
	}
	return fmt.Errorf("it gave Applied with the answer to a read that failed (status %d); return Undecided for such an answer", found.StatusCode)
}

func (x *exchange) bodyForLookup() (io.ReadCloser, error) {
	if !x.body.CanRepeat() {
		return nil, errBodyGone
	}
	return x.body.Open()
}

func (x *exchange) bodyAsSent() (io.ReadCloser, error) {
	if x.body.CanCopy() {
		return x.body.Copy(), nil
	}
	return nil, errBodyGone
}

type unreadable struct{ err error }

func (u unreadable) Read([]byte) (int, error) { return 0, u.err }

func (x *exchange) pauseLookup(wait time.Duration, failures int, last lookupReply) bool {
	short := true
	if failures > 0 {
		wait, short = x.to.policy.Retry.Wait(failures, last.retryAfter())
	}
	next := safety.Situation{Attempts: failures, Max: x.to.policy.Retry.MaxAttempts, Wait: wait, TimeLeft: x.timeLeft()}
	return short && safety.Next(next) == safety.Again && x.sleep(wait) == nil
}

// lookUpRefused asks about a repeat that is refused above the call layers, and so never
// reaches the retry layer.
type lookUpRefused struct{ next step }

func (l *lookUpRefused) enter(x *exchange) handler {
	if op := x.call.op; op == nil || x.call.onlyCloses || x.bound().lookup == nil || !op.State().InDoubt() {
		return l.next.enter(x)
	}
	return l
}

func (l *lookUpRefused) roundTrip(x *exchange) *result {
	r := l.next.enter(x).roundTrip(x)
	if !r.local || r.Stop != policy.ReasonUnsafe || r.sendsBelow > 0 {
		return r
	}
	if _, seen := x.call.op.State().Under(); !seen || x.call.op.Hosts().Rewritten {
		r.addRemark(notAsked + "the call layers may have changed the write; give the lookup to policy.Do, or use transport.WithAttemptLayers")
		return r
	}
	r, again := x.lookUp(r)
	if again {
		return l.next.enter(x).roundTrip(x)
	}
	return r
}
