package rpcstatus_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/internal/rpcstatus"
)

func frame(flags byte, payload string) string {
	return string(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(payload)))) + payload
}

func zipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

var bodies = map[string]struct {
	protocol rpcstatus.Protocol
	body     string
	messages int
	code     string // "" if the body gives none
}{
	"web":                   {rpcstatus.GRPCWeb, frame(0, "hi") + frame(0, "") + frame(0x80, "grpc-status: 0\r\n"), 2, "ok"},
	"web error":             {rpcstatus.GRPCWeb, frame(0x80, "grpc-message: no\r\ngrpc-status:14"), 0, "unavailable"},
	"web, zipped":           {rpcstatus.GRPCWeb, frame(0x81, zipped("grpc-status: 5\r\n")), 0, "not_found"},
	"web, code too high":    {rpcstatus.GRPCWeb, frame(0x80, "grpc-status: 17\r\n"), 0, "unknown"},
	"web, cut":              {rpcstatus.GRPCWeb, frame(0x80, "grpc-status: 14\r\n")[:19], 0, ""},
	"web, status in a text": {rpcstatus.GRPCWeb, frame(0, frame(0x80, "grpc-status: 0\r\n")), 1, ""},
	"web, zip bomb":         {rpcstatus.GRPCWeb, frame(0x81, zipped("grpc-status: 0\r\nx: "+strings.Repeat("x", 2<<20))), 0, ""},
	"web text":              {rpcstatus.GRPCWebText, inBase64(frame(0, "hi")) + inBase64(frame(0x80, "grpc-status: 3\r\n")), 1, "invalid_argument"},
	"connect":               {rpcstatus.ConnectStream, frame(0, "hi") + frame(2, "{}"), 1, "ok"},
	"connect error":         {rpcstatus.ConnectStream, frame(3, zipped(`{"error":{"code":"aborted"}}`)), 0, "aborted"},
	"connect error, ok":     {rpcstatus.ConnectStream, frame(2, `{"error":{"code":"ok"}}`), 0, "unknown"},
	"connect, not JSON":     {rpcstatus.ConnectStream, frame(2, ""), 0, ""},
	"grpc":                  {rpcstatus.GRPC, frame(0x80, "grpc-status: 0\r\n"), 1, ""},
	"a web page":            {rpcstatus.GRPCWeb, "<html>Please log in</html>", 1, ""},
}

func scan(protocol rpcstatus.Protocol, body string, step int) (messages int, code string) {
	s := rpcstatus.Scanner{Protocol: protocol}
	for part := range slices.Chunk([]byte(body), step) {
		s.Scan(part)
	}
	if status, found := s.Status(); found {
		code = status.Code.String()
	}
	return s.Messages, code
}

func TestTheStatusIsFoundHoweverTheBodyIsCutUp(t *testing.T) {
	for name, c := range bodies {
		for _, step := range []int{1, 3, 1 << 20} {
			if messages, code := scan(c.protocol, c.body, step); messages != c.messages || code != c.code {
				t.Errorf("%s in steps of %d: %d messages and %q, want %d and %q", name, step, messages, code, c.messages, c.code)
			}
		}
	}
}

func FuzzScanner(f *testing.F) {
	for _, c := range bodies {
		f.Add(uint8(c.protocol), c.body)
	}
	f.Fuzz(func(t *testing.T, protocol uint8, body string) {
		messages, code := scan(rpcstatus.Protocol(protocol), body, 1)
		if atOnce, same := scan(rpcstatus.Protocol(protocol), body, len(body)+1); messages != atOnce || code != same {
			t.Errorf("byte by byte: %d, %q; at once: %d, %q", messages, code, atOnce, same)
		}
	})
}

func TestTheProtocolIsKnownFromTheRequest(t *testing.T) {
	for mediaType, want := range map[string]rpcstatus.Protocol{
		"application/grpc":                rpcstatus.GRPC,
		"Application/GRPC+json":           rpcstatus.GRPC,
		"application/grpc-web+proto":      rpcstatus.GRPCWeb,
		"application/grpc-web-text; a=b":  rpcstatus.GRPCWebText,
		"application/grpc ; a=b":          rpcstatus.GRPC,
		"application/connect+json":        rpcstatus.ConnectStream,
		"application/proto":               rpcstatus.ConnectUnary,
		"application/protobuf":            rpcstatus.None,
		"application/json":                rpcstatus.None,
		"application/connected-cars+json": rpcstatus.None,
	} {
		if got := rpcstatus.Of(&http.Request{Method: http.MethodPost, Header: http.Header{"Content-Type": {mediaType}}}); got != want {
			t.Errorf("%s: got %d, want %d", mediaType, got, want)
		}
	}
}
