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
	end    []byte // the last frame's payload so far
	text   []byte // base64 that is not yet a group of four

	ended  bool
	found  bool
	status Status
}

// Status returns the status in the last frame, once that has been scanned.
func (s *Scanner) Status() (Status, bool) { return s.status, s.found }

// Scan takes the next bytes of the body.
func (s *Scanner) Scan(data []byte) {
	if s.Protocol != GRPCWebText {
		s.scanFrames(data)
		return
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
}

func (s *Scanner) scanFrames(data []byte) {
	for len(data) > 0 && !s.ended {
		if missing := prefixSize - len(s.prefix); missing > 0 {
			n := min(missing, len(data))
			s.prefix, data = append(s.prefix, data[:n]...), data[n:]
			if n < missing {
				return
			}
			s.beginFrame()
		}
		n := int(min(s.left, int64(len(data))))
		if s.inLastFrame() && !s.ended {
			s.end = append(s.end, data[:n]...)
		}
		if data, s.left = data[n:], s.left-int64(n); s.left == 0 {
			s.endFrame()
		}
	}
}

func (s *Scanner) inLastFrame() bool {
	if s.Protocol == ConnectStream {
		return s.flags&flagConnectEnd != 0
	}
	return s.Protocol != GRPC && s.flags&flagWebEnd != 0
}

func (s *Scanner) beginFrame() {
	s.flags, s.left = s.prefix[0], int64(binary.BigEndian.Uint32(s.prefix[1:]))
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
	payload := s.end
	s.ended, s.end = true, nil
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
		Error    *struct{ Code string }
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
