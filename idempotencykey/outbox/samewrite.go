package outbox

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/saferetry/saferetry/idempotencykey/outbox/internal/table"
	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/parts"
	"github.com/saferetry/saferetry/internal/route"
)

// asWrite describes the request as the chain would.
func (s *storedRequest) asWrite(key string) *operation.Write {
	host, digest := route.Host(&url.URL{Scheme: s.url.Scheme, Host: cmp.Or(s.Host, s.url.Host)}), sha256.Sum256(s.body)
	content := digest
	if form := parts.Of(s.header.Get("Content-Type")); form != nil {
		_, _ = form.Write(s.body)
		content = form.Sum()
	}
	return &operation.Write{
		Method: s.Method, Host: host, Store: host, Path: cmp.Or(s.url.EscapedPath(), "/"), Query: s.url.RawQuery, Key: key,
		Digest: digest, Content: content, Digested: true,
	}
}

// ignoredHeaders do not tell two writes apart. Most differ each time that a job is run.
var ignoredHeaders = []string{keyHeader, "Baggage", "Date", "Traceparent", "Tracestate", "X-Correlation-Id", "X-Request-Id"}

// differenceOf names a part in which two messages under one key differ, or returns "".
// The second would never be sent, so it must be the very same write.
func differenceOf(earlier, second *table.Row) string {
	was, err := decodeRequest(earlier.Request)
	is, _ := decodeRequest(second.Request) // it has just been encoded
	switch {
	case err != nil || !bytes.Equal(was.body, is.body):
		return "body"
	case was.Method != is.Method || was.URL != is.URL:
		return "method, path or query"
	case earlier.Ref != second.Ref:
		return "Ref"
	}
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(was.header)), slices.Sorted(maps.Keys(is.header))) {
		holdsKey := second.Key != "" && slices.Contains(is.header[name], second.Key) // Resend has taken it out of the earlier one
		if !holdsKey && !slices.Contains(ignoredHeaders, http.CanonicalHeaderKey(name)) && !slices.Equal(was.header[name], is.header[name]) {
			return name + " header"
		}
	}
	return ""
}
