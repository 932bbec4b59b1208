package redact_test

import (
	"errors"
	"net/url"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/internal/redact"
)

func TestText(t *testing.T) {
	for text, want := range map[string]string{
		`Post "https://me:pw@api.test/x?token=a b": EOF`:                   `Post "https://api.test/x": EOF`,
		`GET https://api.test/x?token=a: 404 and http://b.test?c=d too`:    `GET https://api.test/x 404 and http://b.test too`,
		`transport broken: malformed HTTP response "card=4242"`:            `transport broken: malformed HTTP response`,
		`malformed MIME header line: card=4242`:                            `malformed MIME header line`,
		`failed to parse Location header "/%zz?sig=1": parse "/%zz?sig=1"`: `failed to parse Location header`,
		`broken: bad Content-Length "card=4242"`:                           `broken: bad Content-Length`,
		`unsupported transfer encoding: "card=4242"`:                       `unsupported transfer encoding`,
		`why? dial tcp 127.0.0.1:1: refused`:                               `why? dial tcp 127.0.0.1:1: refused`,
	} {
		if got := redact.Text(text); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func FuzzErrorHidesTheQueryAndThePassword(f *testing.F) {
	f.Add("Post", "/charges", "a=1&b")
	f.Add(`"`, `/a "b`, `q="x y"`)
	f.Fuzz(func(t *testing.T, op, path, query string) {
		const secret = "hunter2"
		if strings.Contains(op+path, secret) {
			t.Skip()
		}
		u := &url.URL{Scheme: "https", User: url.UserPassword("me", secret), Host: "api.test", Path: path, RawQuery: query + "&token=" + secret}
		cause := &url.Error{Op: op, URL: u.String(), Err: errors.New(u.RequestURI())}
		if err := redact.Error(cause, u); strings.Contains(err.Error()+redact.Label("POST", u), secret) || !errors.Is(err, cause) {
			t.Errorf("got %v", err)
		}
	})
}
