package inboxstacks_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/gininbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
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

func TestGinMiddlewareGivenTwiceInventsNoStatus(t *testing.T) {
	byID := inbox.WithKey(func(*http.Request, []byte) string { return "evt_1" })
	for name, giveUp := range map[string]gin.HandlerFunc{
		"an abort":  func(c *gin.Context) { c.Abort() },
		"a timeout": func(c *gin.Context) { <-c.Request.Context().Done() },
	} {
		t.Run(name, func(t *testing.T) {
			s, router := newShop(t), gin.New()
			box := newInbox(t, s.store, byID, inbox.WithTimeout(500*time.Millisecond))
			router.Use(gininbox.Middleware(box))
			router.POST("/charges", gininbox.Middleware(box), func(c *gin.Context) { s.charge(c); giveUp(c) })
			if got := send(router, "POST", "k"); got.Code != 500 {
				t.Errorf("got %d, want 500", got.Code)
			}
			s.wantLedger(1, 0)
		})
	}
}

func TestGinMiddlewareGivenTwiceJudgesAsItDoesOnce(t *testing.T) {
	byID := inbox.WithKey(func(*http.Request, []byte) string { return "evt_1" })
	for route, inboxes := range map[string]func(*shop) (outer, inner *inbox.Inbox, method string){
		"a key from the body": func(s *shop) (*inbox.Inbox, *inbox.Inbox, string) {
			box := newInbox(s.t, s.store, byID)
			return box, box, "POST"
		},
		"a method that only the outer inbox guards": func(s *shop) (*inbox.Inbox, *inbox.Inbox, string) {
			return newInbox(s.t, s.store, inbox.WithMethods("PUT")), s.box, "PUT"
		},
	} {
		for name, want := range map[string]struct {
			option                sqlstore.Option
			handler               func(*shop, *gin.Context)
			status, runs, charges int
		}{
			"an error with no status": {nil, func(s *shop, c *gin.Context) { s.charge(c); _ = c.Error(errBank) }, 500, 2, 0},
			"work after a refusal": {sqlstore.WithoutTransaction(), func(s *shop, c *gin.Context) {
				c.String(429, "slow down")
				s.charge(c)
				c.String(201, "charged")
			}, 500, 1, 1},
			"a success that reads the body": {nil, func(s *shop, c *gin.Context) {
				if c.BindJSON(new(any)) == nil {
					s.charge(c)
					c.Status(201)
				}
			}, 201, 1, 1},
		} {
			t.Run(route+", "+name, func(t *testing.T) {
				s, router := newShop(t, want.option), gin.New()
				outer, inner, method := inboxes(s)
				router.Use(gininbox.Middleware(outer))
				router.Handle(method, "/charges", gininbox.Middleware(inner), gin.ErrorLogger(), func(c *gin.Context) { want.handler(s, c) })
				for range 2 {
					if got := send(router, method, "k"); got.Code != want.status {
						t.Errorf("got %d %s, want %d", got.Code, got.Body, want.status)
					}
				}
				s.wantLedger(want.runs, want.charges)
			})
		}
	}
}

func TestGinMiddlewareGivenTwiceRollsBackAFailureThatHasNoKey(t *testing.T) {
	s, router := newShop(t), gin.New()
	once := gininbox.Middleware(newInbox(t, s.store, inbox.WithOptionalKey()))
	router.Use(once)
	router.POST("/charges", once, gin.ErrorLogger(), func(c *gin.Context) { s.charge(c); _ = c.Error(errBank) })
	got := httptest.NewRecorder()
	if router.ServeHTTP(got, httptest.NewRequest(http.MethodPost, "/charges", nil)); got.Code != 500 {
		t.Errorf("got %d, want 500", got.Code)
	}
	s.wantLedger(1, 0)
}

// departed is the writer of a client that has left.
type departed struct{ http.ResponseWriter }

func (departed) CloseNotify() <-chan bool {
	gone := make(chan bool)
	close(gone)
	return gone
}

func TestGinStreamFinishesItsWorkAfterTheClientHasLeft(t *testing.T) {
	s, router := newShop(t), gin.New()
	router.POST("/charges", gininbox.Middleware(s.box), func(c *gin.Context) {
		c.Stream(func(w io.Writer) bool {
			s.charge(c)
			_, _ = io.WriteString(w, "a")
			return s.runs.Load() < 3
		})
	})
	wantTwice(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { router.ServeHTTP(departed{w}, r) }), "k", 200, "aaa")
	s.wantLedger(3, 3)
}

