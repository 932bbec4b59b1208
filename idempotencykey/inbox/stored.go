package inbox

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/saferetry/saferetry/internal/keyrecord"
)

// maxStoredHeaderBytes bounds the names and values of one answer's headers and trailers.
const maxStoredHeaderBytes = 64 << 10

// answer returns the part of the response that a repeat gets. A trailer is stored as a
// header whose name begins with [http.TrailerPrefix], which is how net/http takes one.
func (r *recorder) answer(unstored []string) answer {
	dropped := func(f field) bool { return !r.stores(f.name, f.values, unstored) || r.isTrailer(f.name) }
	a := answer{status: r.status, fields: without(r.fields, dropped), body: r.body}
	for name, values := range r.live {
		if bare := strings.TrimPrefix(name, http.TrailerPrefix); r.isTrailer(name) && r.stores(bare, values, unstored) {
			a.fields = append(a.fields, field{http.TrailerPrefix + bare, values})
		}
	}
	size := 0
	for _, f := range a.fields {
		size += len(f.name)
		for _, value := range f.values {
			size += len(value)
		}
	}
	switch {
	case size > maxStoredHeaderBytes:
		// A body cannot be read without its headers.
		a.fields = without(a.fields, func(f field) bool { return !r.carriesRPCStatus(f.name) })
	case r.size > r.limit, r.cutShort():
		a.fields = without(a.fields, func(f field) bool { return describesBody(f.name) && !r.carriesRPCStatus(f.name) })
	default:
		if held := r.heldFrame(); held != nil {
			a.body = slices.Concat(a.body, held)
		}
		return a
	}
	a.body = nil
	if r.rpc != nil {
		a.body = r.rpc.statusFrame()
	}
	return a.with(field{keyrecord.BodyOmittedHeader, []string{"true"}})
}

// carriesRPCStatus reports whether an RPC's replay would pass for a plain 200 without a header.
func (r *recorder) carriesRPCStatus(name string) bool {
	switch http.CanonicalHeaderKey(strings.TrimPrefix(name, http.TrailerPrefix)) {
	case "Content-Type", grpcStatus, "Grpc-Encoding", "Connect-Content-Encoding":
		return r.rpc != nil
	}
	return false
}

func (r *recorder) stores(name string, values, unstored []string) bool {
	if outer, ok := r.outer[name]; ok && slices.Equal(outer, values) {
		return false
	}
	return describesResult(name) && !isNote(name) && !listed(unstored, name) && !listed(r.live["Connection"], name)
}

// without copies fields only if it must drop one. Appending to its result leaves
// fields as it is.
func without(fields []field, drop func(field) bool) []field {
	if !slices.ContainsFunc(fields, drop) {
		return slices.Clip(fields)
	}
	return slices.DeleteFunc(slices.Clone(fields), drop)
}

// cutShort reports whether the handler has written less than it declared. A replay has a
// length of its own, so it would pass for whole.
func (r *recorder) cutShort() bool {
	// The length that counts was set with the status. A later http.Error deletes it from live.
	declared := answer{fields: r.fields}.value("Content-Length")
	if declared == "" || r.rpc != nil {
		return false
	}
	size, err := strconv.ParseInt(declared, 10, 64)
	return err == nil && r.size < size
}
