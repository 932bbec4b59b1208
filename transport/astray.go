package transport

import (
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/saferetry/saferetry/internal/operation"
)

// ledAstray says how redirects have made r the answer to another question than the lookup's.
// The caller's client may have followed them, or the base.
func ledAstray(sent *http.Request, r *result) operation.Flaw {
	last := sent
	if below := r.resp.Request; below != nil && below.Response != nil && below.URL != nil {
		last = below
	}
	if last.Response == nil || r.status()/100 == 3 {
		return operation.NoFlaw
	}
	first := firstHop(sent)
	sameName := nameIn(first.URL) == nameIn(last.URL)
	switch {
	case isPage(r.resp) && (r.status()/100 == 2 || !sameName && !r.isFailedRead()):
		return operation.LedToPage
	case sameName && hadBody(first) && last.Method != first.Method && (last.URL.RawQuery == "" || last.URL.RawQuery == first.URL.RawQuery):
		return operation.LostBody
	}
	return operation.NoFlaw
}

func hadBody(req *http.Request) bool {
	return req.ContentLength != 0 || req.Body != nil && req.Body != http.NoBody
}

// nameIn returns the last segment of a path, without its format. A redirect that only
// tidies a URL, or moves it under a prefix, keeps that.
func nameIn(u *url.URL) string {
	name := strings.ToLower(path.Base(u.Path))
	return strings.TrimSuffix(name, path.Ext(name))
}

func isPage(resp *http.Response) bool {
	return strings.HasPrefix(strings.ToLower(resp.Header.Get("Content-Type")), "text/html")
}
