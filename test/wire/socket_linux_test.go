package wire_test

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
)

// Only a real socket has the counters that show these bytes move, so this takes real time.
func TestUploadThatWaitsInASocketIsNotCut(t *testing.T) {
	t.Parallel()
	p := unkeyed()
	p.Timeout = policy.Timeouts{Total: time.Second, Attempt: time.Second}
	overBothProtocols(t, func(t *testing.T, start starter) {
		t.Parallel()
		url, base := start(sipping(40 * time.Millisecond))
		call(clientOver(base, p), request(t.Context(), http.MethodPost, url, bytes.NewReader(make([]byte, 1<<20)))).want(t, policy.Succeeded, 1)
	})
}

func TestUploadThatStandsStillInASocketIsCut(t *testing.T) {
	t.Parallel()
	p := unkeyed()
	p.Timeout.Attempt = 200 * time.Millisecond
	overBothProtocols(t, func(t *testing.T, start starter) {
		release := make(chan struct{})
		defer close(release)
		url, base := start(func(http.ResponseWriter, *http.Request) { <-release })
		ended := make(chan ending, 1)
		go func() {
			ended <- call(clientOver(base, p), request(t.Context(), http.MethodPost, url, bytes.NewReader(make([]byte, 8<<20))))
		}()
		if end := await(t, "the timeout", ended); !errors.Is(end.err, context.DeadlineExceeded) {
			t.Errorf("got %v", end.err)
		}
	})
}
