package saga_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport"
)

// The first charge is lost, and the inquiry revalidates an empty list of charges.
func TestNotModifiedAnswersAnInquiry(t *testing.T) {
	var posts, charges atomic.Int32
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodGet:
			if w.Header().Set("ETag", `"empty"`); r.Header.Get("If-None-Match") == `"empty"` {
				w.WriteHeader(http.StatusNotModified)
			}
		case posts.Add(1) == 1:
			w.WriteHeader(http.StatusGatewayTimeout)
		default:
			charges.Add(1)
		}
	}))
	defer api.Close()
	p := policy.Unkeyed()
	p.Retry.Backoff = policy.Exponential(time.Millisecond, time.Millisecond)
	client, etag := &http.Client{Transport: transport.MustNew(p)}, ""
	call := func(ctx context.Context, method string) (int, error) {
		req, err := http.NewRequestWithContext(ctx, method, api.URL+"/charges", nil)
		if err != nil {
			return 0, err
		}
		if method == http.MethodGet && etag != "" {
			req.Header.Set("If-None-Match", etag) // as a cache around the chain does
		}
		resp, err := client.Do(req)
		if err != nil {
			return 0, err
		}
		etag = resp.Header.Get("ETag")
		return resp.StatusCode, resp.Body.Close()
	}
	s, err := saga.New(saga.Config[int]{Name: "s", Steps: []saga.Step[int]{{
		Name: "pay", Policy: p, Settle: 200 * time.Millisecond,
		Do: func(ctx context.Context, _ *int) error {
			_, err := call(ctx, http.MethodPost)
			return err
		},
		Inquire: func(ctx context.Context, _ *int) (saga.Finding, error) {
			status, err := call(ctx, http.MethodGet)
			if err != nil || status != http.StatusOK && status != http.StatusNotModified {
				return saga.Undecided, err
			}
			return saga.NotFound, nil
		},
	}}})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := s.Run(t.Context(), "9", 0); err != nil || charges.Load() != 1 {
		t.Errorf("%d charges, and got %v", charges.Load(), err)
	}
}
