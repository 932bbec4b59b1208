// Package parts compares multipart bodies.
package parts

import (
	"bytes"
	"crypto/sha256"
	"hash"
	"mime"
	"slices"
	"strings"
)

// Parts hashes a multipart body without its boundary or the order of its parts. The
// boundary is new each time that the body is built, and the parts often come from a map.
type Parts struct {
	boundary []byte
	held     []byte // the last bytes, which may begin a boundary
	part     hash.Hash
	sums     [][]byte

	head   []byte // the part's first bytes, until its header has ended
	inBody bool
	inner  *Parts // the part's body, if that is multipart too
	depth  int
}

const (
	maxPartHeader = 4 << 10
	maxPartDepth  = 4
)

// Of returns nil unless the content type is multipart.
func Of(contentType string) *Parts {
	if !strings.HasPrefix(contentType, "multipart/") {
		return nil
	}
	_, params, _ := mime.ParseMediaType(contentType)
	if params["boundary"] == "" {
		return nil
	}
	return &Parts{boundary: []byte("--" + params["boundary"]), part: sha256.New()}
}

func (p *Parts) Write(b []byte) (int, error) {
	p.held = append(p.held, b...)
	rest := p.held
	for at := bytes.Index(rest, p.boundary); at >= 0; at = bytes.Index(rest, p.boundary) {
		p.endPart(rest[:at])
		rest = rest[at+len(p.boundary):]
	}
	clean := max(len(rest)-len(p.boundary), 0)
	p.add(rest[:clean])
	p.held = append(p.held[:0], rest[clean:]...)
	return len(b), nil
}

// add takes the next bytes of a part.
func (p *Parts) add(b []byte) {
	if !p.inBody {
		p.head = append(p.head, b...)
		end := bytes.Index(p.head[:min(len(p.head), maxPartHeader)], []byte("\r\n\r\n"))
		if end < 0 && len(p.head) < maxPartHeader {
			return
		}
		end = max(end, 0)
		p.beginBody(p.head[:end])
		b, p.head = p.head[end:], p.head[:0]
	}
	if p.inner != nil {
		_, _ = p.inner.Write(b)
	} else {
		p.part.Write(b)
	}
}

// beginBody hashes a part's header, without the boundary of any parts inside it.
func (p *Parts) beginBody(header []byte) {
	p.inBody = true
	for line := range strings.Lines(strings.NewReplacer("\r\n ", " ", "\r\n\t", " ").Replace(string(header))) {
		if name, value, _ := strings.Cut(line, ":"); strings.EqualFold(name, "Content-Type") && p.depth < maxPartDepth {
			p.inner = Of(strings.TrimSpace(value))
		}
	}
	if p.inner != nil {
		p.inner.depth = p.depth + 1
		header = bytes.ReplaceAll(header, p.inner.boundary[len("--"):], nil)
	}
	p.part.Write(header)
}

func (p *Parts) endPart(tail []byte) {
	p.add(tail)
	p.part.Write(p.head)
	if p.inner != nil {
		sum := p.inner.Sum()
		p.part.Write(sum[:])
	}
	p.head, p.inBody, p.inner = p.head[:0], false, nil
	p.sums = append(p.sums, p.part.Sum(nil))
	p.part.Reset()
}

// Sum ends the body, and returns its hash.
func (p *Parts) Sum() [sha256.Size]byte {
	p.endPart(p.held)
	slices.SortFunc(p.sums, bytes.Compare)
	return sha256.Sum256(slices.Concat(p.sums...))
}
