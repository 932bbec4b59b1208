package inboxstacks_test

import (
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/gininbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
)

func init() { gin.SetMode(gin.ReleaseMode) }

var errBank = errors.New("the bank is closed")

// answerErrors is the usual middleware that answers for handlers which call c.Error.
func answerErrors(c *gin.Context) {
	c.Next()
	if len(c.Errors) > 0 && !c.Writer.Written() {
		c.String(http.StatusBadGateway, c.Errors.Last().Error())
	}
}

func TestGinCommitsOnlyWorkThatSucceeded(t *testing.T) {
	for name, c := range map[string]struct {
		answer        gin.HandlerFunc
		status        int
		body          string
		runs, charges int
	}{
		"JSON":                         {func(c *gin.Context) { c.JSON(201, gin.H{"id": 1}) }, 201, `{"id":1}`, 1, 1},
		"a status alone":               {func(c *gin.Context) { c.Status(204) }, 204, "", 1, 1},
		"nothing":                      {func(*gin.Context) {}, 200, "", 1, 1},
		"a stream":                     {func(c *gin.Context) { c.Stream(func(w io.Writer) bool { _, _ = io.WriteString(w, "a"); return false }) }, 200, "a", 1, 1},
		"a status that is corrected":   {func(c *gin.Context) { c.Status(201); c.String(500, "no") }, 500, "no", 2, 0},
		"a failure with no body":       {func(c *gin.Context) { c.Status(503) }, 503, "", 2, 0},
		"a rejection":                  {func(c *gin.Context) { c.AbortWithStatusJSON(402, "no") }, 402, `"no"`, 1, 0},
		"a decline that is kept":       {func(c *gin.Context) { inbox.Commit(c); c.JSON(402, "no") }, 402, `"no"`, 1, 1},
		"a kept decline and its error": {func(c *gin.Context) { inbox.Commit(c); c.Status(402); _ = c.Error(errBank) }, 402, "", 1, 1},
		"an error":                     {func(c *gin.Context) { _ = c.Error(errBank) }, 502, errBank.Error(), 2, 0},
		"an error after a status":      {func(c *gin.Context) { c.Status(201); _ = c.Error(errBank) }, 502, errBank.Error(), 2, 0},
		"an error that is only told":   {func(c *gin.Context) { _ = c.Error(errBank); c.AbortWithStatus(201) }, 201, "", 1, 1},
		"a panic":                      {func(c *gin.Context) { c.String(201, "half"); panic("boom") }, 500, "", 2, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			box, handler := s.box, func(g *gin.Context) { s.charge(g); c.answer(g) }
			router := gin.New()
			router.Use(gin.RecoveryWithWriter(io.Discard), answerErrors)

			router.POST("/charges", gininbox.Middleware(box), handler)

			wantTwice(t, staysConnected{router}, "k", c.status, c.body)
			s.wantLedger(c.runs, c.charges)
		})
	}
}

// staysConnected gives a recorder the method that gin's Stream asserts.
type staysConnected struct{ http.Handler }

func (h staysConnected) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.Handler.ServeHTTP(connected{w}, r)
}

type connected struct{ http.ResponseWriter }

func (connected) CloseNotify() <-chan bool { return nil }

func TestGinErrorThatNobodyAnswersIsNoSuccess(t *testing.T) {
	s, router := newShop(t), gin.New()
	router.POST("/charges", gininbox.Middleware(s.box), func(c *gin.Context) { s.charge(c); _ = c.Error(errBank) })
	wantTwice(t, router, "k", 500, "")
	s.wantLedger(2, 0)
}

func TestGinFailsLoudlyIfADeclineToKeepIsLeftToErrorMiddleware(t *testing.T) {
	var log strings.Builder
	s, router := newShop(t), gin.New()
	box, err := inbox.New(s.store, func(*http.Request) string { return "account-1" }, inbox.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	must(t, err)
	router.Use(func(c *gin.Context) {
		c.Next()
		c.Status(http.StatusPaymentRequired)
	})
	router.POST("/charges", gininbox.Middleware(box), func(c *gin.Context) { s.charge(c); inbox.Commit(c); _ = c.Error(errBank) })
	if got := send(router, "POST", "k"); got.Code != 500 || !strings.Contains(got.Body.String(), "commit-rolled-back") {
		t.Errorf("got %d %s, want the inbox's own 500", got.Code, got.Body)
	}
	if !strings.Contains(log.String(), "in spite of inbox.Commit") {
		t.Errorf("the log is %q", &log)
	}
	s.wantLedger(1, 0)
}

func TestGinMiddlewareMayCoverARouterAndARouteAtOnce(t *testing.T) {
	s, router := newShop(t), gin.New()
	router.Use(answerErrors, gininbox.Middleware(s.box))
	router.POST("/charges", gininbox.Middleware(s.box), func(c *gin.Context) { s.charge(c.Request.Context()); c.Status(201) })
	router.Match([]string{"GET", "PUT"}, "/charges", func(c *gin.Context) {
		if sqlstore.Tx(c) != nil {
			t.Error("a request that is passed through has a transaction")
		}
		_ = c.Error(errBank)
	})
	wantTwice(t, router, "k", 201, "")
	s.wantLedger(1, 1)
	for _, method := range []string{"GET", "PUT"} {
		if got := send(router, method, "k"); got.Code != 502 {
			t.Errorf("a %s got %d, want the outer middleware's 502", method, got.Code)
		}
	}
}

func TestUsualGinAdapterDoesNotCommitAFailure(t *testing.T) {
	for status, answer := range map[int]gin.HandlerFunc{500: func(c *gin.Context) { c.String(500, "") }, 503: func(c *gin.Context) { c.Status(503) }} {
		s, router := newShop(t), gin.New()
		router.POST("/charges", func(c *gin.Context) {
			s.box.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				c.Request = r
				c.Next()
			})).ServeHTTP(c.Writer, c.Request)
		}, func(c *gin.Context) { s.charge(c.Request.Context()); answer(c) })
		wantTwice(t, router, "k", status, "")
		s.wantLedger(2, 0)
	}
}

