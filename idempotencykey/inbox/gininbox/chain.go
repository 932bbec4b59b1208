package gininbox

import (
	"log/slog"
	"reflect"

	"github.com/gin-gonic/gin"
)

// checkChain logs a route on which no handler follows the middleware, self.
//
// If the route's last handler has called self, it may do its work once self has returned.
// The inbox would have recorded a success by then, so the chain is aborted. If self is the
// last handler, the work has already run, and a failure would make the client repeat it.
func checkChain(c *gin.Context, self gin.HandlerFunc) {
	if c.FullPath() == "" || c.IsAborted() || handlerFollows(c) {
		return
	}
	slog.ErrorContext(c.Request.Context(), "gininbox: no handler follows the middleware, so it guards nothing; put it before "+
		"the handler in the route, or on a group, and not in oapi-codegen's Middlewares", slog.String("route", c.FullPath()))
	if reflect.ValueOf(c.Handler()).Pointer() != reflect.ValueOf(self).Pointer() {
		c.Abort()
	}
}

// handlerFollows reports whether c.Next would run anything. gin does not export its place
// in the chain. If a later gin keeps that elsewhere, the answer is true.
func handlerFollows(c *gin.Context) bool {
	fields := reflect.ValueOf(c).Elem()
	index, handlers := fields.FieldByName("index"), fields.FieldByName("handlers")
	return !index.CanInt() || handlers.Kind() != reflect.Slice || int(index.Int())+1 < handlers.Len()
}
