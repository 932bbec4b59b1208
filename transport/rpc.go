package transport

import (
	"errors"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/internal/rpcstatus"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
	"github.com/saferetry/saferetry/transport/internal/peek"
	"github.com/saferetry/saferetry/transport/internal/rpcbody"
)

// gRPC's status follows the messages, and the request does not say whether there
// will be one message or a stream. So the body is read ahead for a moment. If the
// status has not come by then, the attempt stays in flight until the caller has
// read it (see rpcstream.go).
const (
	waitForMessage = 250 * time.Millisecond // from the headers to the first message or the status
	waitForStatus  = 25 * time.Millisecond  // from the first message to the status
)

// isStream reports whether the call is known to be a streaming RPC. Its headers
// may wait for its first message, so their time says nothing of the host.
func (c *call) isStream() bool { return c.sendsStream || c.rpc == rpcstatus.ConnectStream }

// canResend reports whether the request's body can be sent once more.
func (x *exchange) canResend() bool { return x.body.CanRepeat() && !x.call.sendsStream }

// rpcTimeouts lifts the limits that would cut a healthy stream. The caller's
// context still ends it.
func (c *call) rpcTimeouts(t policy.Timeouts) policy.Timeouts {
	if c.rpc.Framed() {
		t.BodyIdle = policy.Forever
	}
	if c.isStream() {
		t.Total, t.Attempt = policy.Forever, policy.Forever
	}
	return t
}

// judgeRPC gives r its verdict from the RPC's status. It returns false if the
// response is not an RPC's, so that its HTTP status must decide.
func (a *attempt) judgeRPC(r *result) bool {
	protocol, resp := a.x.call.rpc, r.resp
	if protocol == rpcstatus.ConnectUnary && resp.StatusCode >= 400 {
		status, found := rpcstatus.OfUnaryError(resp, a.startOfBody)
		if found {
			a.judgeStatus(r, status)
		}
		return found
	}
	if !protocol.Framed() || resp.StatusCode/100 != 2 {
		return false
	}
	if status, found := rpcstatus.In(resp.Header); found {
		a.judgeStatus(r, status)
		return true
	}

	stream := a.readAhead(r)
	if !a.judgeFrames(r, stream.frames) {
		r.Verdict, r.rare = classify.Pending(a.facts), &rare{stream: stream}
	}
	return true
}

// readAhead replaces the response of r by one whose body is watched.
func (a *attempt) readAhead(r *result) *rpcStream {
	// net/http fills in the trailers during a read, which may now be under way
	// while the caller looks at them. So the caller gets a copy of the response.
	c, s := a.x.call, &rpcStream{base: r.resp, shown: new(*r.resp), frames: rpcbody.Watch(a.x.call.rpc, r.resp)}
	s.shown.Trailer, s.shown.Body = r.resp.Trailer.Clone(), s.frames

	peek.Until(s.shown, waitForMessage, s.frames.First)
	if status, _, ended := s.frames.Status(); !ended && status.Messages == 1 && !c.isStream() {
		peek.Until(s.shown, waitForStatus, s.frames.Second)
	}
	s.ReadCloser, s.shown.Body, r.resp = s.shown.Body, s, s.shown
	c.latest.Store(r.resp)
	return s
}

// judgeFrames gives r its verdict if the body has told all that it will.
func (a *attempt) judgeFrames(r *result, frames *rpcbody.Body) (ended bool) {
	status, found, ended := frames.Status()
	switch {
	case found:
		a.judgeStatus(r, status)
	case ended && interruption(a.x.req) != nil:
		r.Verdict, r.health = classify.NoStatus(a.facts), circuit.Ignored
	case ended:
		r.Verdict, r.health = classify.NoStatus(a.facts), circuit.Failure
	}
	return ended
}

func (a *attempt) judgeStatus(r *result, s rpcstatus.Status) {
	c := a.x.call
	var d classify.Details = (*details)(a)
	if c.rpc.Framed() {
		d = statusDetails{d, s.Text}
	}
	several := s.Code != rpcstatus.OK && !c.read && a.x.maySendSeveral()
	r.Verdict = a.mostDoubtful(func(p *policy.Policy, facts classify.Attempt) classify.Verdict {
		return classify.RPC(p, facts, s, several, r.resp, d)
	})
	if c.rpc.Framed() && s.Code != rpcstatus.OK {
		r.err = rpcError(s.Code)
	}
	r.KeyOfOther = r.KeyTaken && classify.NamesOtherRequest(s.Code.HTTPStatus(), a.facts.Key, d)

	// The server is told the caller's deadline, and may notice it a moment sooner.
	at, hasDeadline := a.x.req.Context().Deadline()
	callersDeadline := s.Code == rpcstatus.DeadlineExceeded && hasDeadline && time.Until(at) < waitForStatus
	switch {
	case s.Code == rpcstatus.ResourceExhausted, callersDeadline:
		r.health = circuit.Ignored
	case s.Code.HTTPStatus() >= 500 && s.Code != rpcstatus.Unimplemented:
		r.health = circuit.Failure
	}
}

// maySendSeveral reports whether an RPC's request may hold more than one message.
func (x *exchange) maySendSeveral() bool {
	switch c := x.call; {
	case c.rpc != rpcstatus.GRPC && c.rpc != rpcstatus.ConnectStream, x.body.Empty():
		return false // gRPC-Web has no client streams
	case !x.canResend():
		return true
	}
	body, err := x.body.Open()
	if err != nil {
		return true
	}
	defer body.Close()
	return !rpcstatus.IsOneMessage(body)
}

// rpcError names the code of a failed RPC, whose HTTP status is 200.
type rpcError rpcstatus.Code

func (e rpcError) Error() string { return "the RPC ended with the code " + rpcstatus.Code(e).String() }

// statusMeant returns the status of the response, or the one that stands for its RPC's code.
func (r *result) statusMeant() int {
	if code, ok := errors.AsType[rpcError](r.err); ok && r.resp != nil {
		return rpcstatus.Code(code).HTTPStatus()
	}
	return r.status()
}

// statusDetails shows the status's message in place of a body made of frames.
type statusDetails struct {
	classify.Details
	message string
}

func (d statusDetails) Body() []byte { return []byte(d.message) }
