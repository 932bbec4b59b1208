package inboxstacks_test

import (
	"io"
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/gininbox"
)

func TestGinInboxThatPassesARequestThroughHidesNothingFromTheRoutesOwn(t *testing.T) {
	succeed := func(c *gin.Context) { _ = c.Error(errBank); c.String(201, "receipt") }
	// As gin-contrib/gzip does, this sends its empty buffer while a panic passes.
	sendOnPanic := func(c *gin.Context) {
		own := c.Writer
		defer func() { _, _ = own.Write(nil) }()
		c.Next()
	}
	for name, want := range map[string]struct {
		front                 []gin.HandlerFunc
		answer                gin.HandlerFunc
		status, runs, charges int
	}{
		"a panic":                 {[]gin.HandlerFunc{sendOnPanic}, func(*gin.Context) { panic("boom") }, 500, 2, 0},
		"a refusal with no abort": {[]gin.HandlerFunc{func(c *gin.Context) { c.String(429, "slow down") }}, succeed, 429, 0, 0},
		"a buffered success":      {[]gin.HandlerFunc{signAnswers, answerErrors}, succeed, 201, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s, router := newShop(t), gin.New()
			router.Use(gin.RecoveryWithWriter(io.Discard))
			router.Use(want.front...)
			router.Use(gininbox.Middleware(s.box))
			own := gininbox.Middleware(newInbox(t, s.store, inbox.WithMethods("PUT")))
			router.PUT("/charges", own, func(c *gin.Context) { s.charge(c); want.answer(c) })
			for range 2 {
				if got := send(router, "PUT", "k"); got.Code != want.status {
					t.Errorf("got %d, want %d", got.Code, want.status)
				}
			}
			s.wantLedger(want.runs, want.charges)
		})
	}
}

func TestGinInboxThatPassesARequestThroughHidesNoRefusalFromAMountedHandler(t *testing.T) {
	s, router := newShop(t), gin.New()
	router.Use(func(c *gin.Context) { c.String(429, "slow down") }, gininbox.Middleware(s.box))
	own := newInbox(t, s.store, inbox.WithMethods("PUT"))
	router.PUT("/charges", gin.WrapH(own.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { s.charge(r.Context()) }))))
	if got := send(router, "PUT", "k"); got.Code != 429 {
		t.Errorf("got %d, want 429", got.Code)
	}
	s.wantLedger(0, 0)
}

func TestGinRequestThatIsPassedThroughKeepsItsStatusAndLosesItsMarkers(t *testing.T) {
	for name, answer := range map[string]gin.HandlerFunc{
		"a body":   func(c *gin.Context) { c.String(201, "receipt") },
		"a string": func(c *gin.Context) { _, _ = c.Writer.WriteString("receipt") },
		"a flush":  func(c *gin.Context) { c.Writer.Flush() },
		"no body":  func(c *gin.Context) { c.Writer.WriteHeaderNow() },
	} {
		t.Run(name, func(t *testing.T) {
			router := gin.New()
			router.Use(answerErrors, gininbox.Middleware(newShop(t).box))
			router.PUT("/charges", func(c *gin.Context) {
				_ = c.Error(errBank)
				c.Status(201)
				c.Header("Idempotent-Replayed", "true")
				answer(c)
			})
			got := send(router, "PUT", "k").Result()
			if marker := got.Header.Get("Idempotent-Replayed"); got.StatusCode != http.StatusCreated || marker != "" {
				t.Errorf("got %d with the marker %q, want 201 and none", got.StatusCode, marker)
			}
		})
	}
}

func TestGinStreamRunsUnderAKeyThatWasClaimedFurtherOut(t *testing.T) {
	s, router := newShop(t), gin.New()
	router.POST("/charges", gininbox.Middleware(s.box), func(c *gin.Context) {
		s.charge(c)
		c.Stream(func(w io.Writer) bool { _, _ = io.WriteString(w, "a"); return false })
	})
	wantTwice(t, s.box.Wrap(router), "k", http.StatusOK, "a")
	s.wantLedger(1, 1)
}
