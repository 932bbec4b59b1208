package inboxstacks_test

import (
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/labstack/echo/v4"
	echomiddleware "github.com/labstack/echo/v4/middleware"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
)

func TestChiTakesTheInboxAsItIs(t *testing.T) {
	s := newShop(t)
	box, capture := s.box, func(w http.ResponseWriter, r *http.Request) {
		s.charge(r.Context())
		_, _ = io.WriteString(w, chi.URLParam(r, "id"))
	}
	router := chi.NewRouter()

	router.With(box.Wrap).Post("/{id}", capture)

	wantTwice(t, router, "k", 200, "charges")
	s.wantLedger(1, 1)
}

func TestAnswerCompressedBehindTheInboxIsReadableByEveryRepeat(t *testing.T) {
	s, router := newShop(t), chi.NewRouter()
	router.With(s.box.Wrap, middleware.Compress(5)).Post("/charges", func(w http.ResponseWriter, r *http.Request) {
		s.charge(r.Context())
		w.Header().Set("Content-Type", "text/plain")
		_, _ = io.WriteString(w, "charged")
	})
	for _, first := range []string{"gzip", "deflate", "deflate, gzip, br"} {
		for _, c := range []struct {
			accepts string
			mayZip  bool
		}{{first, first != "deflate"}, {"identity", false}, {"", false}, {"br", false}, {"*, gzip;q=0", false}, {"GZIP; q=0.5", true}} {
			r, w := httptest.NewRequest(http.MethodPost, "/charges", nil), httptest.NewRecorder()
			r.Header.Set("Idempotency-Key", first)
			if c.accepts != "" {
				r.Header.Set("Accept-Encoding", c.accepts)
			}
			router.ServeHTTP(w, r)
			body, coding := io.Reader(w.Body), w.Header().Get("Content-Encoding")
			if coding == "gzip" {
				var err error
				body, err = gzip.NewReader(body)
				must(t, err)
			}
			if text, err := io.ReadAll(body); string(text) != "charged" || err != nil || (coding != "") != (c.mayZip && first != "deflate") {
				t.Errorf("after %q, a client that accepts %q got %q in the coding %q, %v", first, c.accepts, text, coding, err)
			}
		}
	}
	s.wantLedger(3, 3)
}

func once(box *inbox.Inbox) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			if c.Response().Committed && c.Response().Status >= http.StatusMultipleChoices {
				return nil // middleware in front has refused the request, and has forgotten to return
			}
			defer c.SetRequest(c.Request())
			inner, rejected := echo.NewResponse(nil, c.Echo()), false
			inner.Before(func() { rejected = inner.Status/100 == 4 })
			err := box.Serve(c.Response(), c.Request(), func(w http.ResponseWriter, r *http.Request) error {
				defer c.SetResponse(c.Response()) // before the answer leaves, for hooks that set a header then
				inner.Writer = w
				c.SetResponse(inner)
				c.SetRequest(r)
				return next(c)
			})
			if err != nil && rejected && !c.Response().Committed {
				c.Error(err) // again, if a logger behind the inbox has answered it
			}
			if err != nil && inner.Committed && !c.Response().Committed {
				_ = c.JSON(http.StatusInternalServerError, echo.ErrInternalServerError) // the inbox has dropped the handler's answer
			}
			return err
		}
	}
}

func TestEchoCommitsOnlyWorkThatSucceeded(t *testing.T) {
	for name, c := range map[string]struct {
		answer        echo.HandlerFunc
		status        int
		body          string
		runs, charges int
	}{
		"a success":   {func(c echo.Context) error { return c.String(201, "charged") }, 201, "charged", 1, 1},
		"a rejection": {func(c echo.Context) error { return c.String(402, "no") }, 402, "no", 1, 0},
		"an error":    {func(echo.Context) error { return errBank }, 500, `{"message":"Internal Server Error"}`, 2, 0},
		"a 4xx error": {func(echo.Context) error { return echo.ErrNotFound }, 404, `{"message":"Not Found"}`, 2, 0},
		"an error after a rejection": {
			func(c echo.Context) error { _ = c.String(400, "no"); return errBank }, 500, `{"message":"Internal Server Error"}`, 2, 0,
		},
		"a 4xx error after a success": {
			func(c echo.Context) error { _ = c.JSON(201, "half"); return echo.ErrNotFound }, 500, `{"message":"Internal Server Error"}`, 2, 0,
		},
		"a success that is flushed": {
			func(c echo.Context) error { defer c.Response().Flush(); return c.String(201, "charged") }, 201, "charged", 1, 1,
		},
		"a success that is flushed on the writer": {
			func(c echo.Context) error {
				defer c.Response().Writer.(http.Flusher).Flush()
				return c.String(201, "charged")
			}, 201, "charged", 1, 1,
		},
		"an error that is answered after a flush": {
			func(c echo.Context) error { c.Response().Flush(); _ = c.JSON(500, "no"); return errBank },
			500, `{"message":"Internal Server Error"}`, 2, 0,
		},
		"an error after an answer": {
			func(c echo.Context) error { _ = c.String(201, "half"); return errBank }, 500, `{"message":"Internal Server Error"}`, 2, 0,
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, router := newShop(t), echo.New()
			router.POST("/charges", func(e echo.Context) error { s.charge(e.Request().Context()); return c.answer(e) }, once(s.box))
			wantTwice(t, router, "k", c.status, c.body)
			s.wantLedger(c.runs, c.charges)
		})
	}
}

