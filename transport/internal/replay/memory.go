package replay

import (
	"bytes"
	"crypto/sha256"
	"io"
	"reflect"
	"strings"
)

// SmallBody is a size that fits a socket's buffer, so sending it takes no time.
const SmallBody = 64 << 10

// The two types behind io.NopCloser, which http.NewRequest puts around a reader.
var (
	nopCloser         = reflect.TypeOf(io.NopCloser(nil))
	nopCloserWriterTo = reflect.TypeOf(io.NopCloser(&bytes.Reader{}))
)

func unwrap(body io.ReadCloser) io.Reader {
	if t := reflect.TypeOf(body); t == nopCloserWriterTo || t == nopCloser {
		inner, _ := reflect.ValueOf(body).Field(0).Interface().(io.Reader)
		return inner
	}
	return body
}

// memory is the unread part of a body in memory, which stays readable after the
// body has been read. It is zero for any other body.
type memory struct {
	from         io.ReaderAt
	offset, size int64
	buffer       bool // it is a bytes.Buffer, which keeps nothing that has been read
	tail         bool // it is a bytes.Buffer that has lost its start
}

func memoryOf(body io.ReadCloser) memory {
	switch r := unwrap(body).(type) {
	case *bytes.Reader:
		return memory{from: r, offset: r.Size() - int64(r.Len()), size: int64(r.Len())}
	case *strings.Reader:
		return memory{from: r, offset: r.Size() - int64(r.Len()), size: int64(r.Len())}
	case *bytes.Buffer:
		return memory{from: bytes.NewReader(r.Bytes()), size: int64(r.Len()), buffer: true}
	}
	return memory{}
}

// rewound returns as much as is left of a body of that length which has been read.
func (m memory) rewound(length int64) memory {
	back := min(m.offset, length-m.size)
	return memory{from: m.from, offset: m.offset - back, size: m.size + back, tail: m.buffer}
}

// open returns a new reader. A small one has a type that net/http knows to be in memory.
func (m memory) open() io.ReadCloser {
	section := io.NewSectionReader(m.from, m.offset, m.size)
	if m.size > SmallBody {
		return io.NopCloser(section)
	}
	small := make([]byte, m.size)
	_, _ = io.ReadFull(section, small) // it cannot fail
	return io.NopCloser(bytes.NewReader(small))
}

func (m memory) digest() [sha256.Size]byte {
	hash := sha256.New()
	_, _ = io.CopyBuffer(hash, io.NewSectionReader(m.from, m.offset, m.size), make([]byte, min(m.size+1, chunk))) // neither can fail
	return [sha256.Size]byte(hash.Sum(nil))
}

// differs reports whether both are in memory, and hold other bytes.
func (m memory) differs(other memory) bool {
	if gone := m.size - other.size; other.tail && gone > 0 {
		m.offset, m.size = m.offset+gone, other.size
	}
	return m.from != nil && other.from != nil && (m.size != other.size || m.digest() != other.digest())
}
