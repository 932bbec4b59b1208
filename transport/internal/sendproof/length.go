package sendproof

import "regexp"

// net/http reports these only as text, once some of the body may have been sent.
var wrongLength = regexp.MustCompile(`^(http: ContentLength=\d+ with Body length \d+|http2: request body larger than specified content length)$`)

// WrongLength reports whether the request's body did not have the length that the caller gave.
func WrongLength(err error) bool { return wrongLength.MatchString(innermost(err).Error()) }
