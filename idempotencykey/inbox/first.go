package inbox

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
	"github.com/saferetry/saferetry/idempotencykey/inbox/internal/work"
	"github.com/saferetry/saferetry/internal/keyrecord"
)

// first is a request that has claimed its key, with all that its handler needs in
// one allocation.
type first struct {
	exchange
	held     heldKey
	reader   bodyReader
	response recorder
	err      error     // the handler's
	rerun    bool      // an abandoned run came before, and may have taken effect
	since    time.Time // the start of the inbox's memory, if the answer is a rejection, a 202 or a rerun's
}

type bodyReader struct{ bytes.Reader }

func (*bodyReader) Close() error { return nil }

// heldKey is a context which says that an inbox has claimed a key.
type heldKey struct {
	context.Context
	inbox *Inbox
	id    driver.Digest
}

// holding is the context key for an inbox's *heldKey.
type holding struct{ inbox *Inbox }

func (h *heldKey) Value(key any) any {
	if key == (holding{h.inbox}) {
		return h
	}
	return h.Context.Value(key)
}

func (f *first) serve(run *run) error {
	k := &f.inbox.keeper
	ctx, cancel := detach(f.r.Context(), k.timeout)
	defer cancel()
	f.held.Context, f.rerun = ctx, run.rerun
	transactional := k.records.Transactional()
	response := &f.response
	response.start(f.w, k.maxResponse, !transactional && !run.rerun)

	err := f.do(run, cancel)
	switch {
	case err == nil && f.err != nil && run.commitIgnored():
		// Whoever answers the error would name a row that has been rolled back.
		commitRolledBack.write(f.w)
	case err == nil && f.err != nil:
		response.drop()
		return f.err
	case err == nil && !response.misleads(transactional):
		marker := ""
		if run.settled && f.key != "" {
			marker = keyrecord.Format(keyrecord.Stored, response.status, f.key)
			if !f.since.IsZero() {
				response.memory = keyrecord.FormatMemory(time.Since(f.since))
			}
		}
		response.finish(marker)
	case response.sent && outerStatus(f.w) >= 0:
		// An RPC's status is still held back, and without it the client stays in doubt.
		// A status that gin's writer has only noted is replaced below.
	case err == nil || errors.Is(err, ErrUnknown):
		outcomeUnknown.write(f.w)
	default:
		notRecorded.write(f.w)
	}
	return nil
}

// do runs the work and ends the claim. Until then a transaction's answer is held back, so
// one that reaches the outer writer meanwhile has gone past the inbox.
func (f *first) do(run *run, cancel context.CancelFunc) error {
	if f.inbox.keeper.records.Transactional() && outerStatus(f.w) <= 0 {
		defer f.cutOffFalseAnswer(run) // also after a panic
	}
	return run.do(&f.held, cancel, f.work)
}

// cutOffFalseAnswer keeps an answer that has gone past the inbox from the client, if the
// transaction contradicts it. The client is left in doubt, and its repeat learns the truth.
// What has already been flushed is beyond recall.
func (f *first) cutOffFalseAnswer(run *run) {
	status, succeeded := outerStatus(f.w), f.err == nil && f.response.end == applied
	claimsSuccess := status/100 == 2 || status == http.StatusSeeOther
	end := endingOf(status, nil)
	if claimsSuccess && (!succeeded || !run.settled) || succeeded && (end == rejected || end == refused) {
		// A panic would not do: gin's recovery stops it, and the server then sends the answer.
		err := http.NewResponseController(f.w).SetWriteDeadline(time.Unix(1, 0))
		f.inbox.keeper.log(f.r.Context(), slog.LevelError, "inbox: an answer went past the inbox and is untrue of the transaction, "+
			"so it is cut off if possible; answer only on the writer that the handler is given", f.key, err)
	}
}

// work runs the handler, and returns the answer for a repeat, if there is one.
func (f *first) work(ctx context.Context) (ending, answer) {
	k, response := &f.inbox.keeper, &f.response
	statusBefore := outerStatus(f.w)
	if f.err = f.callHandler(ctx); f.err != nil {
		return failed, answer{}
	}
	if response.adoptOuter(statusBefore) {
		k.log(ctx, slog.LevelWarn, "inbox: the handler answered past the inbox, before the commit; behind gin, use gininbox.Middleware", f.key, nil)
	}
	if response.status == 0 && ctx.Err() != nil {
		// A handler that gives up in silence has not succeeded.
		outcomeUnknown.write(response)
	}
	if err := response.conclude(f.r.Header); err != nil {
		k.log(ctx, slog.LevelError, "inbox: the RPC's status could not be read, so its work counts as failed", f.key, err)
	}
	if response.wentOn && (!k.records.Transactional() || work.From(ctx).Keep.Load()) { // nothing would undo the work
		k.log(ctx, slog.LevelError, "inbox: the handler refused the request and then wrote a success; return after the refusal", f.key, nil)
		response.end = failed
	}
	if f.key == "" || response.end == refused || response.end == failed && response.status < 500 {
		// A replayed 4xx would tell the client that nothing happened.
		return response.end, answer{}
	}
	stored := response.answer(k.unstored)
	switch {
	case f.rerun: // its body or its job may hold a rejection that the first run's effect has caused
		f.since = noMemory
	case response.end == rejected, response.beginsJob(): // its job may be rejected
		f.since = k.memoryStart(ctx)
	}
	if !f.since.IsZero() {
		stored = stored.withSince(noteMemorySince, f.since)
	}
	return response.end, stored
}

func (f *first) callHandler(ctx context.Context) error {
	r := f.r.WithContext(ctx)
	f.reader.Reset(f.body)
	r.Body = &f.reader
	if f.key != "" {
		r.Header = askForReplayableCoding(r.Header)
	}
	if asksForUpgrade(r.Header) {
		r.Header = r.Header.Clone()
		delete(r.Header, "Connection") // the handler cannot hijack, so recovery behind the inbox must answer
	}
	returned := false
	defer func() {
		// The server only removes the files of a form on its own copy of the request.
		if r.MultipartForm != nil && f.r.MultipartForm == nil {
			_ = r.MultipartForm.RemoveAll()
		}
		if !returned && outerStatus(f.w) < 0 {
			// gin's writer only notes this status, for middleware that sends it as the panic passes.
			f.w.WriteHeader(http.StatusInternalServerError)
			if cause := recover(); cause != nil {
				panic(work.Answerable(cause))
			}
		}
	}()
	err := f.next(&f.response, r)
	returned = true
	return err
}

// detach keeps the values and the deadline of ctx, but not its cancellation.
func detach(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline))
	}
	return context.WithTimeout(context.WithoutCancel(ctx), timeout)
}

// statusClientClosed is what gateways answer for work that was cancelled.
const statusClientClosed = 499

func endingOf(status int, header http.Header) ending {
	switch status {
	case http.StatusTemporaryRedirect, http.StatusPermanentRedirect: // the next hop brings the same key
		return refused
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired,
		http.StatusMisdirectedRequest, http.StatusTooEarly, http.StatusTooManyRequests:
		return refused
	case http.StatusConflict:
		// An inbox behind this one says "in progress" so. Replayed, it would read as
		// a rejection of work that has since been applied.
		if header.Get("Retry-After") != "" {
			return refused
		}
	case http.StatusRequestTimeout, statusClientClosed:
		return failed
	}
	switch {
	case status >= 500:
		return failed
	case status >= 400:
		return rejected
	}
	return applied
}