func TestGinForwardedRequestIsJudgedByTheAnswerThatLeft(t *testing.T) {
	for status, want := range map[int]struct{ runs, charges int }{201: {1, 1}, 500: {2, 0}} {
		for _, routed := range []bool{true, false} {
			s, router := newShop(t), gin.New()
			forward := func(c *gin.Context) {
				c.Request.URL.Path = "/v2/charges"
				router.HandleContext(c)
			}
			router.Use(gininbox.Middleware(s.box))
			router.POST("/v2/charges", func(c *gin.Context) { s.charge(c.Request.Context()); c.Status(status) })
			router.NoRoute(forward)
			if routed {
				router.POST("/charges", func(c *gin.Context) { forward(c); c.Abort() })
			}
			wantTwice(t, router, "k", status, "")
			s.wantLedger(want.runs, want.charges)
		}
	}
}

// eachOuterClaim runs test on a route with the middleware, whose key was claimed before gin reached it.
func eachOuterClaim(t *testing.T, test func(t *testing.T, s *shop, h http.Handler, answer *gin.HandlerFunc), options ...inbox.Option) {
	for name, mount := range map[string]func(*inbox.Inbox, *gin.Engine) http.Handler{
		"the router is wrapped": func(box *inbox.Inbox, router *gin.Engine) http.Handler {
			return box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				r.URL.Path = "/v2/charges"
				router.ServeHTTP(w, r)
			}))
		},
		"the request is forwarded": func(_ *inbox.Inbox, router *gin.Engine) http.Handler {
			router.POST("/charges", func(c *gin.Context) {
				c.Request.URL.Path = "/v2/charges"
				router.HandleContext(c)
			})
			return router
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, router, answer := newShop(t), gin.New(), new(gin.HandlerFunc)
			box := newInbox(t, s.store, options...)
			router.Use(gin.RecoveryWithWriter(io.Discard), gininbox.Middleware(box))
			router.POST("/v2/charges", func(c *gin.Context) { s.charge(c.Request.Context()); (*answer)(c) })
			test(t, s, mount(box, router), answer)
		})
	}
}

func TestGinMiddlewareSeesAFailureUnderAKeyThatWasClaimedFurtherOut(t *testing.T) {
	eachOuterClaim(t, func(t *testing.T, s *shop, h http.Handler, answer *gin.HandlerFunc) {
		*answer = (*gin.Context).Abort
		wantTwice(t, h, "aborted", 500, "")
		*answer = func(c *gin.Context) { _ = c.Error(errBank) }
		wantTwice(t, h, "failed", 500, "")
		s.wantLedger(4, 0)
		*answer = func(c *gin.Context) { inbox.Commit(c); c.Status(402) }
		wantTwice(t, h, "declined", 402, "")
		*answer = func(c *gin.Context) { c.Status(201) }
		wantTwice(t, h, "charged", 201, "")
		s.wantLedger(6, 2)
	})
}

func TestGinPanicThatLooksLikeABrokenConnectionFailsUnderAnOuterClaim(t *testing.T) {
	eachOuterClaim(t, func(t *testing.T, s *shop, h http.Handler, answer *gin.HandlerFunc) {
		*answer = func(*gin.Context) { panic(&net.OpError{Op: "write", Err: os.NewSyscallError("write", syscall.EPIPE)}) }
		wantTwice(t, h, "k", 500, "")
		s.wantLedger(2, 0)
	})
}

func TestGinHandlerThatTimesOutInSilenceFailsUnderAnOuterClaim(t *testing.T) {
	eachOuterClaim(t, func(t *testing.T, s *shop, h http.Handler, answer *gin.HandlerFunc) {
		*answer = func(c *gin.Context) { <-c.Request.Context().Done() }
		if got := send(h, http.MethodPost, "k"); got.Code != 500 {
			t.Errorf("got %d, want 500", got.Code)
		}
		s.wantLedger(1, 0)
		*answer = func(*gin.Context) {}
		wantTwice(t, h, "k", 200, "")
		s.wantLedger(2, 1)
	}, inbox.WithTimeout(500*time.Millisecond))
}

func TestGinAnswerWithNoBodyOutranksANotedErrorUnderAnOuterClaim(t *testing.T) {
	eachOuterClaim(t, func(t *testing.T, s *shop, h http.Handler, answer *gin.HandlerFunc) {
		*answer = func(c *gin.Context) { _ = c.Error(errBank); c.JSON(204, nil) }
		wantTwice(t, h, "charged", 204, "")
		s.wantLedger(1, 1)
		*answer = func(c *gin.Context) { inbox.Commit(c); _ = c.AbortWithError(402, errBank) }
		wantTwice(t, h, "declined", 402, "")
		s.wantLedger(2, 2)
	})
}

