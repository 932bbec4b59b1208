package rpcstatus

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"net/textproto"
	"slices"
)

// A frame is a byte of flags, four bytes of length, and its payload.
const (
	prefixSize = 5

	flagCompressed = 0x01
	flagConnectEnd = 0x02
	flagWebEnd     = 0x80

	// longestEnd bounds the last frame, before and after it is unzipped. The
	// status in a longer one is not read.
	longestEnd = 1 << 20
)

// Scanner follows the frames of a response's body as it is read. It keeps only
// the last frame, which in Connect and gRPC-Web holds the status.
type Scanner struct {
	Protocol Protocol

	// Messages is the number of messages that have begun.
	Messages int

	prefix []byte // of the current frame, until it is complete
	left   int64  // bytes of the current frame's payload
	flags  byte
	last   []byte // the last frame so far
	text   []byte // base64 that is not yet a group of four

	ended   bool
	overrun bool
	found   bool
	status  Status
}

// Status returns the status in the last frame, once that has been scanned.
func (s *Scanner) Status() (Status, bool) { return s.status, s.found }

// LastFrame returns as much of the last frame as has been scanned, without any base64.
func (s *Scanner) LastFrame() []byte { return s.last }

// Overrun reports whether the body went on after its last frame, or after a fault.
func (s *Scanner) Overrun() bool { return s.overrun }

// Scan takes the next bytes of the body, and returns how many of them come before the last
// frame. In base64 a frame need not begin with a byte of its own, so there it counts them all.
func (s *Scanner) Scan(data []byte) (before int) {
	if s.Protocol != GRPCWebText {
		return s.scanFrames(data)
	}
	// Each message may be encoded by itself, so padding can end any group.
	var decoded [3]byte
	for _, char := range data {
		if s.text = append(s.text, char); len(s.text) == 4 {
			n, err := base64.StdEncoding.Decode(decoded[:], s.text)
			s.text, s.ended = s.text[:0], s.ended || err != nil
			s.scanFrames(decoded[:n])
		}
	}
	return len(data)
}

func (s *Scanner) scanFrames(data []byte) (before int) {
	for len(data) > 0 && !s.ended {
		if len(s.prefix) == 0 {
			s.flags = data[0]
		}
		inPrefix := len(s.prefix) < prefixSize
		n := int(min(s.left, int64(len(data))))
		if inPrefix {
			n = min(prefixSize-len(s.prefix), len(data))
			s.prefix = append(s.prefix, data[:n]...)
		} else {
			s.left -= int64(n)
		}
		if s.inLastFrame() {
			s.last = append(s.last, data[:n]...)
		} else {
			before += n
		}
		if data = data[n:]; len(s.prefix) < prefixSize {
			break
		}
		if inPrefix {
			s.beginFrame()
		}
		if s.left == 0 {
			s.endFrame()
		}
	}
	s.overrun = s.overrun || len(data) > 0
	return before
}

func (s *Scanner) inLastFrame() bool {
	if s.Protocol == ConnectStream {
		return s.flags&flagConnectEnd != 0
	}
	return s.Protocol != GRPC && s.flags&flagWebEnd != 0
}

func (s *Scanner) beginFrame() {
	s.left = int64(binary.BigEndian.Uint32(s.prefix[1:]))
	if s.inLastFrame() {
		s.ended = s.left > longestEnd
	} else {
		s.Messages++
	}
}

func (s *Scanner) endFrame() {
	s.prefix = s.prefix[:0]
	if !s.inLastFrame() || s.ended {
		return
	}
	payload := slices.Clip(s.last[prefixSize:])
	s.ended = true
	if s.flags&flagCompressed != 0 {
		unzipped, err := gzip.NewReader(bytes.NewReader(payload))
		if err != nil {
			return // some other compression
		}
		if payload, err = io.ReadAll(io.LimitReader(unzipped, longestEnd+1)); err != nil || len(payload) > longestEnd {
			return
		}
	}
	if s.Protocol == ConnectStream {
		s.status, s.found = connectEnd(payload)
	} else {
		s.status, s.found = webEnd(payload)
	}
}

func connectEnd(payload []byte) (Status, bool) {
	var end struct {
		Error *struct {
			Code    string
			Message json.RawMessage // one that is no string must not hide the code
		}
		Metadata map[string][]string
	}
	if json.Unmarshal(payload, &end) != nil {
		return Status{}, false
	}
	s := Status{Metadata: http.Header{}}
	for name, values := range end.Metadata {
		s.Metadata[textproto.CanonicalMIMEHeaderKey(name)] = values
	}
	if end.Error != nil {
		s.Code, _ = errorNamed(end.Error.Code)
		_ = json.Unmarshal(end.Error.Message, &s.Text)
	}
	return s, true
}

func webEnd(payload []byte) (Status, bool) {
	lines := bufio.NewReader(bytes.NewReader(append(payload, "\r\n\r\n"...)))
	trailers, err := textproto.NewReader(lines).ReadMIMEHeader()
	if err != nil {
		return Status{}, false
	}
	return In(http.Header(trailers))
}
