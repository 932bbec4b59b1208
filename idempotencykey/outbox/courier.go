package outbox

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync"
	"time"

	"github.com/saferetry/saferetry/internal/later"
	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/safety"
)

var (
	errNotTheMessage = fmt.Errorf("%w: the outbox's client made a write that is not the message; mark a request for a token with transport.AsRead, "+
		"and change both the message's path and its body only in a layer of transport.WithCallLayers", operation.ErrRefused)
	errDeclaredRead = fmt.Errorf("%w: the outbox's client declares the message a read, which would be repeated freely; "+
		"take it out of transport.AsRead, and out of the policy's routes for reads", operation.ErrRefused)
)

// courier follows a message through the user's client, where a wrapper around the
// chain may make other requests, or send the message by a way of its own. The chain
// tells it of each call. Outside those calls it watches the body, since the message
// cannot be sent without that, or else the connections if the message has none.
type courier struct {
	message *storedRequest
	op      *operation.Op
	claim   func() error // stores that the message may leave past the chain
	wrapped bool
	stop    context.CancelCauseFunc

	mu       sync.Mutex
	trip     trip
	settle   time.Duration // the policy's Timeout.Settle
	inChain  int           // calls under way
	arrivals int           // of the message; the chain owns the bodies that were opened before the latest
	writing  bool          // net/http is writing a request that is not the chain's
	over     bool
}

// trip is what became of a message inside the client.
type trip struct {
	op      *operation.Op // under which a chain last received it, or nil
	copied  bool          // a chain has received it for another address, or under another operation too
	changed bool          // it had another body then, so it may have been another write
	taken   bool          // since then, or since the start, the client has had the means to send it
	sent    bool          // net/http has written its body outside a chain
	dialled bool          // once taken, the client has used a connection outside a chain, so no chain's failure proves anything
	strayed bool          // it did so before a chain last received it
	left    bool          // an operation that had it before op is in doubt
	refused error         // of a write that was not the message
}

func (t trip) inDoubt() bool { return t.op != nil && t.op.State().InDoubt() }

func newCourier(message *storedRequest, op *operation.Op, claim func() error) *courier {
	return &courier{message: message, op: op, claim: claim, settle: message.Settle}
}

// request returns the request for the client. stop must end ctx.
func (c *courier) request(ctx context.Context, stop context.CancelCauseFunc, wrapped bool) *http.Request {
	c.stop, c.wrapped = stop, wrapped
	ctx = later.WithCourier(c.message.declare(ctx), c)
	if !wrapped {
		return c.message.request(ctx)
	}
	req := c.message.request(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: c.gotConn, WroteRequest: c.wroteRequest}))
	req.Pattern = later.Mark
	if len(c.message.body) > 0 {
		req.Body, req.GetBody = c.open(), func() (io.ReadCloser, error) { return c.open(), nil }
	}
	return req
}

// Enter implements [later.Courier].
func (c *courier) Enter() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inChain++
}

// Leave implements [later.Courier].
func (c *courier) Leave() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inChain--
}

// Admit implements [later.Courier].
func (c *courier) Admit(call later.Call) error {
	isMessage, sameBody := true, true
	if c.wrapped && call.Write != nil {
		isMessage, sameBody = c.recognise(call)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !isMessage && (call.Read || c.inChain > 1), call.Read && (!sameBody || c.inChain > 1):
		return nil // it is a read, or the request of one of the chain's hooks
	case !c.wrapped && call.Op != c.op, c.inChain > 1 && c.trip.op != nil && call.Op != c.trip.op:
		return nil // a hook's own write; only a wrapper can give the message another operation
	case !isMessage:
		c.trip.refused = errNotTheMessage
		return c.trip.refused
	case call.Read:
		c.trip.refused = errDeclaredRead
		return c.trip.refused
	}
	if c.arrivals == 0 && call.Op != c.op {
		call.Op.StandIn(c.op) // any later operation takes the doubt over from this one
	}
	c.arrivals++
	c.trip.strayed = c.trip.dialled
	c.trip.taken, c.settle = false, max(c.settle, call.Settle)
	if call.Write != nil {
		to, own := call.Request.URL, c.message.url
		moved := to.Host != own.Host || to.RequestURI() != own.RequestURI() ||
			cmp.Or(call.Request.Host, to.Host) != cmp.Or(c.message.Host, own.Host)
		c.trip.copied = c.trip.copied || moved || c.trip.op != nil && c.trip.op != call.Op
		c.trip.left = c.trip.left || c.trip.op != call.Op && c.trip.inDoubt()
		c.trip.op, c.trip.changed = call.Op, call.Write.Digested && !sameBody
	}
	if call.Op != c.op && c.op.Used() && !c.op.State().AtRisk() {
		return c.claim() // if that operation has a ticket hook, the relay's is not called again
	}
	return nil
}