func TestGinRecoveryDoesNotTurnAnAbortIntoASuccess(t *testing.T) {
	s, router := newShop(t), gin.New()
	router.Use(gin.RecoveryWithWriter(io.Discard))
	router.POST("/charges", gininbox.Middleware(s.box), func(c *gin.Context) { s.charge(c); panic(http.ErrAbortHandler) })
	wantTwice(t, router, "k", 500, "")
	s.wantLedger(2, 0)
}

func TestGinRecoveryDoesNotTurnTheAbortOfAMountedHandlerIntoASuccess(t *testing.T) {
	s, router := newShop(t), gin.New()
	router.Use(gin.RecoveryWithWriter(io.Discard))
	router.POST("/charges", gin.WrapH(s.box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.charge(r.Context())
		w.WriteHeader(http.StatusBadGateway)
		panic(http.ErrAbortHandler) // as a ReverseProxy does when the body that it relays is cut
	}))))
	wantTwice(t, router, "k", 500, "")
	s.wantLedger(2, 0)
}

func TestGinErrorMiddlewareCannotFailAMountedHandlerThatHasCommitted(t *testing.T) {
	s, router := newShop(t), gin.New()
	router.Use(func(c *gin.Context) {
		_ = c.Error(errors.New("the audit log is down"))
		if c.Next(); !c.Writer.Written() {
			c.Status(http.StatusInternalServerError)
		}
	})
	router.POST("/charges", gin.WrapH(s.box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.charge(r.Context())
		w.WriteHeader(http.StatusNoContent)
	}))))
	for range 2 {
		if got := send(router, "POST", "k"); got.Code != http.StatusNoContent {
			t.Errorf("got %d, want 204", got.Code)
		}
	}
	s.wantLedger(1, 1)
}

func TestGinErrorLoggerBehindTheInboxDoesNotCommitFailedWork(t *testing.T) {
	s, router := newShop(t), gin.New()
	router.POST("/charges", gininbox.Middleware(s.box), gin.ErrorLogger(), func(c *gin.Context) {
		s.charge(c)
		_ = c.Error(errors.New("no stock"))
	})
	wantTwice(t, router, "k", 500, `{"error":"no stock"}`)
	s.wantLedger(2, 0)
}

// writesWhatIsLeft ends as gin-contrib/gzip does: it writes its buffer even if that is empty.
func writesWhatIsLeft(c *gin.Context) {
	c.Next()
	_, _ = c.Writer.Write(nil)
}

func TestGinCompressionBehindTheInboxDoesNotCommitFailedWork(t *testing.T) {
	for name, c := range map[string]struct {
		answer        gin.HandlerFunc
		status        int
		body          string
		runs, charges int
	}{
		"an error":                   {func(c *gin.Context) { _ = c.Error(errBank) }, 502, errBank.Error(), 2, 0},
		"an abort":                   {func(c *gin.Context) { c.Abort() }, 500, "", 2, 0},
		"nothing":                    {func(*gin.Context) {}, 200, "", 1, 1},
		"an error that is only told": {func(c *gin.Context) { _ = c.Error(errBank); c.String(200, "") }, 200, "", 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s, router := newShop(t), gin.New()
			router.Use(answerErrors)
			router.POST("/charges", gininbox.Middleware(s.box), writesWhatIsLeft, func(g *gin.Context) { s.charge(g); c.answer(g) })
			wantTwice(t, router, "k", c.status, c.body)
			s.wantLedger(c.runs, c.charges)
		})
	}
}

func TestGinErrorThatIsWrittenWithNoStatusIsNoSuccess(t *testing.T) {
	s, router := newShop(t), gin.New()
	writeErrors := func(c *gin.Context) {
		c.Next()
		_, _ = c.Writer.WriteString(c.Errors.Last().Error())
	}
	router.POST("/charges", gininbox.Middleware(s.box), writeErrors, func(c *gin.Context) { s.charge(c); _ = c.Error(errBank) })
	wantTwice(t, router, "k", 500, errBank.Error())
	s.wantLedger(2, 0)
}

