package wire_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestDefaultAttemptTimeoutCutsOnlyWhatCanBeRepeated(t *testing.T) {
	once, explicit := policy.Keyed(), policy.Unkeyed()
	once.Retry.MaxAttempts, explicit.Timeout.Attempt = 1, 10*time.Second
	small := func() io.Reader { return strings.NewReader(payload) }
	long := func() io.Reader { return stream(strings.Repeat("x", 2<<20)) }
	tests := map[string]struct {
		policy   policy.Policy
		within   policy.Timeouts
		body     func() io.Reader
		takes    time.Duration
		outcome  policy.Outcome
		attempts int
		took     time.Duration
	}{
		"unkeyed":                    {policy.Unkeyed(), policy.Timeouts{}, small, 12 * time.Second, policy.Succeeded, 1, 12 * time.Second},
		"keyed, with one attempt":    {once, policy.Timeouts{}, small, 12 * time.Second, policy.Succeeded, 1, 12 * time.Second},
		"keyed, with a long stream":  {keyed(), policy.Timeouts{}, long, 29 * time.Second, policy.Succeeded, 1, 29 * time.Second},
		"keyed":                      {keyed(), policy.Timeouts{}, small, 12 * time.Second, policy.Succeeded, 2, 10 * time.Second},
		"the total still holds":      {policy.Unkeyed(), policy.Timeouts{}, small, time.Hour, policy.Unknown, 1, 30 * time.Second},
		"a longer total":             {policy.Unkeyed(), policy.Timeouts{Total: 3 * time.Minute}, small, 140 * time.Second, policy.Succeeded, 1, 140 * time.Second},
		"no total":                   {policy.Unkeyed(), policy.Timeouts{Total: policy.Forever}, small, time.Hour, policy.Succeeded, 1, time.Hour},
		"the policy's own timeout":   {explicit, policy.Timeouts{}, small, 12 * time.Second, policy.Unknown, 1, 10 * time.Second},
		"the call's own timeout too": {policy.Unkeyed(), policy.Timeouts{Attempt: 10 * time.Second}, small, 12 * time.Second, policy.Unknown, 1, 10 * time.Second},
	}
	passing := layer(http.RoundTripper.RoundTrip)
	chains := map[string]func(http.RoundTripper, policy.Policy) *http.Client{
		"whole":   func(base http.RoundTripper, p policy.Policy) *http.Client { return clientOver(base, p) },
		"wrapped": func(base http.RoundTripper, p policy.Policy) *http.Client { return clientOver(wrapped(base), p) },
		"with layers": func(base http.RoundTripper, p policy.Policy) *http.Client {
			return clientOver(base, p, transport.WithCallLayers(passing), transport.WithAttemptLayers(passing))
		},
		"of single layers": func(base http.RoundTripper, p policy.Policy) *http.Client {
			return &http.Client{Transport: transport.Chain(base, transport.TotalTimeout(p), transport.Key(p), transport.Retry(p), transport.AttemptTimeout(p))}
		},
	}
	for name, tt := range tests {
		for shape, chain := range chains {
			t.Run(name+"/"+shape, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					var arrivals atomic.Int32
					base := piped(t, false, func(w http.ResponseWriter, r *http.Request) {
						if arrivals.Add(1) == 1 {
							slowly(tt.takes)(w, r)
						}
					})
					began := time.Now()
					req := request(transport.Within(t.Context(), tt.within), http.MethodPost, pipedURL, tt.body())
					call(chain(base, tt.policy), req).want(t, tt.outcome, tt.attempts)
					if took := time.Since(began); took != tt.took {
						t.Errorf("took %v, want %v", took, tt.took)
					}
				})
			})
		}
	}
}

func TestLayerThatHangsIsCutAtTheAttemptTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hangs := layer(func(_ http.RoundTripper, req *http.Request) (*http.Response, error) {
			<-req.Context().Done()
			return nil, req.Context().Err()
		})
		client := clientOver(piped(t, false, slowly(0)), keyed(), transport.WithAttemptLayers(hangs))
		call(client, request(t.Context(), http.MethodGet, pipedURL, nil)).want(t, policy.Transient, 3)
	})
}

// frozen is a context whose deadline passes without its timer firing, as in a
// process that has just been thawed.
type frozen struct {
	context.Context
	deadline time.Time
}

func (f frozen) Deadline() (time.Time, bool) { return f.deadline, true }

func TestWriteWhoseDeadlinePassesWhileItConnectsDoesNotLeave(t *testing.T) {
	inBubbles(t, func(t *testing.T, http2 bool) {
		base := piped(t, http2, func(http.ResponseWriter, *http.Request) { t.Error("the write arrived") })
		dialTakes(t, base, 2*time.Second)
		ctx := frozen{t.Context(), time.Now().Add(time.Second)}
		call(clientOver(base, unkeyed()), post(ctx, pipedURL)).want(t, policy.Transient, 1)
		synctest.Wait()
	})
}

// sipping reads 16 KiB of a request's body every so often.
func sipping(every time.Duration) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) {
		for {
			if _, err := io.CopyN(io.Discard, r.Body, 16<<10); err != nil {
				return
			}
			time.Sleep(every)
		}
	}
}

func TestUploadThatWaitsInAWindowIsNotCut(t *testing.T) {
	inBubbles(t, func(t *testing.T, http2 bool) {
		client := clientOver(piped(t, http2, sipping(250*time.Millisecond)), keyed())
		call(client, request(t.Context(), http.MethodPost, pipedURL, bytes.NewReader(make([]byte, 1<<20)))).want(t, policy.Succeeded, 1)
	})
}
