package policy

import (
	"mime"
	"net/http"
	"strconv"
	"strings"
	"unicode"

	"github.com/saferetry/saferetry/internal/field"
)

// Fallback is the answer that a read gets when the downstream cannot give one.
// A write never gets it, since it would then look applied.
type Fallback struct {
	// Body is the answer's body. Setting it, or Status, turns the fallback on.
	Body string
	// Status is the answer's status. With a Body, the default is 200.
	Status int
	// ContentType is the body's media type. The default is none.
	ContentType string
	// Disabled turns off this answer, and the function of transport.WithFallback.
	Disabled bool
}

func (f Fallback) check() error {
	badStatus := func(want string) error {
		return &field.Error{Name: "fallback.status", Value: strconv.Itoa(f.Status), Want: want}
	}
	_, _, badType := mime.ParseMediaType(f.ContentType)
	switch {
	case f.Status != 0 && (f.Status < 200 || f.Status > 599 || f.Status/100 == 3):
		return badStatus("200 to 299, or 400 to 599")
	case f.Status == http.StatusNoContent && f.Body != "":
		return badStatus("one that allows fallback.body, such as 200")
	case f.ContentType != "" && (badType != nil || strings.ContainsFunc(f.ContentType, unicode.IsControl)):
		return &field.Error{Name: "fallback.contentType", Value: strconv.Quote(f.ContentType), Want: "a media type such as application/json"}
	}
	return nil
}
