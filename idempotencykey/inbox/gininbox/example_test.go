package gininbox_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/gin-gonic/gin"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/gininbox"
)

func ExampleMiddleware() {
	box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "account-1" })
	if err != nil {
		log.Fatal(err)
	}
	charges := 0
	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.POST("/charges", gininbox.Middleware(box), func(c *gin.Context) {
		charges++
		c.JSON(http.StatusCreated, gin.H{"id": charges})
	})

	for range 2 {
		r, w := httptest.NewRequest(http.MethodPost, "/charges", nil), httptest.NewRecorder()
		r.Header.Set("Idempotency-Key", "key-1")
		router.ServeHTTP(w, r)
		fmt.Println(w.Code, w.Body)
	}
	// Output:
	// 201 {"id":1}
	// 201 {"id":1}
}
