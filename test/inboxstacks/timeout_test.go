package inboxstacks_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/gininbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
)

// timeOut answers at the deadline while the chain still runs, as gin-contrib/timeout does.
// The chain can wait for that with awaitTimeout.
func timeOut(status int) gin.HandlerFunc {
	return func(c *gin.Context) {
		ctx, cancel := context.WithTimeout(c.Request.Context(), 200*time.Millisecond)
		defer cancel()
		own := c.Writer
		c.Writer, c.Request = &buffer{ResponseWriter: own}, c.Request.WithContext(ctx)
		c.Set("time out", func() { own.WriteHeader(status); own.WriteHeaderNow() })
		c.Next()
	}
}

func awaitTimeout(c *gin.Context) {
	<-c.Request.Context().Done()
	c.MustGet("time out").(func())()
}

func TestGinTimeoutsAnswerDoesNotSpeakForTheHandler(t *testing.T) {
	for name, c := range map[string]struct {
		option  sqlstore.Option
		timeout int
		answer  gin.HandlerFunc
		charges int
		repeat  int // 201 if it runs
	}{
		"it gives up in silence":   {nil, 200, func(*gin.Context) {}, 0, 201},
		"it fails with no body":    {nil, 200, func(c *gin.Context) { c.Status(500) }, 0, 201},
		"its effect stands":        {sqlstore.WithoutTransaction(), 429, func(*gin.Context) {}, 1, 500},
		"it succeeds with no body": {sqlstore.WithoutTransaction(), 408, func(c *gin.Context) { c.Status(204) }, 1, 204},
	} {
		t.Run(fmt.Sprint(name, " after ", c.timeout), func(t *testing.T) {
			s, router := newShop(t, c.option), gin.New()
			router.POST("/charges", timeOut(c.timeout), gininbox.Middleware(s.box), func(g *gin.Context) {
				s.charge(context.WithoutCancel(g.Request.Context()))
				awaitTimeout(g)
				c.answer(g)
			})
			send(router, http.MethodPost, "k")
			s.wantLedger(1, c.charges)
			wantRepeat(t, s.box, c.repeat)
		})
	}
}

func wantRepeat(t *testing.T, box *inbox.Inbox, status int) {
	t.Helper()
	created := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) })
	if got := send(box.Wrap(created), http.MethodPost, "k"); got.Code != status {
		t.Errorf("the repeat got %d, want %d", got.Code, status)
	}
}
