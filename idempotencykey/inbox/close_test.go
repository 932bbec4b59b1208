package inbox_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
)

func closeOf(r *http.Request, age ...string) *http.Request {
	r.Header["Idempotent-Close"] = age
	return r
}

func TestClosedKeyIsSpelledAsTheProtocolSays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		h := wrap(t, mustNotRun(t))
		time.Sleep(time.Minute - time.Since(began))
		for _, replay := range []bool{false, true} {
			got := send(h, closeOf(post(`"a \"b\""`, ""), "250"))
			wantProblem(t, got, 410, "key-closed")
			wantReplay(t, got, replay)
			marker, memory := got.Header().Get("Idempotent-Record"), got.Header().Get("Idempotent-Memory")
			if marker != `closed;status=410;key="a \"b\""` || memory != "60000" && memory != "59999" {
				t.Errorf("the headers are %v", got.Header())
			}
		}
	})
}

func TestCloseNeverRunsTheHandler(t *testing.T) {
	h := wrap(t, mustNotRun(t), inbox.WithOptionalKey())
	for _, age := range [][]string{{""}, {"-1"}, {"1.5"}, {"1s"}, {"1", "2"}} {
		wantProblem(t, send(h, closeOf(post("k", ""), age...)), 400, "close-invalid")
	}
	wantProblem(t, send(h, closeOf(post("k", ""), strings.Repeat("9", 30))), 500, "outcome-unknown")
	for _, method := range []string{"POST", "MERGE"} {
		wantProblem(t, send(h, closeOf(request(method, ""), "1")), 400, "key-missing")
	}
	for _, method := range []string{"PUT", "DELETE", "GET"} {
		got := send(h, closeOf(request(method, "k"), "1"))
		if wantProblem(t, got, 500, "outcome-unknown"); got.Header().Get("Idempotent-Record") != `unknown;status=500;key="k"` {
			t.Errorf("the close of a %s has headers %v", method, got.Header())
		}
	}
}

// slowBody takes a minute to arrive.
type slowBody struct{ *strings.Reader }

func (b slowBody) Read(p []byte) (int, error) {
	time.Sleep(time.Minute)
	return b.Reader.Read(p)
}

func (slowBody) Close() error { return nil }

func TestRestartedMemoryStoreCannotCloseAnEarlierKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wantStatus(t, send(wrap(t, created), post("k", "ten")), 201)
		time.Sleep(time.Second)
		restarted := wrap(t, mustNotRun(t))
		time.Sleep(time.Second)
		r := closeOf(post("k", "ten"), "2000")
		r.Body = slowBody{strings.NewReader("ten")}
		wantProblem(t, send(restarted, r), 500, "outcome-unknown")
	})
}

func TestStreamedAnswerIsNotMarkedBeforeItIsRecorded(t *testing.T) {
	h := wrap(t, func(w http.ResponseWriter, _ *http.Request) { w.(http.Flusher).Flush() })
	for _, want := range []string{"", `stored;status=200;key="k"`} {
		if got := send(h, post("k", "")).Header().Get("Idempotent-Record"); got != want {
			t.Errorf("the marker is %q, want %q", got, want)
		}
	}
}