func TestEchoRequestThatIsPassedThroughMayTakeItsConnection(t *testing.T) {
	s, router := newShop(t), echo.New()
	router.Use(once(s.box))
	router.GET("/feed", func(c echo.Context) error {
		conn, _, err := c.Response().Writer.(http.Hijacker).Hijack() // as a WebSocket library does
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = io.WriteString(conn, "HTTP/1.1 204 No Content\r\n\r\n")
		return err
	})
	server := httptest.NewServer(router)
	defer server.Close()
	r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+"/feed", nil)
	must(t, err)
	resp, err := server.Client().Do(r)
	must(t, err)
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusNoContent {
		t.Errorf("got %d, want the handler's 204", resp.StatusCode)
	}
}

// Middleware in front may need the error, as to roll back a transaction of its own.
func TestEchoErrorThatIsOnlyLoggedInFrontIsNoSuccess(t *testing.T) {
	for method, want := range map[string]int{http.MethodPost: 500, http.MethodPut: 400} {
		s, router := newShop(t), echo.New()
		var seen error
		router.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c echo.Context) error { seen = next(c); return nil }
		}, once(s.box))
		router.Add(method, "/charges", func(c echo.Context) error { _ = c.String(400, "no"); return errBank })
		if got := send(router, method, "k"); got.Code != want || !errors.Is(seen, errBank) {
			t.Errorf("%s got %d, and middleware saw %v; want %d and the handler's error", method, got.Code, seen, want)
		}
	}
}

func TestEchoDroppedAnswerIsReplacedWhateverTheErrorHandlerDoes(t *testing.T) {
	for name, handle := range map[string]echo.HTTPErrorHandler{
		"it only logs":      func(error, echo.Context) {},
		"it answers 400":    func(_ error, c echo.Context) { _ = c.NoContent(400) },
		"it shows its page": func(_ error, c echo.Context) { _ = c.Redirect(303, "/sorry") },
	} {
		t.Run(name, func(t *testing.T) {
			s, router := newShop(t), echo.New()
			router.HTTPErrorHandler = handle
			router.POST("/charges", func(c echo.Context) error { _ = c.String(502, "no"); return errBank }, once(s.box))
			wantTwice(t, router, "k", 500, `{"message":"Internal Server Error"}`)
		})
	}
}

// RequestLogger answers an error and also returns it, as tracing middleware does.
func TestEchoRejectionOutlivesALoggerBehindTheInbox(t *testing.T) {
	logger := echomiddleware.RequestLoggerWithConfig(echomiddleware.RequestLoggerConfig{
		HandleError:   true,
		LogValuesFunc: func(echo.Context, echomiddleware.RequestLoggerValues) error { return nil },
	})
	s, router := newShop(t), echo.New()
	router.POST("/charges", func(c echo.Context) error {
		s.charge(c.Request().Context())
		return echo.NewHTTPError(422, "no amount")
	}, once(s.box), logger)
	wantTwice(t, router, "k", 422, `{"message":"no amount"}`)
	s.wantLedger(2, 0)
}

func TestEchoRequestThatWasRefusedWithoutAReturnDoesNotRun(t *testing.T) {
	s, router := newShop(t), echo.New()
	router.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			_ = c.String(http.StatusTooManyRequests, "slow down")
			return next(c)
		}
	})
	router.POST("/charges", func(c echo.Context) error { s.charge(c.Request().Context()); return c.NoContent(201) }, once(s.box))
	wantTwice(t, router, "k", 429, "slow down")
	s.wantLedger(0, 0)
}

func TestEchoRequestThatWasAcknowledgedInFrontStillRuns(t *testing.T) {
	for status, charges := range map[int]int{200: 1, 202: 1, 302: 0, 307: 0} {
		s, router := newShop(t), echo.New()
		router.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c echo.Context) error {
				_ = c.NoContent(status)
				return next(c)
			}
		})
		router.POST("/charges", func(c echo.Context) error { s.charge(c.Request().Context()); return nil }, once(s.box))
		wantTwice(t, router, "k", status, "")
		s.wantLedger(charges, charges)
	}
}

func TestEchoSessionInFrontMaySetItsCookieAsTheAnswerLeaves(t *testing.T) {
	for status, answer := range map[int]echo.HandlerFunc{
		201: func(c echo.Context) error { return c.NoContent(201) },
		402: func(c echo.Context) error { return c.String(402, "no") },
		500: func(echo.Context) error { return errBank },
	} {
		s, router := newShop(t), echo.New()
		router.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c echo.Context) error {
				c.Response().Before(func() { c.SetCookie(&http.Cookie{Name: "session", Value: "renewed"}) })
				return next(c)
			}
		})
		router.POST("/charges", answer, once(s.box))
		for range 2 {
			if got := send(router, http.MethodPost, "k").Result(); got.StatusCode != status || len(got.Cookies()) != 1 {
				t.Errorf("got %d with the cookies %v, want %d with one", got.StatusCode, got.Cookies(), status)
			}
		}
	}
}
