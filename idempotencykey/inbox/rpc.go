package inbox

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/saferetry/saferetry/internal/rpcstatus"
)

// rpc follows a response whose real status comes at its end, under HTTP 200. gRPC sends
// that status as a trailer. gRPC-Web and Connect's streams send it in the body's last frame.
type rpc struct {
	frames rpcstatus.Scanner
	held   []byte // the body from its last frame on, unless it is text
}

const (
	grpcStatus    = "Grpc-Status"
	maxUnaryError = 1 << 20 // bytes, once unzipped
)

// rpcOf returns nil for a response that is not such an RPC.
func rpcOf(status int, header http.Header) *rpc {
	protocol := rpcstatus.Framing(header)
	if status != http.StatusOK || protocol == rpcstatus.None {
		return nil
	}
	return &rpc{frames: rpcstatus.Scanner{Protocol: protocol}}
}

// text reports whether the frames are in base64, where the last cannot be cut off.
func (c *rpc) text() bool { return c.frames.Protocol == rpcstatus.GRPCWebText }

// cut returns the part of p that comes before the last frame, and holds the rest.
func (c *rpc) cut(p []byte) []byte {
	n := c.frames.Scan(p)
	c.held = append(c.held, p[n:]...)
	return p[:n]
}

// statusFrame returns the last frame as it travels.
func (c *rpc) statusFrame() []byte {
	if c.text() {
		return base64.StdEncoding.AppendEncode(nil, c.frames.LastFrame())
	}
	return c.held
}

// ending returns what the RPC's status says of the work. header has the trailers too.
func (c *rpc) ending(header http.Header) (ending, error) {
	if c.frames.LastFrame() != nil {
		status, found := c.frames.Status()
		if !found || c.frames.Overrun() {
			return failed, errors.New("its last frame has no status, is not the last, is over 1 MiB, or is compressed other than with gzip")
		}
		return endingOfCode(status.Code), nil
	}
	end, err := failed, errors.New("the response ends without a status")
	for name, values := range header {
		if len(values) == 0 || !strings.EqualFold(strings.TrimPrefix(name, http.TrailerPrefix), grpcStatus) {
			continue
		}
		status, _ := rpcstatus.In(http.Header{grpcStatus: values})
		this := endingOfCode(status.Code)
		if len(values) > 1 || err == nil && this != end {
			// Clients differ in which one they believe.
			return failed, errors.New("it has more than one status; do not copy Grpc-Status from another call's metadata")
		}
		end, err = this, nil
	}
	return end, err
}

// endingOfCode treats a status as the HTTP status that Connect gives it. The exception is
// "resource exhausted", which an RPC library also answers when the reply of a handler that
// has run is too large.
func endingOfCode(code rpcstatus.Code) ending {
	if code == rpcstatus.ResourceExhausted {
		return failed
	}
	return endingOf(code.HTTPStatus(), nil)
}

// exhaustedByConnect reports whether a 429 is the "resource exhausted" of a unary Connect call.
func exhaustedByConnect(status int, header http.Header, body []byte) bool {
	if status != http.StatusTooManyRequests {
		return false
	}
	if strings.EqualFold(header.Get("Content-Encoding"), "gzip") { // by middleware behind the inbox
		if plain, err := gzip.NewReader(bytes.NewReader(body)); err == nil {
			body, _ = io.ReadAll(io.LimitReader(plain, maxUnaryError)) // a broken body has no code
		}
	}
	code, _ := rpcstatus.UnaryCode(body)
	return code == rpcstatus.ResourceExhausted
}
