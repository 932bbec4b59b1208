package rawhttp2

import (
	"bytes"
	"strconv"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// Step is one thing that the server does about a request.
type Step func(*stream)

// Reply is all that the server does about one request.
type Reply struct {
	Early bool // it acts on the headers, without waiting for the body
	Steps []Step
}

// After returns a reply that waits for the whole request.
func After(steps ...Step) Reply { return Reply{Steps: steps} }

// Early returns a reply that does not.
func Early(steps ...Step) Reply { return Reply{Early: true, Steps: steps} }

// Apply makes the request take effect.
func Apply(s *stream) { s.server.update(func() { s.server.applied++ }) }

// Status sends a header block, which ends the stream unless it is a 1xx.
func Status(status int) Step {
	return func(s *stream) { s.writeStatus(status, status >= 200) }
}

// Headers begins an answer whose body is still to come.
func Headers(status int) Step {
	return func(s *stream) { s.writeStatus(status, false) }
}

// Reset sends RST_STREAM.
func Reset(code http2.ErrCode) Step {
	return func(s *stream) { _ = s.framer.WriteRSTStream(s.id, code) }
}

// GoAwayBefore sends a GOAWAY which promises that the request was not processed.
func GoAwayBefore(code http2.ErrCode) Step {
	return func(s *stream) { _ = s.framer.WriteGoAway(max(s.id, 2)-2, code, nil) }
}

// GoAwayAfter sends a GOAWAY that covers the request, with text as its debug data.
func GoAwayAfter(code http2.ErrCode, text string) Step {
	return func(s *stream) { _ = s.framer.WriteGoAway(s.id, code, []byte(text)) }
}

// HangUp closes the sending half only: a full close could reset the connection
// before the client has read the frames that went before.
func HangUp(s *stream) { _ = s.conn.(interface{ CloseWrite() error }).CloseWrite() }

// Hold puts off steps until [Server.Release], and closes held meanwhile.
func Hold(held chan<- struct{}, steps ...Step) Step {
	return func(s *stream) {
		s.server.update(func() { s.server.held = append(s.server.held, func() { s.run(steps) }) })
		close(held)
	}
}

func (s *stream) run(steps []Step) {
	s.writing.Lock()
	defer s.writing.Unlock()
	for _, step := range steps {
		step(s)
	}
}

func (s *stream) writeStatus(status int, end bool) {
	var block bytes.Buffer
	// A sensitive field stays out of the dynamic table, so no encoder need be kept.
	_ = hpack.NewEncoder(&block).WriteField(hpack.HeaderField{Name: ":status", Value: strconv.Itoa(status), Sensitive: true})
	_ = s.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: s.id, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: end})
}
