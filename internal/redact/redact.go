// Package redact keeps queries, passwords and bodies out of the errors that we
// pass on.
package redact

import (
	"net/url"
	"regexp"
	"strings"
)

var (
	urlQuery    = regexp.MustCompile(`(://[^\s"?]*)\?(?:\\.|[^\s"])*`)
	quotedQuery = regexp.MustCompile(`("[^\s"?]*://[^"?]*)\?(?:\\.|[^"])*`)
	userInfo    = regexp.MustCompile(`://[^/\s"]*@`)
	// net/http and net/textproto quote the bytes of a response that they cannot parse.
	echoed = regexp.MustCompile(`(malformed (?:HTTP|MIME) [a-zA-Z ]*[a-zA-Z]|failed to parse Location header|(?:bad|invalid empty) Content-Length|` +
		`multiple Content-Length headers|(?:unsupported|too many) transfer encodings?|bad trailer key)(?:: | "|; got)`)
)

// Text removes the query and the user from each URL in an error's text, and any
// bytes that it quotes from a response.
func Text(text string) string {
	text = quotedQuery.ReplaceAllString(text, "$1")
	text = urlQuery.ReplaceAllString(text, "$1")
	text = userInfo.ReplaceAllString(text, "://")
	if at := echoed.FindStringSubmatchIndex(text); at != nil {
		text = text[:at[3]]
	}
	return text
}

// Error returns err, or an error that unwraps to it if its text says too much
// about the request to u.
func Error(err error, u *url.URL) error {
	original := err.Error()
	text := Text(original)
	if u.RawQuery != "" {
		text = strings.ReplaceAll(text, "?"+u.RawQuery, "")
	}
	if strings.Contains(u.RawQuery, "=") {
		text = strings.ReplaceAll(text, u.RawQuery, "…")
	}
	if password, _ := u.User.Password(); password != "" {
		text = strings.ReplaceAll(text, password, "…")
	}
	if text == original {
		return err
	}
	return &redacted{text: text, err: err}
}

// Label names a request, such as "POST api.example.com/v1/charges".
func Label(method string, u *url.URL) string {
	if strings.ContainsFunc(method+u.Host, func(r rune) bool { return r <= ' ' || r == 0x7f }) {
		return url.PathEscape(method) + " " + url.PathEscape(u.Host) + u.EscapedPath()
	}
	return method + " " + u.Host + u.EscapedPath()
}

type redacted struct {
	text string
	err  error
}

func (e *redacted) Error() string { return e.text }
func (e *redacted) Unwrap() error { return e.err }
