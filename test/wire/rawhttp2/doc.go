// Package rawhttp2 is a loopback HTTP/2 server that answers frame by frame, for
// the refusals and resets that no http.Handler can produce. It ignores keys.
package rawhttp2
