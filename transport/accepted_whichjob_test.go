package transport_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestAFailedJobDoesNotSpeakForALaterCallsJob(t *testing.T) {
	var jobs, applied atomic.Int32
	first := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status := "Running"
		switch {
		case r.Method == http.MethodPut:
			n := jobs.Add(1)
			if n == 1 {
				close(first)
			}
			w.Header().Set("Operation-Location", fmt.Sprint("/jobs/", n))
			w.WriteHeader(http.StatusAccepted)
		case r.URL.Path == "/jobs/1" && jobs.Load() == 2: // the second has superseded it
			status = "Canceled"
			time.AfterFunc(100*time.Millisecond, func() { applied.Store(1) })
		case r.URL.Path == "/jobs/2" && applied.Load() == 1:
			status = "Succeeded"
		}
		_, _ = io.WriteString(w, `{"status":"`+status+`"}`)
	}))
	defer server.Close()
	p := policy.Unkeyed()
	p.Answers.FollowAccepted = true
	client := &http.Client{Transport: transport.MustNew(p)}
	ctx, op := policy.Begin(t.Context(), "")
	put := func() {
		req, _ := http.NewRequestWithContext(ctx, http.MethodPut, server.URL+"/machines/1", strings.NewReader("large"))
		if resp, err := client.Do(req); err == nil {
			_ = resp.Body.Close()
		}
	}
	var calls sync.WaitGroup
	calls.Go(put)
	<-first
	time.Sleep(20 * time.Millisecond)
	calls.Go(put)
	calls.Wait()
	time.Sleep(200 * time.Millisecond)
	if got := op.Report(nil).Outcome; got != policy.Succeeded || applied.Load() != 1 {
		t.Errorf("%v with %d applied, want succeeded with one", got, applied.Load())
	}
}

func TestTheTargetOfACustomMethodIsNotItsJob(t *testing.T) {
	var queued atomic.Int32 // no worker ever takes them
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_, _ = io.WriteString(w, `{"id":9,"total":5}`)
			return
		}
		queued.Add(1)
		w.Header().Set("Location", "/orders/9")
		w.WriteHeader(http.StatusAccepted)
	}))
	defer server.Close()
	p := policy.Keyed()
	p.Answers.FollowAccepted = true
	resp, err := (&http.Client{Transport: transport.MustNew(p)}).Post(server.URL+"/orders/9:refund", "", strings.NewReader("5"))
	if err == nil {
		defer resp.Body.Close()
	}
	if rep := transport.ReportOf(resp, err); rep.Outcome != policy.Unknown || queued.Load() != 1 {
		t.Errorf("%v with %d refunds still queued, want unknown with one", rep.Outcome, queued.Load())
	}
}

func TestTheTargetInAnotherSpellingIsNotItsJob(t *testing.T) {
	for write, location := range map[string]string{
		"/api/orders/9/refund":  "/api/Orders/9",
		"/orders/9/refund.json": "/orders/9.json",
		"/orders/9.json":        "/orders/9",
		"/shops/acme/refund":    "/shops/acme/status",
		"/users/9/pay?order=9":  "/orders/9",
		"/refunds?policy_id=9":  "/policies/9",
		"/refunds?batch_id=9":   "/batches/9",
		"/refunds?user=a%40b.c": "/users/a@b.c",
	} {
		var queued atomic.Int32 // no worker ever takes them
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				_, _ = io.WriteString(w, `{"id":9,"total":5}`)
				return
			}
			queued.Add(1)
			w.Header().Set("Location", location)
			w.WriteHeader(http.StatusAccepted)
		}))
		t.Cleanup(server.Close)
		client := &http.Client{Transport: transport.MustNew(following(policy.Keyed()))}
		if got := exchangeWith(client, request(t.Context(), http.MethodPost, server.URL+write, "5")); got.Outcome != policy.Unknown || queued.Load() != 1 {
			t.Errorf("%s: %v with %d writes still queued, want unknown with one", write, got.Outcome, queued.Load())
		}
	}
}

func TestAFailedJobDoesNotSpeakForOneThatTheBaseBegan(t *testing.T) {
	var jobs, machines atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodGet:
			_, _ = io.WriteString(w, `{"status":"Failed","error":{"code":"AlreadyExists"}}`)
		case jobs.Add(1) == 1:
			machines.Add(1)
			w.WriteHeader(http.StatusBadGateway) // in place of the first 202
		default:
			w.Header().Set("Operation-Location", "/jobs/2")
			w.WriteHeader(http.StatusAccepted)
		}
	}))
	defer server.Close()
	retrying := baseFunc(func(req *http.Request) (*http.Response, error) {
		resp, err := server.Client().Transport.RoundTrip(req)
		if err != nil || resp.StatusCode != http.StatusBadGateway {
			return resp, err
		}
		_ = resp.Body.Close()
		return server.Client().Transport.RoundTrip(req)
	})
	got := callThrough(over(retrying, following(policy.Unkeyed())), request(t.Context(), http.MethodPut, server.URL+"/machines/1", ""))
	if got.Outcome != policy.Unknown || machines.Load() != 1 {
		t.Errorf("%v with %d machines, want unknown with one", got.Outcome, machines.Load())
	}
}

// The write acts on an earlier job, and its 202 names that job's monitor.
func TestTheMonitorOfAJobThatTheWriteActsOnIsNotItsOwn(t *testing.T) {
	for _, c := range []struct {
		method, path, status string
		applied              int32
	}{
		{http.MethodPost, "/jobs/9:cancel", "cancelled", 1},
		{http.MethodDelete, "/jobs/9", "cancelled", 1},
		{http.MethodPost, "/jobs/9/cancel", "succeeded", 0}, // it came too late
		{http.MethodPost, "/jobs/9/retry", "failed", 1},     // the new run has yet to begin
		{http.MethodDelete, "/jobs/9", "succeeded", 0},
		{http.MethodPatch, "/jobs/9", "succeeded", 0},
		{http.MethodPut, "/jobs/9/status", "succeeded", 0},
		{http.MethodPut, "/jobs/9/status", "failed", 1}, // as the write has asked
	} {
		var applied atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				_, _ = io.WriteString(w, `{"jobId":"9","status":"`+c.status+`"}`)
				return
			}
			applied.Add(c.applied)
			w.Header().Set("Operation-Location", "/jobs/9?api-version=1")
			w.WriteHeader(http.StatusAccepted)
		}))
		t.Cleanup(server.Close)
		client := &http.Client{Transport: transport.MustNew(following(policy.Unkeyed()))}
		if got := exchangeWith(client, request(t.Context(), c.method, server.URL+c.path, "")); got.Outcome != policy.Unknown || applied.Load() != c.applied {
			t.Errorf("%s %s: %v though applied %d times, want unknown", c.method, c.path, got.Outcome, applied.Load())
		}
	}
}

func TestAWriteThatCreatesItsOwnMonitorIsFollowed(t *testing.T) {
	for word, want := range map[string]policy.Outcome{"Succeeded": policy.Succeeded, "Failed": policy.Permanent} {
		s := &jobServer{answers: []jobAnswer{atMonitor, jobIs(word)}}
		callThrough(over(s, following(policy.Unkeyed())), request(t.Context(), http.MethodPut, "http://api.test/jobs/1", "x")).want(t, want, 1)
	}
}
