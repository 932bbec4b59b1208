package inboxstacks_test

import (
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/saferetry/saferetry/idempotencykey/inbox/gininbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
)

// generated calls middleware and then the handler, as oapi-codegen's server for gin does.
func generated(handler gin.HandlerFunc, middlewares ...gin.HandlerFunc) gin.HandlerFunc {
	return func(c *gin.Context) {
		for _, middleware := range middlewares {
			if middleware(c); c.IsAborted() {
				return
			}
		}
		handler(c)
	}
}

func captureDefaultLog(t *testing.T) *strings.Builder {
	log, before := new(strings.Builder), slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(log, nil)))
	t.Cleanup(func() { slog.SetDefault(before) })
	return log
}

func TestGinMiddlewareThatCannotReachItsHandlerRecordsNoSuccess(t *testing.T) {
	for store, option := range map[string]sqlstore.Option{"transaction": nil, "lease": sqlstore.WithoutTransaction()} {
		for name, before := range map[string]gin.HandlerFunc{
			"alone":            func(*gin.Context) {},
			"after c.Next":     (*gin.Context).Next,
			"after a preset":   func(c *gin.Context) { c.Status(http.StatusCreated) },
			"in a wrapped mux": func(*gin.Context) {},
		} {
			t.Run(store+" "+name, func(t *testing.T) {
				s, router, log := newShop(t, option), gin.New(), captureDefaultLog(t)
				decline := func(c *gin.Context) { s.runs.Add(1); c.String(http.StatusPaymentRequired, "no") }
				router.POST("/charges", generated(decline, before, gininbox.Middleware(s.box)))
				h := http.Handler(router)
				if name == "in a wrapped mux" {
					h = s.box.Wrap(router)
				}
				for range 2 {
					if got := send(h, http.MethodPost, "k"); got.Code != http.StatusInternalServerError {
						t.Errorf("got %d %q with %v, want 500", got.Code, got.Body, got.Header())
					}
				}
				s.wantLedger(0, 0)
				if !strings.Contains(log.String(), "no handler follows") {
					t.Errorf("the log is %q, want it to say that no handler follows", log)
				}
			})
		}
	}
}

// A 500 would make the client send again what has been applied.
func TestGinMiddlewareAfterItsHandlerIsLoggedAndKeepsTheAnswer(t *testing.T) {
	s, router, log := newShop(t, sqlstore.WithoutTransaction()), gin.New(), captureDefaultLog(t)
	router.POST("/charges", func(c *gin.Context) { s.charge(c); c.Status(http.StatusOK) }, gininbox.Middleware(s.box))
	if got := send(router, http.MethodPost, "k"); got.Code != http.StatusOK || !strings.Contains(log.String(), "no handler follows") {
		t.Errorf("got %d and the log %q, want 200 and that no handler follows", got.Code, log)
	}
}

func TestGinMiddlewareMayBeCalledByHandIfItGuardsTheHandlerOrNeedNot(t *testing.T) {
	for name, c := range map[string]struct {
		route           func(router *gin.Engine, once, handler gin.HandlerFunc)
		method          string
		status, charges int
	}{
		"on a group of generated routes": {func(r *gin.Engine, once, h gin.HandlerFunc) {
			r.Group("", once).POST("/charges", generated(h))
		}, http.MethodPost, 201, 1},
		"on the group and in the route": {func(r *gin.Engine, once, h gin.HandlerFunc) {
			r.Group("", once).POST("/charges", generated(h, once))
		}, http.MethodPost, 201, 1},
		"from other middleware": {func(r *gin.Engine, once, h gin.HandlerFunc) {
			r.POST("/charges", func(c *gin.Context) { once(c) }, h)
		}, http.MethodPost, 201, 1},
		"for a request that passes through": {func(r *gin.Engine, once, h gin.HandlerFunc) {
			r.PUT("/charges", generated(h, once))
		}, http.MethodPut, 201, 2},
		"with no route": {func(r *gin.Engine, once, _ gin.HandlerFunc) {
			r.Use(func(c *gin.Context) { once(c) })
		}, http.MethodPost, 404, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s, router, log := newShop(t), gin.New(), captureDefaultLog(t)
			c.route(router, gininbox.Middleware(s.box), func(g *gin.Context) { s.charge(g); g.Status(http.StatusCreated) })
			for range 2 {
				if got := send(router, c.method, "k"); got.Code != c.status || log.Len() > 0 {
					t.Errorf("got %d and the log %q, want %d and none", got.Code, log, c.status)
				}
			}
			s.wantLedger(c.charges, c.charges)
		})
	}
}
