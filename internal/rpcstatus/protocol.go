// Package rpcstatus finds the status of a Connect, gRPC or gRPC-Web call, which
// HTTP's own status does not give. It touches no clock or socket.
package rpcstatus

import (
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"strings"
)

// Protocol says how a request's status will travel.
type Protocol uint8

const (
	// None means that the request is not an RPC.
	None Protocol = iota
	// ConnectUnary answers an error with an HTTP status and a JSON body.
	ConnectUnary
	// ConnectStream ends the body with a frame of JSON.
	ConnectStream
	// GRPC puts the status in the trailers, or in the headers if there is no body.
	GRPC
	// GRPCWeb is GRPC with the trailers in the body's last frame.
	GRPCWeb
	// GRPCWebText is GRPCWeb in base64.
	GRPCWebText
)

// Of recognises the protocol of a request.
func Of(req *http.Request) Protocol {
	if req.Method == http.MethodGet && strings.Contains(req.URL.RawQuery, "connect=v1") {
		return ConnectUnary
	}
	if req.Method != http.MethodPost {
		return None
	}
	if framed := Framing(req.Header); framed != None {
		return framed
	}
	if isType(first(req.Header, "Content-Type"), "application/proto") || first(req.Header, "Connect-Protocol-Version") != "" {
		return ConnectUnary
	}
	return None
}

// Framing returns the framed protocol that the header of a request or a response names, or None.
func Framing(h http.Header) Protocol {
	switch mediaType := first(h, "Content-Type"); {
	case isType(mediaType, "application/grpc"):
		return GRPC
	case isType(mediaType, "application/grpc-web"):
		return GRPCWeb
	case isType(mediaType, "application/grpc-web-text"):
		return GRPCWebText
	case isType(mediaType, "application/connect"):
		return ConnectStream
	}
	return None
}

// Framed reports whether the protocol answers 200 whatever happens, and sends
// its messages in frames.
func (p Protocol) Framed() bool { return p > ConnectUnary }

// SendsStream reports whether req is a client stream or a bidirectional one. Its
// body is a conversation, which cannot be read ahead or sent again.
func (p Protocol) SendsStream(req *http.Request) bool {
	return p.Framed() && req.Body != nil && req.Body != http.NoBody && req.ContentLength <= 0 && req.GetBody == nil
}

// IsOneMessage reports whether a framed body ends with its first message, or before that.
func IsOneMessage(body io.Reader) bool {
	var head [5]byte // the flags, and the message's length
	_, err := io.ReadFull(body, head[:])
	if err == nil {
		_, err = io.CopyN(io.Discard, body, int64(binary.BigEndian.Uint32(head[1:]))+1)
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// isType also matches the type with a codec or a parameter, such as application/grpc+proto.
func isType(value, mediaType string) bool {
	if len(value) < len(mediaType) || !strings.EqualFold(value[:len(mediaType)], mediaType) {
		return false
	}
	rest := strings.TrimLeft(value[len(mediaType):], " \t")
	return rest == "" || rest[0] == '+' || rest[0] == ';'
}

func first(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}
