package inbox

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"strconv"
	"strings"
)

// askForReplayableCoding returns the request headers for a handler whose answer will be
// stored. A repeat may accept other codings than the first request did, and the inbox can
// undo only gzip of the whole body, so the handler is offered nothing else.
func askForReplayableCoding(h http.Header) http.Header {
	accepted := h["Accept-Encoding"]
	plain := len(accepted) == 0 || len(accepted) == 1 && (accepted[0] == "gzip" || accepted[0] == "identity")
	if plain && h["Grpc-Accept-Encoding"] == nil && h["Connect-Accept-Encoding"] == nil {
		return h
	}
	h = h.Clone()
	delete(h, "Grpc-Accept-Encoding")
	delete(h, "Connect-Accept-Encoding")
	if acceptsGzip(accepted) {
		h.Set("Accept-Encoding", "gzip")
	} else if !plain {
		h.Set("Accept-Encoding", "identity")
	}
	return h
}

// acceptsGzip reads Accept-Encoding. A client that sends none seldom unzips.
func acceptsGzip(lists []string) bool {
	byWildcard := false
	for _, list := range lists {
		for item := range strings.SplitSeq(strings.ToLower(list), ",") {
			coding, weight, _ := strings.Cut(item, ";")
			q, err := strconv.ParseFloat(strings.TrimPrefix(strings.TrimSpace(weight), "q="), 64)
			wanted := err != nil || q > 0
			switch strings.TrimSpace(coding) {
			case "gzip", "x-gzip":
				return wanted
			case "*":
				byWildcard = wanted
			}
		}
	}
	return byWildcard
}

// writeFor writes a stored answer in a coding that r accepts.
func (a answer) writeFor(w http.ResponseWriter, r *http.Request) {
	if !strings.EqualFold(a.value("Content-Encoding"), "gzip") || acceptsGzip(r.Header["Accept-Encoding"]) {
		a.write(w)
		return
	}
	plain, err := gzip.NewReader(bytes.NewReader(a.body))
	if err != nil {
		a.write(w) // as the first caller got it
		return
	}
	answer{status: a.status, fields: without(a.fields, func(f field) bool { return describesCoding(f.name) })}.write(w)
	_, _ = io.Copy(w, plain) // the client has left, or the first caller got a broken body too
}

func describesCoding(name string) bool {
	switch strings.ToLower(name) {
	case "content-encoding", "content-digest", "repr-digest", "digest", "content-md5":
		return true
	}
	return false
}
