package inbox_test

import (
	"io"
	"log/slog"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
)

// parsedUpload returns a request whose body middleware has read as a form.
func parsedUpload(t *testing.T, field, name, content string) *http.Request {
	t.Helper()
	var body strings.Builder
	form := multipart.NewWriter(&body)
	file, err := form.CreateFormFile(field, name)
	if err != nil {
		t.Fatal(err)
	}
	_, _ = io.WriteString(file, content)
	_ = form.Close()
	r := post("k", body.String())
	r.Header.Set("Content-Type", form.FormDataContentType())
	if err := r.ParseMultipartForm(0); err != nil { // which puts the file on disk
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.MultipartForm.RemoveAll() })
	return r
}

func TestFilesOfAParsedFormAreCompared(t *testing.T) {
	h := wrap(t, created)
	upload := func(field, name, content string) *httptest.ResponseRecorder {
		return send(h, parsedUpload(t, field, name, content))
	}
	wantStatus(t, upload("invoice", "a.pdf", "ten"), 201)
	wantReplay(t, upload("invoice", "a.pdf", "ten"), true)
	wantProblem(t, upload("invoice", "a.pdf", "six"), 422, "key-reused")
	wantProblem(t, upload("invoice", "b.pdf", "ten"), 422, "key-reused")
	wantProblem(t, upload("receipt", "a.pdf", "ten"), 422, "key-reused")
}

func TestParsedFormWhoseFileIsGoneIsRefused(t *testing.T) {
	r := parsedUpload(t, "invoice", "a.pdf", "ten")
	if err := r.MultipartForm.RemoveAll(); err != nil {
		t.Fatal(err)
	}
	wantProblem(t, send(wrap(t, mustNotRun(t)), r), 400, "request-unreadable")
}

func TestABodyThatMiddlewareHasReadIsWarnedOfOnce(t *testing.T) {
	for name, test := range map[string]struct {
		inFront  func(*http.Request)
		warnings int
	}{
		"read":      {func(r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }, 1},
		"parsed":    {func(r *http.Request) { _ = r.ParseForm() }, 0},
		"untouched": {func(*http.Request) {}, 0},
	} {
		var log strings.Builder
		box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "a" }, inbox.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		if err != nil {
			t.Fatal(err)
		}
		for _, key := range []string{"k1", "k2"} {
			r := httptest.NewRequest(http.MethodPost, "/charges", strings.NewReader("amount=10"))
			r.Header = http.Header{"Idempotency-Key": {key}, "Content-Type": {"application/x-www-form-urlencoded"}}
			test.inFront(r)
			box.Wrap(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), r)
		}
		if got := strings.Count(log.String(), "put the body back"); got != test.warnings {
			t.Errorf("%s: %d warnings, want %d", name, got, test.warnings)
		}
	}
}
