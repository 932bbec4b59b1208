package inbox

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"slices"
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

// errTwoStatuses fails the work, since clients differ in which status they believe.
var errTwoStatuses = errors.New("it has more than one status; do not copy Grpc-Status from another call's metadata")

// ending returns what the RPC's status says of the work. sent is the header that the client
// gets first, and final is that header when the handler returned, with the trailers.
func (c *rpc) ending(sent []field, final http.Header) (ending, error) {
	end, err := c.finalEnding(final)
	contradicts := func(f field) bool { return isRPCStatus(f.name, f.values) && endingOfStatus(f.values) != end }
	if err == nil && slices.ContainsFunc(sent, contradicts) {
		return failed, errTwoStatuses
	}
	return end, err
}

func (c *rpc) finalEnding(header http.Header) (ending, error) {
	if c.frames.LastFrame() != nil {
		status, found := c.frames.Status()
		if !found || c.frames.Overrun() {
			return failed, errors.New("its last frame has no status, is not the last, is over 1 MiB, or is compressed other than with gzip")
		}
		return endingOfCode(status.Code), nil
	}
	end, err := failed, errors.New("the response ends without a status")
	for name, values := range header {
		if !isRPCStatus(name, values) {
			continue
		}
		this := endingOfStatus(values)
		if len(values) > 1 || err == nil && this != end {
			return failed, errTwoStatuses
		}
		end, err = this, nil
	}
	return end, err
}

// isRPCStatus reports whether a header or trailer is gRPC's status.
func isRPCStatus(name string, values []string) bool {
	return len(values) > 0 && strings.EqualFold(strings.TrimPrefix(name, http.TrailerPrefix), grpcStatus)
}

func endingOfStatus(values []string) ending {
	status, _ := rpcstatus.In(http.Header{grpcStatus: values})
	return endingOfCode(status.Code)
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

// isFramedRPC reports whether a request is one whose answer has status 200 even if it fails.
func isFramedRPC(h http.Header) bool { return rpcstatus.Framing(h) != rpcstatus.None }
