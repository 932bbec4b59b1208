// Package gininbox puts an inbox in a gin router.
//
//	router.POST("/charges", gininbox.Middleware(box), handler)
//
// The usual adapter for net/http middleware does not do: gin's handlers would write past
// the inbox, and run again after a replay.
package gininbox

import (
	"context"
	"errors"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/internal/work"
)

var errUnanswered = errors.New("the handler left an error for outer middleware to answer")

// failedName is where runChain notes in a gin context whether its chain failed with no answer.
const failedName = "saferetry/inbox/failed"

// statusClientClosed reads as a rejection, so it is untrue of work that nothing rolls back.
const statusClientClosed = 499

// Middleware runs the rest of the chain once for each key, as [inbox.Inbox.Wrap] runs a
// handler. Put authentication before it. It panics if box is nil.
//
// A handler that calls c.Error and writes nothing has failed: its work is rolled back,
// and middleware further out answers. If none does, the client gets 500. After
// [inbox.Commit], an error status set with c.Status counts as written. Without one,
// the inbox rolls back, logs why, and answers 500 itself.
// A handler that calls c.Abort and sets no status has failed in the same way.
//
// A handler must follow it in gin's chain. If the route's last handler calls it, as one
// from oapi-codegen calls its Middlewares, the request fails with 500 and is logged.
//
// The Tx function of a store, and [inbox.Commit], take either c or its request's context.
func Middleware(box *inbox.Inbox) gin.HandlerFunc {
	if box == nil {
		panic("gininbox: the inbox is nil, want one from inbox.New")
	}
	var middleware gin.HandlerFunc
	middleware = func(c *gin.Context) {
		outer, request := c.Writer, c.Request
		answer := &noting{ResponseWriter: outer, status: outer.Status()}
		ran, guarded := false, false
		err := box.Serve(answer, request, func(w http.ResponseWriter, r *http.Request) error {
			// The key may have been claimed around the router, or before HandleContext reset c.
			current, known := work.From(r.Context()), c.Value(work.Name)
			ran, guarded = true, current != nil && current != known
			if guarded {
				checkChain(c, middleware)
				return runChain(c, w, r)
			}
			if r != request {
				request.Body = r.Body // the inbox has read it to find the key
			}
			if current != nil || w == http.ResponseWriter(answer) {
				c.Next() // middleware further out judges the chain, or the inbox has no interest in it
			} else {
				passChain(c, w)
			}
			return nil
		})
		if !ran {
			c.Abort()
		}
		if err == nil && (guarded || !ran) && !outer.Written() {
			c.Writer = answered{outer, answer.status} // the inbox has answered, so outer middleware must not
		}
	}
	return middleware
}

// passChain runs the rest of the chain for a request of which the inbox keeps no record.
// Another inbox further in may guard it.
func passChain(c *gin.Context, w http.ResponseWriter) {
	outer := c.Writer
	defer func() {
		if inner, ok := c.Writer.(answered); ok {
			c.Writer = answered{outer, inner.status}
		} else {
			c.Writer = outer
		}
	}()
	c.Writer = &passing{ResponseWriter: outer, to: w}
	c.Next()
}

// runChain runs the rest of the chain under a claimed key, with the inbox's writer and request.
func runChain(c *gin.Context, w http.ResponseWriter, r *http.Request) (err error) {
	outer, request, errorsBefore := c.Writer, c.Request, len(c.Errors)
	inner := &writer{ResponseWriter: outer, to: w, status: outer.Status(), size: unwritten}
	// A failed c.Bind writes 400 by itself, and the handler may then report that in an envelope under 200.
	inner.goesOn = func(status int) bool {
		return status != http.StatusOK || len(c.Errors.ByType(gin.ErrorTypeBind)) == 0
	}
	inner.hasError = func() bool { return len(c.Errors) > errorsBefore }
	outerWork, _ := c.Get(work.Name)
	writtenBefore, returned := outer.Written(), false
	defer func() {
		panicked := !returned && !outer.Written()
		if panicked {
			// Middleware may send its buffer as the panic passes, before recovery has set a status.
			outer.WriteHeader(http.StatusInternalServerError)
		}
		// Also after a panic, so that gin's recovery answers the client and not the inbox.
		c.Writer, c.Request = outer, request
		c.Set(work.Name, outerWork)
		c.Set(failedName, panicked || err != nil)
		if panicked {
			if cause := recover(); cause != nil {
				panic(work.Answerable(cause))
			}
		}
	}()
	c.Writer, c.Request = inner, r
	c.Set(work.Name, work.From(r.Context()))
	c.Next()
	returned = true

	// Engine.HandleContext empties c. Without it, an answer on the outer writer is not the
	// chain's: a timeout in front may have given it.
	forwarded := c.Value(work.Name) != any(work.From(r.Context()))
	// After Engine.HandleContext, the note is there only if its route has the middleware too.
	_, judged := c.Get(failedName)
	switch {
	case inner.Written():
	case forwarded && outer.Written() && !writtenBefore && (judged || len(c.Errors) == 0 || outer.Size() > 0):
		// Engine.HandleContext has answered past the inbox, which follows that status,
		// unless middleware gave it for a failure, as with a redirect to an error page.
		if c.GetBool(failedName) && outer.Status() < http.StatusBadRequest {
			return errUnanswered
		}
	case inner.status >= http.StatusBadRequest && work.From(r.Context()).Keep.Load():
		inner.WriteHeaderNow()
	case inner.hasError(), c.IsAborted() && !inner.statusSet:
		// gin would otherwise answer 200 for work that has been rolled back.
		if inner.status < http.StatusBadRequest || inner.status == statusClientClosed && work.From(r.Context()).Tx == nil {
			inner.status = http.StatusInternalServerError
		}
		outer.WriteHeader(inner.status)
		return errUnanswered
	case inner.statusSet || inner.status != http.StatusOK:
		inner.WriteHeaderNow()
	case r.Context().Err() != nil, errors.Is(c.Request.Context().Err(), context.DeadlineExceeded):
		// The handler gave up in silence. An inbox further out would see only gin's 200.
		// A context made further in is cancelled after a success too, so only its deadline counts.
		inner.WriteHeader(http.StatusInternalServerError)
		inner.WriteHeaderNow()
	}
	return nil
}
