package resume

import (
	"fmt"
	"mime"
	"net/http"
	"slices"
	"strings"
)

// endless are the media types of feeds. A second request to one is a new feed,
// and whoever reads it has its own way to catch up.
var endless = []string{
	"text/event-stream", "multipart/x-mixed-replace", "application/grpc", "application/connect+",
	"application/stream+json", "application/vnd.amazon.eventstream",
}

// IsFeed reports whether a response is an event stream or the like.
func IsFeed(resp *http.Response) bool {
	values := resp.Header["Content-Type"]
	if len(values) == 0 {
		return false
	}
	kind := strings.TrimSpace(values[0])
	if slices.ContainsFunc(endless, func(e string) bool { return len(kind) >= len(e) && strings.EqualFold(kind[:len(e)], e) }) {
		return true
	}
	if !strings.Contains(kind, "stream=") {
		return false
	}
	_, parameters, _ := mime.ParseMediaType(kind)
	return parameters["stream"] != "" // as in a Kubernetes watch
}

// identifying are the headers that tell one version of a body from another.
var identifying = [...]string{
	"Etag", "Last-Modified", "Content-Encoding", "Content-Type", "Content-Range", "Content-Language",
	"Content-Location", "Content-Digest", "Repr-Digest", "Digest", "Content-Md5", "Link",
}

// version is what a response said about its body. It is a copy, since the
// caller may change the response.
type version struct {
	status       int
	length       int64
	uncompressed bool
	noRanges     bool
	headers      [len(identifying)]string
}

func versionOf(resp *http.Response) version {
	v := version{status: resp.StatusCode, length: resp.ContentLength, uncompressed: resp.Uncompressed}
	for i, name := range identifying {
		v.headers[i] = strings.Join(resp.Header[name], ", ")
	}
	v.noRanges = strings.EqualFold(resp.Header.Get("Accept-Ranges"), "none")
	return v
}

func (v *version) header(name string) string { return v.headers[slices.Index(identifying[:], name)] }

// span is a run of a resource's bytes, as in Content-Range. -1 means not known.
type span struct{ first, last, total int64 }

func parseSpan(contentRange string) (s span, ok bool) {
	var total string
	if _, err := fmt.Sscanf(contentRange, "bytes %d-%d/%s", &s.first, &s.last, &total); err != nil {
		return s, false
	}
	if s.total = -1; total != "*" {
		if _, err := fmt.Sscanf(total, "%d", &s.total); err != nil {
			return s, false
		}
	}
	return s, s.first >= 0 && s.last >= s.first
}

// rest returns what is left of the body after offset bytes, and whether it may
// be asked for with Range. Only a strong ETag promises the same bytes: a date
// does not, and the offsets of a body that net/http has unzipped mean nothing to
// the server.
func (v *version) rest(offset int64) (span, bool) {
	whole, ok := span{0, v.length - 1, v.length}, true
	if v.status == http.StatusPartialContent {
		whole, ok = parseSpan(v.header("Content-Range"))
	} else if v.length < 0 {
		whole.last = -1
	}
	whole.first += offset
	left := whole.last < 0 || whole.first <= whole.last
	return whole, ok && left && offset > 0 && !v.uncompressed && !v.noRanges && strings.HasPrefix(v.header("Etag"), `"`)
}

// ask returns the headers that ask for s, if it is still of this version.
func (v *version) ask(s span) http.Header {
	bytes := fmt.Sprintf("bytes=%d-", s.first)
	if v.status == http.StatusPartialContent {
		bytes += fmt.Sprint(s.last)
	}
	return http.Header{"Range": {bytes}, "If-Range": {v.header("Etag")}}
}

// continuedBy reports whether resp holds the start of s, and returns all of s
// as far as resp tells more of it.
func (v *version) continuedBy(resp *http.Response, s span) (span, bool) {
	other := versionOf(resp)
	got, ok := parseSpan(other.header("Content-Range"))
	if s.last < 0 {
		s.last, s.total = got.total-1, got.total
	}
	return s, ok && resp.StatusCode == http.StatusPartialContent && !resp.Uncompressed &&
		other.header("Etag") == v.header("Etag") && other.header("Content-Encoding") == v.header("Content-Encoding") &&
		got.first == s.first && got.last <= s.last && (got.total == s.total || got.total < 0 || s.total < 0)
}
