package property_test

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing/iotest"
	"time"
)

type bodyKind string

const (
	inMemory    bodyKind = "in memory"
	noBody      bodyKind = "none"
	shortStream bodyKind = "a short stream"
	sizedStream bodyKind = "a stream of known length"
	reopened    bodyKind = "a stream with GetBody"
	file        bodyKind = "a file at an offset"
	failing     bodyKind = "a stream that fails half-way"
	stalling    bodyKind = "a stream that stalls half-way"
	longStream  bodyKind = "a stream too long to keep"
)

const (
	firstHalf, secondHalf = `{"amount":100,`, `"currency":"eur"}`
	payload               = firstHalf + secondHalf
	filePrefix            = "not part of the body\n"
)

var longPayload = strings.Repeat(payload, (1<<20+1<<16)/len(payload))

func (kind bodyKind) content() string {
	switch kind {
	case noBody:
		return ""
	case longStream:
		return longPayload
	}
	return payload
}

// comparable reports whether two calls' bodies can be shown to be the same.
func (kind bodyKind) comparable() bool {
	return kind == inMemory || kind == noBody || kind == reopened || kind == file
}

// bodies makes the bodies of a scenario, and knows whether each was closed.
type bodies struct {
	path string // holds filePrefix and payload

	open  atomic.Int32
	mu    sync.Mutex
	files []*os.File
}

func (b *bodies) attach(req *http.Request, kind bodyKind) {
	content := strings.NewReader(kind.content())
	switch kind {
	case inMemory:
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(payload)), nil }
		req.Body, req.ContentLength = io.NopCloser(content), content.Size()
	case shortStream:
		req.Body = b.track(iotest.HalfReader(content))
	case sizedStream:
		req.Body, req.ContentLength = b.track(iotest.DataErrReader(content)), content.Size()
	case longStream:
		req.Body = b.track(content)
	case reopened:
		req.GetBody = func() (io.ReadCloser, error) { return b.track(strings.NewReader(payload)), nil }
		req.Body = b.track(content)
	case failing:
		req.Body = b.track(io.MultiReader(strings.NewReader(firstHalf), iotest.ErrReader(errors.New("the disk failed"))))
	case stalling:
		req.Body = b.track(io.MultiReader(strings.NewReader(firstHalf), pause{}, strings.NewReader(secondHalf)))
	case file:
		req.Body = b.openFile()
	}
}

type pause struct{}

func (pause) Read([]byte) (int, error) {
	time.Sleep(attemptTimeout * 3 / 2)
	return 0, io.EOF
}

func (b *bodies) openFile() *os.File {
	f, err := os.Open(b.path)
	if err == nil {
		_, err = f.Seek(int64(len(filePrefix)), io.SeekStart)
	}
	if err != nil {
		panic(err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.files = append(b.files, f)
	return f
}

func (b *bodies) track(r io.Reader) io.ReadCloser {
	b.open.Add(1)
	return &tracked{Reader: r, closed: sync.OnceFunc(func() { b.open.Add(-1) })}
}

type tracked struct {
	io.Reader
	closed func()
}

func (t *tracked) Close() error { t.closed(); return nil }

// leftOpen counts the bodies that nobody has closed.
func (b *bodies) leftOpen() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	open := int(b.open.Load())
	for _, f := range b.files {
		if f.Close() == nil {
			open++
		}
	}
	return open
}
