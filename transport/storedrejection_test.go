package transport_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestARejectionByAnInboxThatLostItsRecordsSettlesNothing(t *testing.T) {
	for _, declared := range []bool{false, true} {
		var paid, requests atomic.Int32
		start := func() http.Handler {
			box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "shop" })
			if err != nil {
				panic(err)
			}
			return box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if !paid.CompareAndSwap(0, 1) {
					http.Error(w, "the order is not open", http.StatusUnprocessableEntity)
				}
			}))
		}
		var process atomic.Value
		process.Store(start())
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if requests.Add(1) == 1 { // it dies after the commit, and restarts
				process.Load().(http.Handler).ServeHTTP(httptest.NewRecorder(), r)
				time.Sleep(5 * time.Millisecond)
				process.Store(start())
				panic(http.ErrAbortHandler)
			}
			process.Load().(http.Handler).ServeHTTP(w, r)
		}))
		t.Cleanup(server.Close)

		var op *policy.Operation
		ctx := context.Background()
		if declared {
			ctx, op = policy.Begin(ctx, "")
		}
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/orders/9/pay", strings.NewReader("5"))
		resp, err := (&http.Client{Transport: transport.MustNew(policy.Inbox())}).Do(req)
		if err == nil {
			_ = resp.Body.Close()
		}
		rep := transport.ReportOf(resp, err)
		if declared {
			rep = op.GiveUp(ctx)
		}
		if rep.Outcome != policy.Unknown || paid.Load() != 1 {
			t.Errorf("with an operation %v: %v with %d payments, want unknown with one", declared, rep.Outcome, paid.Load())
		}
	}
}

func TestAReplayUnderARenamedKeyCountsOnceItsMarkerIsRemoved(t *testing.T) {
	for removed, want := range map[bool]policy.Outcome{false: policy.Unknown, true: policy.Permanent} {
		var requests, declines atomic.Int32
		box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "shop" })
		if err != nil {
			t.Fatal(err)
		}
		decline := box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			declines.Add(1)
			w.WriteHeader(http.StatusPaymentRequired)
		}))
		gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.Header.Set("Idempotency-Key", "pay:"+r.Header.Get("Idempotency-Key"))
			answer := httptest.NewRecorder()
			if decline.ServeHTTP(answer, r); requests.Add(1) == 1 {
				panic(http.ErrAbortHandler)
			}
			for name, values := range answer.Header() {
				if !removed || name != "Idempotent-Record" {
					w.Header()[name] = values
				}
			}
			w.WriteHeader(answer.Code)
		}))
		t.Cleanup(gateway.Close)
		resp, err := (&http.Client{Transport: transport.MustNew(policy.Keyed())}).Post(gateway.URL, "", strings.NewReader("5"))
		if err == nil {
			_ = resp.Body.Close()
		}
		if got := transport.ReportOf(resp, err).Outcome; got != want || declines.Load() != 1 {
			t.Errorf("marker removed %v: %v after %d declines, want %v after one", removed, got, declines.Load(), want)
		}
	}
}

func TestTheFirstKeyThatANewInboxSeesCanBeSettled(t *testing.T) {
	for name, script := range map[string][]passage{"by a close": {requestLost}, "by a stored rejection": {answerLost}} {
		synctest.Test(t, func(t *testing.T) {
			r := behindInbox(t, inboxWithAttempts(1), script...)
			r.work = func(http.ResponseWriter) int { return http.StatusPaymentRequired }
			if got := r.charge(t.Context()); got.Outcome != policy.Permanent {
				t.Errorf("%s: %v, want permanent", name, got.Outcome)
			}
			r.wantAfterAll(0, 1)
		})
	}
}

