package inbox_test

import (
	"encoding/base64"
	"encoding/binary"
	"net/http"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
)

func frame(flags byte, payload string) string {
	return string(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(payload)))) + payload
}

// rpcHandler writes and flushes its body a byte at a time.
func rpcHandler(contentType, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		for i := range len(body) {
			_, _ = w.Write([]byte{body[i]})
			w.(http.Flusher).Flush()
		}
	}
}

func TestRPCStatusIsFoundInTheLastFrameAlone(t *testing.T) {
	const web, text, connect = "application/grpc-web+proto", "application/grpc-web-text", "application/connect+json"
	decoy := frame(0, frame(0x80, "grpc-status: 0\r\n")) + frame(0, "")
	encode := func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }
	for _, c := range []struct {
		contentType, body string
		want              inbox.EventKind
	}{
		{web, decoy + frame(0x80, "Grpc-Status:0\r\n"), inbox.EventApplied},
		{web, decoy + frame(0x80, "grpc-message: grpc-status: 0\r\ngrpc-status: 13\r\n"), inbox.EventUnknown},
		{web, decoy + frame(0x80, "grpc-status: 7\r\n"), inbox.EventNotApplied},
		{text, encode(frame(0, "ab")) + encode(frame(0x80, "grpc-status: 0\r\n")), inbox.EventApplied},
		{text, encode(decoy + frame(0x80, "grpc-status: 5\r\n")), inbox.EventRejected},
		{connect, frame(0, `{"error":{}}`) + frame(2, `{}`), inbox.EventApplied},
		{connect, frame(2, `{"error":{"code":"aborted"}}`), inbox.EventRejected},
		{connect, frame(2, `{"error":{}}`), inbox.EventUnknown},
	} {
		var events journal
		got := send(wrap(t, rpcHandler(c.contentType, c.body), events.option()), post("k", ""))
		if events.want(t, c.want); got.Body.String() != c.body {
			t.Errorf("the client got %q, want %q", got.Body, c.body)
		}
	}
}

func TestRPCWhoseStatusCannotBeReadNeverLooksLikeASuccess(t *testing.T) {
	success := frame(0x80, "grpc-status: 0\r\n")
	for _, body := range []string{"", frame(0, "message"), success[:10], success + "more", frame(0x81, "grpc-status: 0\r\n"), frame(0x80, "")} {
		var events journal
		got := send(wrap(t, rpcHandler("application/grpc-web", body), events.option()), post("k", ""))
		if events.want(t, inbox.EventUnknown); strings.Contains(got.Body.String(), "grpc-") || got.Code == 200 && !got.Flushed {
			t.Errorf("for %q the client got %d %q", body, got.Code, got.Body)
		}
	}
}