// sender returns the operation whose ticket tells where the message may have been
// applied, and under which key. A wrapper may have begun it.
func (c *courier) sender() *operation.Op {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.trip.op == nil || (c.op.Used() || c.trip.dialled) && c.op.State().AtRisk() {
		return c.op
	}
	return c.trip.op
}

// recognise reports whether a call is the message. A wrapper may copy it, or build it
// anew, and may change its path or its body, so any two of three signs will do.
func (c *courier) recognise(call later.Call) (isMessage, sameBody bool) {
	body, ours := call.Request.Body.(*watchedBody)
	ours = ours && body.courier == c
	isCopy := ours || call.Request.Pattern == later.Mark
	samePath := call.Write.Method == c.message.Method && cmp.Or(call.Write.Path, "/") == cmp.Or(c.message.url.EscapedPath(), "/")
	sameBody = ours || call.Write.Digested && call.Write.Digest == sha256.Sum256(c.message.body)
	return isCopy && (samePath || sameBody) || samePath && sameBody, sameBody
}

func (c *courier) gotConn(info httptrace.GotConnInfo) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inChain > 0 || c.over {
		return
	}
	c.writing = true
	// Once a chain has had the message, the client may hold a body that is no longer watched.
	if (len(c.message.body) == 0 || c.arrivals > 0) && c.take() != nil {
		_ = info.Conn.Close() // HTTP/1 may write before it sees that its context has ended
	}
	c.trip.dialled = c.trip.dialled || c.trip.taken
}

func (c *courier) wroteRequest(httptrace.WroteRequestInfo) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writing = false
}

// take claims the message before the client can send it past the chain.
func (c *courier) take() error {
	if c.trip.taken {
		return nil
	}
	if err := c.claim(); err != nil {
		c.stop(err)
		return err
	}
	c.trip.taken = true
	return nil
}

// mayRead is asked before each read of a body that was opened after so many arrivals.
func (c *courier) mayRead(openedAt int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.inChain > 0 || openedAt < c.arrivals:
		return nil
	case c.over:
		return errors.New("outbox: the message's try is over")
	case c.writing && !c.trip.sent && !mayLandAgain(c.message) && (c.op.State().AtRisk() || c.op.NestedAtRisk()):
		return errNoChain // it would be a repeat
	}
	if err := c.take(); err != nil {
		return err
	}
	if c.writing && !c.trip.sent {
		if c.trip.sent = true; !mayLandAgain(c.message) {
			c.op.Learn(safety.Result{At: time.Now()}) // so that a chain refuses to send it too
		}
	}
	return nil
}

// finish ends the trip. No body can be read outside a chain after it.
func (c *courier) finish() trip {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.over = true
	return c.trip
}

func (c *courier) settleTime() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.settle
}

// leftInDoubt reports whether an attempt may still be on its way, whatever the
// client went on to do.
func (c *courier) leftInDoubt() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.trip.left || c.trip.inDoubt() || c.trip.strayed || c.trip.sent && c.trip.op != nil
}

// declined reports whether the downstream may have a failure of the message on record.
func (c *courier) declined() bool {
	c.mu.Lock()
	op := cmp.Or(c.trip.op, c.op)
	c.mu.Unlock()
	return op.State().Memory("").Rejected
}

// watchedBody is the message's body, as a wrapper gets it.
type watchedBody struct {
	courier  *courier
	content  *bytes.Reader
	openedAt int
}

func (c *courier) open() *watchedBody {
	c.mu.Lock()
	defer c.mu.Unlock()
	body := &watchedBody{courier: c, content: bytes.NewReader(c.message.body), openedAt: c.arrivals}
	if c.inChain > 0 {
		body.openedAt = -1 // it is the chain's
	}
	return body
}

func (b *watchedBody) Read(p []byte) (int, error) {
	if err := b.courier.mayRead(b.openedAt); err != nil {
		return 0, err
	}
	return b.content.Read(p)
}

func (*watchedBody) Close() error { return nil }
