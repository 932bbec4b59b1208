package inboxstacks_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/saferetry/saferetry/idempotencykey/inbox/gininbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
)

const noAnswer = 0

// statusHeard sends one request over a real connection, and waits for its handler to end.
func statusHeard(t *testing.T, h http.Handler, http2 bool) int {
	server := httptest.NewUnstartedServer(h)
	if server.EnableHTTP2 = http2; http2 {
		server.StartTLS()
	} else {
		server.Start()
	}
	defer server.Close()
	r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL+"/charges", nil)
	must(t, err)
	r.Header.Set("Idempotency-Key", "k")
	resp, err := server.Client().Do(r)
	if err != nil {
		return noAnswer
	}
	defer resp.Body.Close()
	return resp.StatusCode
}

func TestGinAnswerOnAKeptWriterReachesTheClientOnlyIfItIsTrue(t *testing.T) {
	nothing := func(*gin.Context) {}
	for name, c := range map[string]struct {
		option         sqlstore.Option
		written        int
		then           gin.HandlerFunc
		heard, charges int
	}{
		"a success":                     {nil, 201, nothing, 201, 1},
		"a success and an abort":        {nil, 201, (*gin.Context).Abort, noAnswer, 0},
		"a success and an error":        {nil, 201, func(c *gin.Context) { _ = c.Error(errBank) }, noAnswer, 0},
		"a success and a panic":         {nil, 201, func(*gin.Context) { panic("boom") }, noAnswer, 0},
		"a success and a rejection":     {nil, 201, func(c *gin.Context) { c.Status(402) }, noAnswer, 0},
		"a success that cannot commit":  {nil, 201, func(c *gin.Context) { _ = sqlstore.Tx(c).Rollback() }, noAnswer, 0},
		"a success whose effect stands": {sqlstore.WithoutTransaction(), 201, (*gin.Context).Abort, 201, 1},
		"a rejection":                   {nil, 402, nothing, 402, 0},
		"a rejection and an abort":      {nil, 402, (*gin.Context).Abort, 402, 0},
		"a rejection and a success":     {nil, 402, func(c *gin.Context) { c.Status(201) }, noAnswer, 1},
		"a timeout and a success":       {nil, 408, func(c *gin.Context) { c.Status(201) }, 408, 1},
	} {
		for protocol, http2 := range map[string]bool{"HTTP 1": false, "HTTP 2": true} {
			t.Run(name+"/"+protocol, func(t *testing.T) {
				s, router := newShop(t, c.option), gin.New()
				var kept http.ResponseWriter
				router.Use(gin.RecoveryWithWriter(io.Discard), func(g *gin.Context) { kept = g.Writer })
				router.POST("/charges", gininbox.Middleware(s.box), func(g *gin.Context) {
					s.charge(g)
					kept.WriteHeader(c.written)
					_, _ = io.WriteString(kept, "an answer")
					c.then(g)
				})
				if got := statusHeard(t, router, http2); got != c.heard {
					t.Errorf("the client heard %d, want %d", got, c.heard)
				}
				s.wantLedger(1, c.charges)
			})
		}
	}
}

func TestGinForwardedFailureIsNotHeardAsASuccess(t *testing.T) {
	s, router := newShop(t), gin.New()
	router.POST("/new", func(c *gin.Context) { s.charge(c.Request.Context()); _ = c.Error(errBank) })
	router.POST("/charges", gininbox.Middleware(s.box), func(c *gin.Context) {
		c.Request.URL.Path = "/new"
		router.HandleContext(c)
	})
	if got := statusHeard(t, router, false); got != noAnswer {
		t.Errorf("the client heard %d, want no answer", got)
	}
	s.wantLedger(1, 0)
}

func TestGinStreamThatWasOpenedInFrontIsNotCutOff(t *testing.T) {
	s, router := newShop(t), gin.New()
	router.POST("/charges", func(c *gin.Context) { c.SSEvent("open", "") }, gininbox.Middleware(s.box),
		func(c *gin.Context) { s.charge(c); c.String(402, "no") })
	if got := statusHeard(t, router, false); got != http.StatusOK {
		t.Errorf("the client heard %d, want the stream's 200", got)
	}
	s.wantLedger(1, 0)
}

func TestAnswerOnTheKeptWriterOfChisLoggerDecides(t *testing.T) {
	for status, charges := range map[int]int{201: 1, 402: 0, 500: 0} {
		s := newShop(t)
		logged := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			kept := middleware.NewWrapResponseWriter(w, r.ProtoMajor)
			s.box.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				s.charge(r.Context())
				kept.WriteHeader(status)
			})).ServeHTTP(kept, r)
		})
		if got := statusHeard(t, logged, false); got != status {
			t.Errorf("the client heard %d, want %d", got, status)
		}
		s.wantLedger(1, charges)
	}
}

func TestGinStatusThatIsOnlySetOnAKeptWriterWaitsForTheCommit(t *testing.T) {
	for name, c := range map[string]struct {
		set            int
		commits        bool
		heard, charges int
	}{
		"a success":                     {204, true, 204, 1},
		"a rejection":                   {402, true, 402, 0},
		"a success that cannot commit":  {204, false, 503, 0},
		"a redirect that cannot commit": {303, false, 503, 0},
	} {
		for _, mount := range []string{"gininbox", "WrapH"} {
			t.Run(name+"/"+mount, func(t *testing.T) {
				s, router := newShop(t), gin.New()
				var kept http.ResponseWriter
				router.Use(func(g *gin.Context) { kept = g.Writer })
				charge := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
					s.charge(r.Context())
					kept.WriteHeader(c.set)
					if !c.commits {
						_ = sqlstore.Tx(r.Context()).Rollback()
					}
				})
				if mount == "WrapH" {
					router.POST("/charges", gin.WrapH(s.box.Wrap(charge)))
				} else {
					router.POST("/charges", gininbox.Middleware(s.box), gin.WrapH(charge))
				}
				if got := statusHeard(t, router, false); got != c.heard {
					t.Errorf("the client heard %d, want %d", got, c.heard)
				}
				s.wantLedger(1, c.charges)
			})
		}
	}
}
