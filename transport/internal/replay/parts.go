package replay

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
}

// PartsOf returns nil unless the content type is multipart.
func PartsOf(contentType string) *Parts {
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
	p.part.Write(rest[:clean])
	p.held = append(p.held[:0], rest[clean:]...)
	return len(b), nil
}

func (p *Parts) endPart(tail []byte) {
	p.part.Write(tail)
	p.sums = append(p.sums, p.part.Sum(nil))
	p.part.Reset()
}

// Sum ends the body, and returns its hash.
func (p *Parts) Sum() [sha256.Size]byte {
	p.endPart(p.held)
	slices.SortFunc(p.sums, bytes.Compare)
	return sha256.Sum256(slices.Concat(p.sums...))
}
