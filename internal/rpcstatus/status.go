package rpcstatus

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// Code is a status code of gRPC, which Connect shares.
type Code uint8

// The codes that the chain tells apart by more than their HTTP status.
const (
	OK                Code = 0
	Unknown           Code = 2
	DeadlineExceeded  Code = 4
	AlreadyExists     Code = 6
	ResourceExhausted Code = 8
	Aborted           Code = 10
	Unimplemented     Code = 12
	Unauthenticated   Code = 16
)

// codes gives each code, in order, its name and its HTTP status in Connect.
var codes = [...]struct {
	name   string
	status int
}{
	{"ok", 200}, {"canceled", 499}, {"unknown", 500}, {"invalid_argument", 400},
	{"deadline_exceeded", 504}, {"not_found", 404}, {"already_exists", 409}, {"permission_denied", 403},
	{"resource_exhausted", 429}, {"failed_precondition", 400}, {"aborted", 409}, {"out_of_range", 400},
	{"unimplemented", 501}, {"internal", 500}, {"unavailable", 503}, {"data_loss", 500},
	{"unauthenticated", 401},
}

// String returns the code's name in Connect, such as "unavailable".
func (c Code) String() string { return codes[c].name }

// HTTPStatus returns the status with which Connect sends the code.
func (c Code) HTTPStatus() int { return codes[c].status }

// errorNamed returns the code of an error, which is never OK.
func errorNamed(name string) (Code, bool) {
	for code := OK + 1; int(code) < len(codes); code++ {
		if codes[code].name == name {
			return code, true
		}
	}
	return Unknown, false
}

// Status is how an RPC ended.
type Status struct {
	Code     Code
	Text     string      // the error's message, in a framed protocol
	Metadata http.Header // that came with the code
	Messages int         // how many the server sent before it
}

// ForbidsRetry reports whether the server's pushback is negative or malformed,
// which is how gRPC says "do not retry".
func (s Status) ForbidsRetry() bool {
	values := s.Metadata["Grpc-Retry-Pushback-Ms"]
	if len(values) == 0 {
		return false
	}
	_, err := strconv.ParseUint(values[0], 10, 63)
	return err != nil || len(values) > 1
}

// In returns the status in gRPC's headers or trailers, if there is one.
func In(h http.Header) (Status, bool) {
	values := h["Grpc-Status"]
	if len(values) == 0 {
		return Status{}, false
	}
	code, err := strconv.ParseUint(strings.TrimSpace(values[0]), 10, 8)
	if err != nil || code >= uint64(len(codes)) || len(values) > 1 {
		return Status{Code: Unknown, Metadata: h}, true
	}
	return Status{Code: Code(code), Text: textIn(h), Metadata: h}, true
}

// textIn returns gRPC's message, which is percent-encoded. Some servers encode even its spaces.
func textIn(h http.Header) string {
	text := first(h, "Grpc-Message")
	if decoded, err := url.PathUnescape(text); err == nil {
		return decoded
	}
	return text
}

// OfUnaryError returns the status in the error response to a [ConnectUnary]
// request. It reports false if the response is not Connect's, such as a proxy's.
// body returns the start of the body, and whether that is all of it.
func OfUnaryError(resp *http.Response, body func() ([]byte, bool)) (Status, bool) {
	if !isType(first(resp.Header, "Content-Type"), "application/json") {
		return Status{}, false
	}
	s := Status{Metadata: http.Header{}}
	for name, values := range resp.Header {
		s.Metadata[strings.TrimPrefix(name, "Trailer-")] = values
	}
	start, whole := body()
	if !whole {
		s.Code = ResourceExhausted // the one code that must not be read by its HTTP status
		return s, resp.StatusCode == http.StatusTooManyRequests
	}
	code, named := UnaryCode(start)
	s.Code = code
	return s, named
}

// UnaryCode returns the code in the body of a [ConnectUnary] error, if it has one.
func UnaryCode(body []byte) (Code, bool) {
	var wire struct{ Code string }
	_ = json.Unmarshal(body, &wire) // anything else leaves no code
	return errorNamed(wire.Code)
}
