package inboxstacks_test

import (
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/saferetry/saferetry/idempotencykey/inbox/gininbox"
)

func TestGinAbortWithoutAnAnswerIsNoSuccess(t *testing.T) {
	s, router := newShop(t), gin.New()
	router.Use(func(c *gin.Context) {
		c.Next()
		if err, failed := c.Get("error"); failed {
			c.String(502, "%v", err)
		}
	})
	router.POST("/charges", gininbox.Middleware(s.box), func(c *gin.Context) {
		s.charge(c)
		c.Set("error", errBank)
		c.Abort()
	})
	wantTwice(t, router, "k", 502, errBank.Error())
	s.wantLedger(2, 0)
}
