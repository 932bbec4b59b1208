package transport_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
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

func TestTheCallerCanSayThatAnAcceptedJobFailed(t *testing.T) {
	for status, want := range map[int]struct{ marked, settled policy.Outcome }{
		http.StatusAccepted: {policy.Unknown, policy.Permanent},
		http.StatusCreated:  {policy.Succeeded, policy.Succeeded},
	} {
		ctx, op := policy.Begin(t.Context(), "")
		callThrough(over(answering(reply(status)), policy.Keyed()), request(ctx, "POST", apiURL, "x"))
		if got := op.Report(io.EOF).Outcome; got != policy.Succeeded {
			t.Errorf("%d, and a plain error: %v", status, got)
		}
		failure := policy.Mark(io.EOF, policy.Permanent)
		if got := op.Report(failure).Outcome; got != want.marked {
			t.Errorf("%d, and a marked error: %v, want %v", status, got, want.marked)
		}
		err := op.Settle(policy.Failed)
		if got := op.Report(failure).Outcome; got != want.settled || (err == nil) != (got == policy.Permanent) {
			t.Errorf("%d, settled as failed with the error %v: %v, want %v", status, err, got, want.settled)
		}
	}
}

// The caller polls the job that the last 202 names. It fails because an earlier attempt has done the work.
func TestTheCallersFailedJobDoesNotSpeakForAnotherAttempt(t *testing.T) {
	for name, c := range map[string]struct {
		method  string
		restart bool
		want    policy.Outcome
	}{
		"a PUT without a key":          {http.MethodPut, false, policy.Unknown},
		"a key that the inbox forgot":  {http.MethodPost, true, policy.Unknown},
		"a key that the inbox records": {http.MethodPost, false, policy.Permanent},
	} {
		namedBubble(t, name, func(t *testing.T) {
			r, machines := behindInbox(t, policy.Inbox()), 0
			r.work = func(http.ResponseWriter) int {
				if c.want == policy.Unknown {
					machines = 1 // the first job makes it, and the second finds that it exists
				}
				return http.StatusAccepted
			}
			r.network = func(n int, _ bool) passage {
				if n == 0 {
					return answerLost
				} else if c.restart {
					r.restart()
				}
				return passes
			}
			ctx, op := policy.Begin(t.Context(), "")
			exchangeWith(r.client, request(ctx, c.method, apiURL, "large"))
			err := op.Settle(policy.Failed)
			if got := op.Report(nil).Outcome; got != c.want || (err == nil) != (machines == 0) {
				t.Errorf("%v with %d machines and the error %v, want %v", got, machines, err, c.want)
			}
			if err := op.Settle(policy.Failed); err != nil || op.Report(nil).Outcome != policy.Permanent {
				t.Errorf("the caller's word on the whole write was refused: %v", err)
			}
		})
	}
}

// The caller follows the job later, perhaps in another process. It fails if a lost attempt has made the machine.
func TestAJobThatIsFollowedLaterDoesNotSpeakForAnotherAttempt(t *testing.T) {
	for name, c := range map[string]struct{ follows, restored bool }{
		"after the chain's polls":       {true, false},
		"from a ticket":                 {false, true},
		"from a ticket after the polls": {true, true},
	} {
		for lost, want := range map[bool]policy.Outcome{true: policy.Unknown, false: policy.Permanent} {
			namedBubble(t, fmt.Sprint(name, ",", want), func(t *testing.T) {
				s, machines := &jobServer{answers: []jobAnswer{atMonitor, jobIs("Running")}}, 0
				base := baseFunc(func(req *http.Request) (*http.Response, error) {
					if lost && machines == 0 {
						machines++
						return nil, io.ErrUnexpectedEOF
					}
					return s.RoundTrip(req)
				})
				p, ticket := policy.Unkeyed(), ""
				p.Answers.FollowAccepted = c.follows
				ctx, op := policy.Begin(t.Context(), "")
				op.OnTicket(func(_ context.Context, latest string) error {
					ticket = latest
					return nil
				})
				callThrough(over(base, p), request(ctx, http.MethodPut, "http://api.test/machines/1", "large"))
				if c.restored {
					var err error
					if _, op, err = policy.Restore(t.Context(), ticket); err != nil {
						t.Fatal(err)
					}
				}
				err := op.Settle(policy.Failed)
				if got := op.Report(nil).Outcome; got != want || (err == nil) != (machines == 0) {
					t.Errorf("%v with %d machines and the error %v, want %v", got, machines, err, want)
				}
				if err := op.Settle(policy.Failed); err != nil || op.Report(nil).Outcome != policy.Permanent {
					t.Errorf("the caller's word on the whole write was refused: %v", err)
				}
			})
		}
	}
}