func TestGinHandlerThatTimesOutInSilenceFailsUnderADeadlineOfItsRoute(t *testing.T) {
	s, router, limit := newShop(t), gin.New(), 50*time.Millisecond
	answer := func(c *gin.Context) { <-c.Request.Context().Done() }
	router.Use(gininbox.Middleware(s.box))
	router.POST("/charges", func(c *gin.Context) {
		ctx, cancel := context.WithTimeout(c.Request.Context(), limit)
		defer cancel()
		c.Request = c.Request.WithContext(ctx)
		c.Next()
	}, func(c *gin.Context) { s.charge(c); answer(c) })
	wantTwice(t, router, "k", 500, "")
	s.wantLedger(2, 0)
	limit, answer = time.Minute, func(*gin.Context) {}
	wantTwice(t, router, "k", 200, "")
	s.wantLedger(3, 1)
}

func TestGinForwardedFailureIsRolledBackThoughMiddlewareRedirects(t *testing.T) {
	for name, fail := range map[string]gin.HandlerFunc{
		"an error": func(c *gin.Context) { _ = c.Error(errBank) },
		"an abort": (*gin.Context).Abort,
		"a panic":  func(*gin.Context) { panic("boom") },
	} {
		t.Run(name, func(t *testing.T) {
			s, router := newShop(t), gin.New()
			toErrorPage := func(c *gin.Context) {
				c.Redirect(http.StatusFound, "/sorry")
				c.Abort()
			}
			router.Use(gin.RecoveryWithWriter(io.Discard, func(c *gin.Context, _ any) { toErrorPage(c) }), func(c *gin.Context) {
				c.Next()
				if !c.Writer.Written() {
					toErrorPage(c)
				}
			}, gininbox.Middleware(s.box))
			router.POST("/v2/charges", func(c *gin.Context) { s.charge(c); fail(c) })
			router.POST("/charges", func(c *gin.Context) {
				c.Request.URL.Path = "/v2/charges"
				router.HandleContext(c)
			})
			wantTwice(t, router, "k", 302, "")
			s.wantLedger(2, 0)
		})
	}
}

func TestGinRequestThatWasRefusedWithoutAnAbortDoesNotRun(t *testing.T) {
	for name, mount := range map[string]func(*shop) gin.HandlersChain{
		"the middleware": func(s *shop) gin.HandlersChain {
			return gin.HandlersChain{gininbox.Middleware(s.box), func(c *gin.Context) { s.charge(c) }}
		},
		"a mounted handler": func(s *shop) gin.HandlersChain {
			return gin.HandlersChain{gin.WrapH(s.box.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { s.charge(r.Context()) })))}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, router, limited := newShop(t), gin.New(), true
			router.Use(func(c *gin.Context) {
				if limited {
					c.String(http.StatusTooManyRequests, "slow down")
				}
			})
			router.POST("/charges", mount(s)...)
			wantTwice(t, router, "k", 429, "slow down")
			s.wantLedger(0, 0)
			limited = false
			wantTwice(t, router, "k", 200, "")
			s.wantLedger(1, 1)
		})
	}
}

func TestGinRequestThatWasRefusedInsideAWrappedRouterDoesNotRun(t *testing.T) {
	s, router := newShop(t, sqlstore.WithoutTransaction()), gin.New()
	router.Use(func(c *gin.Context) { c.String(http.StatusTooManyRequests, "slow down") })
	router.POST("/charges", gininbox.Middleware(s.box), func(c *gin.Context) { s.charge(c) })
	wantTwice(t, s.box.Wrap(router), "k", 429, "slow down")
	s.wantLedger(0, 0)
}

func TestGinCloseThatWasRefusedWithoutAnAbortReachesNoKey(t *testing.T) {
	s, router := newShop(t), gin.New()
	router.Use(func(c *gin.Context) {
		if c.GetHeader("Idempotent-Close") != "" {
			c.String(http.StatusUnauthorized, "log in")
		}
	})
	router.POST("/charges", gininbox.Middleware(s.box), func(c *gin.Context) {
		s.charge(c)
		c.String(http.StatusCreated, "receipt")
	})
	send := func(age ...string) string {
		r, w := httptest.NewRequest(http.MethodPost, "/charges", nil), httptest.NewRecorder()
		r.Header.Set("Idempotency-Key", "k")
		r.Header["Idempotent-Close"] = age
		router.ServeHTTP(w, r)
		return w.Body.String()
	}
	for range 2 { // before the key has a record, and after
		if got := send("1"); got != "log in" {
			t.Errorf("the close got %q, want only the refusal", got)
		}
		if got := send(); got != "receipt" {
			t.Errorf("the write got %q, want its receipt", got)
		}
	}
	s.wantLedger(1, 1)
}
