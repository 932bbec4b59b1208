package inboxstacks_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"syscall"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/saferetry/saferetry/idempotencykey/inbox/gininbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
)

// buffer holds an answer back, as middleware does to time it out, sign it or compress it.
type buffer struct {
	gin.ResponseWriter
	status int
	body   bytes.Buffer
}

func (b *buffer) WriteHeader(status int)            { b.status = status }
func (b *buffer) Write(p []byte) (int, error)       { return b.body.Write(p) }
func (b *buffer) WriteString(s string) (int, error) { return b.body.WriteString(s) }

func signAnswers(c *gin.Context) {
	held := &buffer{ResponseWriter: c.Writer, status: http.StatusOK}
	c.Writer = held
	c.Next()
	c.Writer = held.ResponseWriter
	c.Header("Signature", "ours")
	c.Data(held.status, "text/plain", held.body.Bytes())
}

func TestGinMiddlewareInFrontMayBufferTheAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		answer        gin.HandlerFunc
		status        int
		body          string
		runs, charges int
	}{
		"a success":              {func(c *gin.Context) { c.String(201, "receipt") }, 201, "receipt", 1, 1},
		"a rejection":            {func(c *gin.Context) { c.String(402, "no") }, 402, "no", 1, 0},
		"a failure":              {func(c *gin.Context) { c.String(500, "no") }, 500, "no", 2, 0},
		"a failure with no body": {func(c *gin.Context) { c.Status(503) }, 503, "", 2, 0},
		"an error":               {func(c *gin.Context) { _ = c.Error(errBank) }, 502, errBank.Error(), 2, 0},
		"an error that is only told": {
			func(c *gin.Context) { _ = c.Error(errBank); c.String(201, "receipt") }, 201, "receipt", 1, 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, router := newShop(t), gin.New()
			router.Use(signAnswers, answerErrors)
			router.POST("/charges", gininbox.Middleware(s.box), func(g *gin.Context) { s.charge(g); c.answer(g) })
			wantTwice(t, router, "k", c.status, c.body)
			s.wantLedger(c.runs, c.charges)
			if send(router, "POST", "k").Result().Header.Get("Signature") == "" {
				t.Error("the headers left before the middleware had set its own")
			}
		})
	}
}

// gate is a buffer that its middleware opens, in place of restoring c.Writer.
type gate struct{ gin.ResponseWriter }

func TestGinMiddlewareMaySendABufferedFailureThroughTheContext(t *testing.T) {
	s, router := newShop(t), gin.New()
	router.Use(func(c *gin.Context) {
		own, held := c.Writer, &buffer{ResponseWriter: c.Writer, status: http.StatusOK}
		g := &gate{held}
		c.Writer = g
		c.Next()
		g.ResponseWriter = own
		c.Data(held.status, "text/plain", held.body.Bytes())
	})
	router.POST("/charges", gininbox.Middleware(s.box), func(c *gin.Context) { s.charge(c); c.String(402, "no") })
	wantTwice(t, router, "k", 402, "no")
	s.wantLedger(1, 0)
}

func TestGinErrorMiddlewareCannotChangeABufferedStatus(t *testing.T) {
	s, router := newShop(t), gin.New()
	router.Use(signAnswers, func(c *gin.Context) { c.Next(); c.Status(400) })
	router.POST("/charges", gininbox.Middleware(s.box), func(c *gin.Context) { s.charge(c); c.String(201, "receipt") })
	wantTwice(t, router, "k", 201, "receipt")
	s.wantLedger(1, 1)
}

func TestGinRecoveryAnswersEveryPanicWith500ThoughABufferIsDropped(t *testing.T) {
	// As gin-contrib/timeout does, this restores the writer and sends nothing after a panic.
	dropOnPanic := func(c *gin.Context) {
		own := c.Writer
		defer func() { c.Writer = own }()
		signAnswers(c)
	}
	for name, cause := range map[string]any{
		"an ordinary panic":  "boom",
		"an abort":           http.ErrAbortHandler,
		"a reset connection": fmt.Errorf("asking the bank: %w", syscall.ECONNRESET),
		"a broken pipe":      fmt.Errorf("asking the bank: %w", syscall.EPIPE),
	} {
		for way, mount := range mounts {
			t.Run(name+"/"+way, func(t *testing.T) {
				s, router := newShop(t), gin.New()
				router.Use(gin.RecoveryWithWriter(io.Discard), dropOnPanic)
				router.POST("/charges", mount(s, func(_ http.ResponseWriter, r *http.Request) { s.charge(r.Context()); panic(cause) })...)
				wantTwice(t, router, "k", 500, "")
				s.wantLedger(2, 0)
			})
		}
	}
}

func TestGinRecoveryGetsTheValueOfAnOrdinaryPanic(t *testing.T) {
	s, router := newShop(t), gin.New()
	router.Use(gin.CustomRecoveryWithWriter(io.Discard, func(c *gin.Context, cause any) { c.String(502, "%t", cause == any(errBank)) }))
	router.POST("/charges", gininbox.Middleware(s.box), func(c *gin.Context) { s.charge(c); panic(errBank) })
	wantTwice(t, router, "k", 502, "true")
	s.wantLedger(2, 0)
}

// countingBuffer reports what it holds as gin-contrib/timeout's does, by everything but Written.
type countingBuffer struct{ buffer }

func (b *countingBuffer) Status() int { return b.status }
func (b *countingBuffer) Size() int   { return b.body.Len() }

// mounts are the two ways to put a handler behind the inbox in a gin router.
var mounts = map[string]func(*shop, http.HandlerFunc) []gin.HandlerFunc{
	"gininbox": func(s *shop, h http.HandlerFunc) []gin.HandlerFunc {
		return []gin.HandlerFunc{gininbox.Middleware(s.box), gin.WrapH(h)}
	},
	"WrapH": func(s *shop, h http.HandlerFunc) []gin.HandlerFunc {
		return []gin.HandlerFunc{gin.WrapH(s.box.Wrap(h))}
	},
}

func TestGinRequestThatWasRefusedIntoABufferDoesNotRun(t *testing.T) {
	for name, mount := range mounts {
		t.Run(name, func(t *testing.T) {
			s, router := newShop(t, sqlstore.WithoutTransaction()), gin.New()
			router.Use(func(c *gin.Context) {
				held := &countingBuffer{buffer{ResponseWriter: c.Writer, status: http.StatusOK}}
				c.Writer = held
				c.Next()
				c.Writer = held.ResponseWriter
				c.Data(held.status, "text/plain", held.body.Bytes())
			}, func(c *gin.Context) { c.String(429, "slow down") })
			router.POST("/charges", mount(s, func(_ http.ResponseWriter, r *http.Request) { s.charge(r.Context()) })...)
			wantTwice(t, router, "k", 429, "slow down")
			s.wantLedger(0, 0)
		})
	}
}
