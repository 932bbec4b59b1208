package replay

import (
	"bytes"
	"io"
	"reflect"
	"strings"
)

// smallBody is a size that fits a socket's buffer, so sending it takes no time.
const smallBody = 64 << 10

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

func sizeInMemory(body io.ReadCloser) (int, bool) {
	switch r := unwrap(body).(type) {
	case *bytes.Reader:
		return r.Len(), true
	case *bytes.Buffer:
		return r.Len(), true
	case *strings.Reader:
		return r.Len(), true
	}
	return 0, false
}
