package inbox

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// rpc follows a response whose real status comes at its end, under HTTP 200. gRPC sends
// that status as a trailer. gRPC-Web and Connect's streams send it in the body's last frame.
type rpc struct {
	endFlag byte // marks the last frame; 0 if there is none
	text    bool // the frames are in base64

	prefix []byte // of the current frame, until it is whole
	left   int64  // bytes of the current frame that are still to come
	last   []byte // the last frame, so far
}

// A frame begins with a byte of flags and four of length.
const (
	framePrefix    = 5
	compressedFlag = 0x01
	connectEndFlag = 0x02
	webEndFlag     = 0x80

	// maxLastFrame bounds a last frame once it is unzipped.
	maxLastFrame = 16 << 20

	grpcStatus = "Grpc-Status"
)

// rpcOf returns nil for a response that is not such an RPC.
func rpcOf(status int, header http.Header) *rpc {
	contentType := header.Get("Content-Type")
	is := func(prefix string) bool {
		return len(contentType) >= len(prefix) && strings.EqualFold(contentType[:len(prefix)], prefix)
	}
	switch {
	case status != http.StatusOK:
		return nil
	case is("application/grpc-web"):
		return &rpc{endFlag: webEndFlag, text: is("application/grpc-web-text")}
	case is("application/grpc"):
		return &rpc{}
	case is("application/connect+"):
		return &rpc{endFlag: connectEndFlag}
	}
	return nil
}

// cut returns the part of p that comes before the last frame, and keeps the rest.
func (c *rpc) cut(p []byte) []byte {
	if c.endFlag == 0 {
		return p
	}
	for at := 0; at < len(p); {
		switch {
		case c.last != nil, c.left == 0 && len(c.prefix) == 0 && p[at]&c.endFlag != 0:
			c.last = append(c.last, p[at:]...)
			return p[:at]
		case c.left > 0:
			n := min(c.left, int64(len(p)-at))
			c.left, at = c.left-n, at+int(n)
		default:
			c.prefix, at = append(c.prefix, p[at]), at+1
			if len(c.prefix) == framePrefix {
				c.left, c.prefix = int64(binary.BigEndian.Uint32(c.prefix[1:])), c.prefix[:0]
			}
		}
	}
	return p
}

// cutText finds the last frame in a whole body. Any group of four characters may be padded.
func (c *rpc) cutText(body []byte) {
	var group [3]byte
	for ; len(body) >= 4; body = body[4:] {
		n, err := base64.StdEncoding.Decode(group[:], body[:4])
		if err != nil {
			return
		}
		c.cut(group[:n])
	}
}

// statusFrame returns the last frame as it travels.
func (c *rpc) statusFrame() []byte {
	if c.text {
		return base64.StdEncoding.AppendEncode(nil, c.last)
	}
	return c.last
}

// code returns the RPC's status: a number from gRPC, or a name from Connect.
func (c *rpc) code(header http.Header) (string, error) {
	if c.last == nil {
		for name, values := range header {
			if strings.EqualFold(strings.TrimPrefix(name, http.TrailerPrefix), grpcStatus) && len(values) == 1 {
				return values[0], nil
			}
		}
		return "", errors.New("the response ends without a status")
	}
	payload, err := c.payload()
	if err != nil {
		return "", err
	}
	if c.endFlag == connectEndFlag {
		var end struct{ Error *struct{ Code string } }
		if json.Unmarshal(payload, &end) != nil {
			return "", errors.New("its last frame is not JSON")
		}
		if end.Error == nil {
			return "0", nil
		}
		return end.Error.Code, nil
	}
	for line := range strings.Lines(string(payload)) {
		if name, value, _ := strings.Cut(line, ":"); strings.EqualFold(name, grpcStatus) {
			return strings.TrimSpace(value), nil
		}
	}
	return "", errors.New("its last frame has no status")
}

func (c *rpc) payload() ([]byte, error) {
	if len(c.last) < framePrefix || int64(binary.BigEndian.Uint32(c.last[1:])) != int64(len(c.last)-framePrefix) {
		return nil, errors.New("its last frame is cut short, or is not the last")
	}
	payload := c.last[framePrefix:]
	if c.last[0]&compressedFlag == 0 {
		return payload, nil
	}
	plain, err := gzip.NewReader(bytes.NewReader(payload))
	if err != nil {
		return nil, fmt.Errorf("its last frame is compressed, and the inbox reads only gzip: %w", err)
	}
	return io.ReadAll(io.LimitReader(plain, maxLastFrame))
}

// endingOfCode treats a status as [endingOf] treats the HTTP status that Connect gives it.
// The exception is "resource exhausted", which an RPC library also answers when the
// reply of a handler that has run is too large.
func endingOfCode(code string) ending {
	switch code {
	case "0":
		return applied
	case "3", "invalid_argument", "5", "not_found", "6", "already_exists",
		"9", "failed_precondition", "10", "aborted", "11", "out_of_range":
		return rejected
	case "7", "permission_denied", "16", "unauthenticated":
		return refused
	}
	return failed
}

// exhaustedByConnect reports whether a 429 is the "resource exhausted" of a unary Connect call.
func exhaustedByConnect(status int, body []byte) bool {
	if status != http.StatusTooManyRequests {
		return false
	}
	var e struct{ Code string }
	return json.Unmarshal(body, &e) == nil && e.Code == "resource_exhausted"
}
