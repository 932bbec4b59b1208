package keyrecord

import (
	"cmp"
	"net/http"
)

// Monitor returns the location of a job's status, if the headers name one.
func Monitor(h http.Header) string {
	return cmp.Or(h.Get("Operation-Location"), h.Get("Azure-Asyncoperation"))
}

// BeginsJob reports whether a job is still to do the write. Azure names the monitor
// of such a job on a 200 or 201 too.
func BeginsJob(status int, h http.Header) bool {
	return status == http.StatusAccepted || status/100 == 2 && Monitor(h) != ""
}