// The second run is rejected because of the first, and a later repeat gets its replay.
func TestAReplayedRejectionByAnInboxThatLostItsRecordsSettlesNothing(t *testing.T) {
	for _, how := range []string{"its answer is lost too", "the caller repeats", "Do repeats"} {
		namedBubble(t, how, func(t *testing.T) {
			r := behindInbox(t, policy.Inbox())
			r.work = func(http.ResponseWriter) int {
				if r.ledger["order 9"] > 0 {
					return http.StatusUnprocessableEntity // the order is not open
				}
				return http.StatusCreated
			}
			r.network = func(n int, _ bool) passage {
				if n == 1 {
					r.restart()
				}
				if n == 0 || n == 1 && how == "its answer is lost too" {
					return answerLost
				}
				return passes
			}

			var got policy.Outcome
			switch how {
			case "the caller repeats":
				ctx, op := policy.Begin(t.Context(), "")
				r.charge(ctx)
				got = op.Report(r.charge(ctx).Err()).Outcome
			case "Do repeats":
				_, err := policy.Do(t.Context(), policy.Inbox(), func(ctx context.Context) (int, error) { return 0, r.charge(ctx).Err() })
				got = policy.OutcomeOf(err)
			default:
				got = r.charge(t.Context()).Outcome
			}
			if got != policy.Unknown || r.ledger["order 9"] != 1 {
				t.Errorf("%v with %d charges, want unknown with one", got, r.ledger["order 9"])
			}
		})
	}
}

func TestAReplayedRejectionSettlesOnlyAKeyThatTheInboxRemembers(t *testing.T) {
	for name, c := range map[string]struct {
		attempts, closes int
		grpc             bool
	}{
		"to a repeat":           {3, 0, false},
		"to a close":            {2, 1, false},
		"of an RPC to a repeat": {3, 0, true},
		"of an RPC to a close":  {2, 1, true},
	} {
		for lost, want := range map[bool]policy.Outcome{true: policy.Unknown, false: policy.Permanent} {
			run := func(t *testing.T) {
				r, open, payments := behindInbox(t, inboxWithAttempts(c.attempts)), lost, 0
				r.work = func(w http.ResponseWriter) int {
					status, code := http.StatusUnprocessableEntity, "9" // the order is not open
					if open {
						status, code, open = http.StatusOK, "0", false
						payments++
					}
					if c.grpc {
						w.Header().Set("Content-Type", "application/grpc")
						w.Header().Set("Grpc-Status", code)
						return http.StatusOK
					}
					return status
				}
				r.network = func(n int, _ bool) passage {
					if n == 1 && lost {
						r.restart()
					}
					if n < 2 {
						return answerLost
					}
					return passes
				}
				req := request(t.Context(), http.MethodPost, apiURL, "")
				if c.grpc {
					req.Header.Set("Content-Type", "application/grpc")
				}
				if got := exchangeWith(r.client, req); got.Outcome != want || r.closes != c.closes {
					t.Errorf("%v after %d payments and %d closes, want %v", got.Outcome, payments, r.closes, want)
				}
			}
			t.Run(name+", "+want.String(), func(t *testing.T) { synctest.Test(t, run) })
		}
	}
}

// The inbox takes these rejections for successes: one is in a body, and one is a job's.
func TestARejectionUnderA2xxSettlesOnlyWithinTheInboxsMemory(t *testing.T) {
	for _, kind := range []string{"GraphQL", "job", "flushed job"} {
		for _, restarts := range []bool{true, false} {
			namedBubble(t, fmt.Sprint(kind, ",", restarts), func(t *testing.T) {
				p, paid := following(policy.Inbox()), 0
				if kind == "GraphQL" {
					p.Answers.Errors = policy.GraphQLErrors
				}
				r := behindInbox(t, p)
				start := func() {
					box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "shop" })
					if err != nil {
						t.Fatal(err)
					}
					r.server = box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
						w.Header().Set("Content-Type", "application/json")
						switch {
						case req.Method == http.MethodGet:
							_, _ = io.WriteString(w, `{"status":"Failed"}`)
						case restarts && paid == 0:
							paid++ // this answer is lost
						case kind != "GraphQL":
							w.Header().Set("Operation-Location", "/jobs/2")
							w.WriteHeader(http.StatusAccepted)
							if kind == "flushed job" { // it leaves before its record, so it has no marker
								_ = http.NewResponseController(w).Flush()
							}
						default:
							_, _ = io.WriteString(w, `{"data":{"pay":{"payment":null,"userErrors":[{"message":"The order is not open."}]}}}`)
						}
					}))
				}
				start()
				r.network = func(n int, _ bool) passage {
					if n == 0 {
						return answerLost
					} else if n == 1 && restarts {
						start()
					}
					return passes
				}
				want := map[bool]policy.Outcome{true: policy.Unknown, false: policy.Permanent}[restarts]
				if got := r.charge(t.Context()).Outcome; got != want || (paid == 1) != restarts {
					t.Errorf("%v with %d payments, want %v", got, paid, want)
				}
			})
		}
	}
}