func TestGinErrorAnsweredWithTheWritersOwnStatusDoesNotCommit(t *testing.T) {
	s, router := newShop(t), gin.New()
	answer := func(c *gin.Context) {
		c.Next()
		c.String(c.Writer.Status(), c.Errors.Last().Error())
	}
	router.POST("/charges", gininbox.Middleware(s.box), answer, func(c *gin.Context) {
		s.charge(c)
		_ = c.Error(errBank)
	})
	wantTwice(t, router, "k", 500, errBank.Error())
	s.wantLedger(2, 0)
}

func TestWorkThatGoesOnAfterItsRefusalDoesNotRunAgain(t *testing.T) {
	runs := 0
	for name, guard := range map[string]func(*inbox.Inbox) http.Handler{
		"net/http": func(box *inbox.Inbox) http.Handler {
			return box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				http.Error(w, "slow down", http.StatusTooManyRequests) // with no return
				runs++
				w.WriteHeader(http.StatusCreated)
			}))
		},
		"gin": func(box *inbox.Inbox) http.Handler {
			router := gin.New()
			limiter := func(c *gin.Context) { c.String(http.StatusTooManyRequests, "slow down") } // with no c.Abort
			router.POST("/charges", gininbox.Middleware(box), limiter, func(c *gin.Context) {
				runs++
				c.String(http.StatusCreated, "sent")
			})
			return router
		},
	} {
		box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "a" }, inbox.WithLogger(slog.New(slog.DiscardHandler)))
		must(t, err)
		runs = 0
		handler := guard(box)
		for range 2 {
			if got := send(handler, "POST", "k"); got.Code != http.StatusInternalServerError || runs != 1 {
				t.Errorf("%s: got %d after %d runs, want 500 after 1", name, got.Code, runs)
			}
		}
	}
}

func TestWorkThatRedirectsAfterItsRefusalDoesNotRunAgain(t *testing.T) {
	s, router := newShop(t, sqlstore.WithoutTransaction()), gin.New()
	router.POST("/charges", gininbox.Middleware(s.box), func(c *gin.Context) {
		c.String(http.StatusTooManyRequests, "slow down") // with no return
		s.charge(c)
		c.Redirect(http.StatusSeeOther, "/receipt")
	})
	for range 2 {
		if got := send(router, "POST", "k"); got.Code != http.StatusInternalServerError {
			t.Errorf("got %d, want 500", got.Code)
		}
	}
	s.wantLedger(1, 1)
}

func TestWorkThatGoesOnAfterAGinAbortDoesNotRunAgain(t *testing.T) {
	for name, refuse := range map[string]gin.HandlerFunc{
		"a refusal":                    func(c *gin.Context) { c.AbortWithStatusJSON(429, "slow down") },
		"a rejection":                  func(c *gin.Context) { c.AbortWithStatusJSON(400, "no") },
		"a refusal with no body":       func(c *gin.Context) { c.AbortWithStatus(429) },
		"an answer, and then an abort": func(c *gin.Context) { c.JSON(429, "slow down"); c.Abort() },
	} {
		t.Run(name, func(t *testing.T) {
			s, router := newShop(t, sqlstore.WithoutTransaction()), gin.New()
			router.POST("/charges", gininbox.Middleware(s.box), func(c *gin.Context) {
				refuse(c) // with no return
				s.charge(c)
				c.JSON(http.StatusCreated, "charged")
			})
			for range 2 {
				if got := send(router, "POST", "k"); got.Code != http.StatusInternalServerError {
					t.Errorf("got %d, want 500", got.Code)
				}
			}
			s.wantLedger(1, 1)
		})
	}
}

func TestAnEnvelopeAfterAFailedBindLeavesItsRejection(t *testing.T) {
	s, router := newShop(t, sqlstore.WithoutTransaction()), gin.New()
	router.POST("/charges", gininbox.Middleware(s.box), func(c *gin.Context) {
		var notTheBody []int
		if err := c.BindJSON(&notTheBody); err != nil {
			c.JSON(http.StatusOK, gin.H{"code": 1})
		}
	})
	wantTwice(t, router, "k", 400, `{"code":1}`)
}

func TestWorkThatIgnoresAFailedBindIsNotAnsweredAsRejected(t *testing.T) {
	s, router := newShop(t, sqlstore.WithoutTransaction()), gin.New()
	router.POST("/charges", gininbox.Middleware(s.box), func(c *gin.Context) {
		var notTheBody []int
		_ = c.BindJSON(&notTheBody)
		s.charge(c)
		c.JSON(http.StatusCreated, "charged")
	})
	for range 2 {
		if got := send(router, "POST", "k"); got.Code != http.StatusInternalServerError {
			t.Errorf("got %d, want 500", got.Code)
		}
	}
	s.wantLedger(1, 1)
}

func TestGinSendsNo499ForAnEffectThatStands(t *testing.T) {
	s, router := newShop(t, sqlstore.WithoutTransaction()), gin.New()
	router.POST("/charges", gininbox.Middleware(s.box), func(c *gin.Context) {
		s.charge(c)
		c.Status(499)
		_ = c.Error(errBank)
	})
	if got := send(router, "POST", "k").Code; got != http.StatusInternalServerError {
		t.Errorf("got %d, want 500", got)
	}
}
