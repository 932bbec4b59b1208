package inbox_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
)

// The body is "key amount note".
func word(n int) func(*http.Request, []byte) []byte {
	return func(_ *http.Request, body []byte) []byte { return []byte(strings.Split(string(body), " ")[n]) }
}

var keyInBody = inbox.WithKey(func(r *http.Request, body []byte) string { return string(word(0)(r, body)) })

func TestCallerChoosesTheKeyAndWhatIsCompared(t *testing.T) {
	h := wrap(t, created, keyInBody, inbox.WithCompared(word(1)))
	wantReplay(t, send(h, post("ignored", "k 10 first")), false)
	wantReplay(t, send(h, post("also ignored", "k 10 again")), true)
	wantProblem(t, send(h, post("", "k 20 first")), 422, "key-reused")
	wantProblem(t, send(h, post("ignored", " 10 first")), 400, "key-missing")
	wantProblem(t, send(h, post("", "é 10 first")), 400, "key-invalid")
}

func TestHandlerReadsTheBodyThatTheKeyWasSoughtIn(t *testing.T) {
	box, err := inbox.New(inbox.NewMemoryStore(), oneCaller, keyInBody, inbox.WithOptionalKey())
	if err != nil {
		t.Fatal(err)
	}
	h := box.Wrap(box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })))
	for _, body := range []string{"k with a key", " without one"} {
		if got := send(h, post("", body)); got.Body.String() != body {
			t.Errorf("the handler read %q, want %q", got.Body, body)
		}
	}
}
