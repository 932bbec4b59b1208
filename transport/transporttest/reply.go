package transporttest

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
)

const replayedHeader = "Idempotent-Replayed"

// A reply is a whole answer, held in memory.
type reply struct {
	status int
	header http.Header
	body   string
}

func jsonReply(status int, body string) reply {
	return reply{status, http.Header{"Content-Type": {"application/json"}}, body}
}

// receipt is the answer to the write that was applied as number id.
func receipt(method string, id int) reply {
	status := http.StatusOK
	if method == http.MethodPost {
		status = http.StatusCreated
	}
	return jsonReply(status, fmt.Sprintf(`{"id":%d}`, id))
}

// problem is an error answer in the form of RFC 9457.
func problem(status int, detail string) reply {
	quoted, _ := json.Marshal(detail) // a string always encodes
	body := fmt.Sprintf(`{"status":%d,"detail":%s}`, status, quoted)
	return reply{status, http.Header{"Content-Type": {"application/problem+json"}}, body}
}

// send announces the whole body, and writes its first n bytes.
func (r reply) send(w http.ResponseWriter, n int) {
	for name, values := range r.header {
		w.Header()[name] = values
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(r.body)))
	w.WriteHeader(r.status)
	_, _ = io.WriteString(w, r.body[:n]) // a client that has left is no fault of the server's
}

// response is the reply as a RoundTripper would return it.
func (r reply) response(req *http.Request) *http.Response {
	return &http.Response{
		Status:        fmt.Sprintf("%d %s", r.status, http.StatusText(r.status)),
		StatusCode:    r.status,
		Proto:         "HTTP/1.1",
		ProtoMajor:    1,
		ProtoMinor:    1,
		Header:        r.header,
		Body:          io.NopCloser(strings.NewReader(r.body)),
		ContentLength: int64(len(r.body)),
		Request:       req,
	}
}
