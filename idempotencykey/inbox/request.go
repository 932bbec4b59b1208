package inbox

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"mime/multipart"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
)

// readBody returns the whole body, or else the answer that the request must get.
func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, *problem) {
	if r.ContentLength > limit {
		return nil, requestTooLarge(limit)
	}
	if r.Body == nil {
		return nil, nil
	}
	body, err := readAll(http.MaxBytesReader(w, r.Body, limit), r.ContentLength)
	if err == nil {
		return body, nil
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, requestTooLarge(tooLarge.Limit)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, &requestTooSlow
	}
	return nil, &requestUnreadable
}

// readAll reads a small body into a buffer of its size. The declared length is
// only a hint: middleware may have replaced the body.
func readAll(r io.Reader, declared int64) ([]byte, error) {
	if declared < 0 || declared > 32<<10 {
		return io.ReadAll(r)
	}
	b := make([]byte, 0, declared+1)
	for len(b) < cap(b) {
		n, err := r.Read(b[len(b):cap(b)])
		b = b[:len(b)+n]
		if err == io.EOF { // as in io.ReadAll: a wrapped EOF is a cut body
			return b, nil
		}
		if err != nil {
			return nil, err
		}
	}
	return io.ReadAll(io.MultiReader(bytes.NewReader(b), r))
}

// bodyIsGone reports whether middleware has read the body, and left nothing of it to compare.
func bodyIsGone(r *http.Request, body []byte) bool {
	return r.ContentLength > 0 && len(body) == 0 && len(r.PostForm) == 0 && r.MultipartForm == nil
}

// shown returns a copy of r for a function of the user's, with its body unread. On r
// itself, FormValue would find no body, and leave an empty form for the handler.
func shown(r *http.Request, body []byte) *http.Request {
	r = r.WithContext(r.Context())
	r.Body = io.NopCloser(bytes.NewReader(body))
	return r
}

// recordID names a record. Being a hash, it has one size whatever the scope, and
// does not reveal it. Stored records depend on this function never changing.
func recordID(scope, key string) driver.Digest {
	return sha256.Sum256(appendFields(make([]byte, 0, 256), "saferetry/inbox/id/v1", scope, key))
}

// fingerprint tells a repeat from another request under the same key. The key,
// which is not stored, goes into the sum so that a reader of the store cannot test
// guesses at a body. Stored records depend on this function never changing.
func (s *settings) fingerprint(key string, r *http.Request, body []byte) (driver.Digest, error) {
	if s.compared != nil {
		fields := appendFields(make([]byte, 0, 256), "saferetry/inbox/chosen/v1", key)
		return s.sumWith(fields, s.compared(shown(r, body), body)), nil
	}
	// Middleware that parsed a form has left its values and files in place of the body.
	fields := appendFields(make([]byte, 0, 256), "saferetry/inbox/request/v1", key, r.Method, targetOf(r), r.PostForm.Encode())
	fields, err := appendFiles(fields, r.MultipartForm)
	if err != nil {
		return driver.Digest{}, err
	}
	return s.sumWith(fields, body), nil
}

func (s *settings) sumWith(fields, body []byte) driver.Digest {
	if s.canonicalJSON {
		if sum, ok := jsonDigest(body); ok {
			return sha256.Sum256(append(appendFields(fields, "json"), sum[:]...))
		}
	}
	sum := sha256.Sum256(body)
	return sha256.Sum256(append(appendFields(fields, "bytes"), sum[:]...))
}

// targetOf prefers RequestURI, which still holds a prefix that a router has stripped
// from the URL.
func targetOf(r *http.Request) string {
	if strings.HasPrefix(r.RequestURI, "/") {
		return r.RequestURI
	}
	return r.URL.RequestURI()
}

func pathOf(r *http.Request) string {
	path, _, _ := strings.Cut(targetOf(r), "?")
	return path
}

func appendFiles(b []byte, form *multipart.Form) ([]byte, error) {
	if form == nil {
		return b, nil
	}
	for _, name := range slices.Sorted(maps.Keys(form.File)) {
		for _, file := range form.File[name] {
			sum, err := fileDigest(file)
			if err != nil {
				return nil, err
			}
			b = appendFields(b, "file", name, file.Filename, file.Header.Get("Content-Type"), string(sum))
		}
	}
	return b, nil
}

func fileDigest(file *multipart.FileHeader) ([]byte, error) {
	content, err := file.Open()
	if err != nil {
		return nil, err
	}
	defer content.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, content)
	return sum.Sum(nil), err
}

// appendFields puts each field's length before it, so that no two lists of fields
// give the same bytes.
func appendFields(b []byte, fields ...string) []byte {
	for _, field := range fields {
		b = append(binary.AppendUvarint(b, uint64(len(field))), field...)
	}
	return b
}
