package inboxstacks_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/gininbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
)

// logged gives a handler the writer that chi's Logger does.
func logged(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(middleware.NewWrapResponseWriter(w, r.ProtoMajor), r)
	})
}

func TestRequestThatWasRefusedWithoutAReturnDoesNotRun(t *testing.T) {
	type layer = func(http.Handler) http.Handler
	compress := middleware.Compress(5)
	for name, mount := range map[string]func(s *shop, limit layer, h http.Handler) http.Handler{
		"chi's logger": func(s *shop, limit layer, h http.Handler) http.Handler {
			return chi.Chain(logged, limit, s.box.Wrap).Handler(h)
		},
		"a writer in between": func(s *shop, limit layer, h http.Handler) http.Handler {
			return chi.Chain(logged, limit, compress, s.box.Wrap).Handler(h)
		},
		"a second logger": func(s *shop, limit layer, h http.Handler) http.Handler {
			return chi.Chain(logged, limit, logged, s.box.Wrap).Handler(h)
		},
		"a router that is wrapped too": func(s *shop, limit layer, h http.Handler) http.Handler {
			return chi.Chain(s.box.Wrap, limit, s.box.Wrap).Handler(h)
		},
		"a writer over gin's": func(s *shop, limit layer, h http.Handler) http.Handler {
			router := gin.New()
			router.POST("/charges", gin.WrapH(chi.Chain(limit, compress, s.box.Wrap).Handler(h)))
			return router
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, limited := newShop(t, sqlstore.WithoutTransaction()), true
			limit := func(next http.Handler) http.Handler {
				return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if limited {
						http.Error(w, "slow down", http.StatusTooManyRequests) // with no return
					}
					next.ServeHTTP(w, r)
				})
			}
			router := mount(s, limit, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { s.charge(r.Context()) }))
			zipped := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				r.Header.Set("Accept-Encoding", "gzip")
				router.ServeHTTP(w, r)
			})
			wantTwice(t, zipped, "k", 429, "slow down")
			s.wantLedger(0, 0)
			limited = false
			wantTwice(t, zipped, "k", 200, "")
			s.wantLedger(1, 1)
		})
	}
}

func TestErrorStatusThatHasNotBeenWrittenIsNoRefusal(t *testing.T) {
	s, router := newShop(t), gin.New()
	router.NoRoute(gin.WrapH(logged(s.box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { // gin has noted 404
		s.charge(r.Context())
		w.WriteHeader(http.StatusCreated)
	})))))
	wantTwice(t, router, "k", 201, "")
	s.wantLedger(1, 1)
}

func TestHintInFrontOfTheInboxIsNoRefusal(t *testing.T) {
	s := newShop(t)
	once := s.box.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { s.charge(r.Context()) }))
	logged(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Idempotency-Key", "k")
		w.WriteHeader(http.StatusEarlyHints)
		once.ServeHTTP(w, r)
	})).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/charges", nil))
	s.wantLedger(1, 1)
}

func TestRequestThatWasSentElsewhereWithoutAReturnDoesNotRun(t *testing.T) {
	// A client repeats the write after 307 and 308. It takes the others for a success.
	for status, charges := range map[int]int{307: 0, 308: 0, 303: 1, 202: 1} {
		s := newShop(t)
		once := s.box.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { s.charge(r.Context()) }))
		wantTwice(t, logged(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "https://eu.shop.test/charges", status) // with no return
			once.ServeHTTP(w, r)
		})), "k", status, "")
		s.wantLedger(charges, charges)
	}
}

func TestRefusedRequestWithoutAKeyDoesNotRun(t *testing.T) {
	for _, option := range []sqlstore.Option{nil, sqlstore.WithoutTransaction()} {
		s, router, limited := newShop(t, option), gin.New(), true
		router.Use(func(c *gin.Context) {
			if limited {
				c.String(http.StatusTooManyRequests, "slow down") // with no abort
			}
		}, gininbox.Middleware(newInbox(t, s.store, inbox.WithOptionalKey())))
		router.POST("/charges", func(c *gin.Context) { s.charge(c) })
		for charges := range 2 {
			router.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/charges", nil))
			s.wantLedger(charges, charges)
			limited = false
		}
	}
}

// meteredGin and metered count bytes as chi's writer does, but have a status before one is written.
type meteredGin struct{ gin.ResponseWriter }

func (m meteredGin) BytesWritten() int { return max(m.Size(), 0) }

type metered struct{ http.ResponseWriter }

func (metered) Status() int       { return http.StatusInternalServerError }
func (metered) BytesWritten() int { return 0 }

func TestDefaultStatusOfAWriterInFrontIsNoRefusal(t *testing.T) {
	inGin := func(handlers ...gin.HandlerFunc) http.Handler {
		router := gin.New()
		router.Use(func(c *gin.Context) { c.Writer = meteredGin{c.Writer} })
		router.NoRoute(handlers...) // gin has noted 404
		return router
	}
	for name, mount := range map[string]func(*inbox.Inbox, http.Handler) http.Handler{
		"gininbox": func(box *inbox.Inbox, h http.Handler) http.Handler {
			return inGin(gininbox.Middleware(box), gin.WrapH(h))
		},
		"WrapH": func(box *inbox.Inbox, h http.Handler) http.Handler { return inGin(gin.WrapH(box.Wrap(h))) },
		"net/http": func(box *inbox.Inbox, h http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { box.Wrap(h).ServeHTTP(metered{w}, r) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			wantTwice(t, mount(s.box, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				s.charge(r.Context())
				w.WriteHeader(http.StatusCreated)
			})), "k", http.StatusCreated, "")
			s.wantLedger(1, 1)
		})
	}
}
