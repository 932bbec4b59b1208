package inbox_test

import (
	"net/http"
	"testing"
	"testing/synctest"
)

// Were the gateway to replay the 409, a client would take it for the service's
// rejection, and undo a write that was applied.
func TestInProgressFromAnInboxBehindIsNotRecorded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		finish := make(chan struct{})
		service := wrap(t, func(w http.ResponseWriter, r *http.Request) {
			<-finish
			created(w, r)
		})
		gateway := wrap(t, service.ServeHTTP)

		go send(service, post("k", ""))
		synctest.Wait()
		for range 2 {
			got := send(gateway, post("k", ""))
			wantProblem(t, got, 409, "in-progress")
			wantReplay(t, got, false)
		}
		close(finish)
		synctest.Wait()
		wantStatus(t, send(gateway, post("k", "")), 201)
	})
}