func TestTheCallersFailedJobDoesNotSpeakForALaterCall(t *testing.T) {
	s := &jobServer{answers: []jobAnswer{atMonitor, {http.StatusOK, "applied", nil}}}
	ctx, op := policy.Begin(t.Context(), "")
	for range 2 { // the second supersedes the job of the first
		callThrough(over(s, policy.Unkeyed()), request(ctx, http.MethodPut, apiURL, "large"))
	}
	if err := op.Settle(policy.Failed); err == nil || len(s.writes) != 2 || op.Report(nil).Outcome != policy.Unknown {
		t.Errorf("%v after %d writes, of which one was applied", op.Report(nil).Outcome, len(s.writes))
	}
}

func TestAMarkedJobFailureCountsThroughDoAndAJoin(t *testing.T) {
	rt := over(answering(reply(http.StatusAccepted)), policy.Keyed()) // every job fails, and applies nothing
	export := func(ctx context.Context) (bool, error) {
		callThrough(rt, request(ctx, "POST", apiURL, "x"))
		return false, policy.Mark(errors.New("the job failed"), policy.Permanent)
	}
	inDo := func(ctx context.Context) (bool, error) { return policy.Do(ctx, policy.Keyed(), export) }
	for name, work := range map[string]func(context.Context) (bool, error){
		"Do":       inDo,
		"Do in Do": func(ctx context.Context) (bool, error) { return policy.Do(ctx, policy.Keyed(), inDo) },
		"a join": func(ctx context.Context) (bool, error) {
			_, err := export(ctx)
			return false, errors.Join(err, io.ErrClosedPipe)
		},
		"a join after another mark": func(ctx context.Context) (bool, error) {
			_, err := export(ctx)
			return false, errors.Join(policy.Mark(io.ErrClosedPipe, policy.Unknown), err)
		},
		"a mark of doubt around it": func(ctx context.Context) (bool, error) {
			_, err := export(ctx)
			return false, policy.Mark(err, policy.Unknown)
		},
	} {
		ctx, op := policy.Begin(t.Context(), "")
		_, err := work(ctx)
		if got := op.Report(err).Outcome; got != policy.Unknown || policy.OutcomeOf(err) != policy.Unknown {
			t.Errorf("%s: nothing was applied; the report says %v, and the error %v", name, got, policy.OutcomeOf(err))
		}
	}
}

// A worker stores the ticket when the write ends Unknown, and the next delivery follows the job again.
func TestATicketKeepsAnotherAttemptsJobAfterARefusedSettlement(t *testing.T) {
	for _, p := range []policy.Policy{policy.Unkeyed(), following(policy.Unkeyed())} {
		synctest.Test(t, func(t *testing.T) {
			s, machines := &jobServer{answers: []jobAnswer{atMonitor, jobIs("Failed")}}, 0
			base := baseFunc(func(req *http.Request) (*http.Response, error) {
				if machines == 0 {
					machines++
					return nil, io.ErrUnexpectedEOF
				}
				return s.RoundTrip(req)
			})
			ctx, op := policy.Begin(t.Context(), "")
			callThrough(over(base, p), request(ctx, http.MethodPut, "http://api.test/machines/1", "large"))
			for delivery := range 3 {
				_, op, _ = policy.Restore(t.Context(), op.Ticket())
				if err := op.Settle(policy.Failed); err == nil || op.Report(nil).Outcome != policy.Unknown {
					t.Fatalf("delivery %d: %v with %d machines", delivery, op.Report(nil).Outcome, machines)
				}
			}
		})
	}
}
