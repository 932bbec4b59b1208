package transport_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
)

func TestAReplayedRejectionSettlesAPutOnlyWhileItsKeyIsKept(t *testing.T) {
	for age, want := range map[time.Duration]policy.Outcome{time.Minute: policy.Permanent, 2 * time.Hour: policy.Unknown} {
		synctest.Test(t, func(t *testing.T) {
			p := policy.Keyed()
			p.Key.Retention = time.Hour
			ctx, op := policy.Begin(t.Context(), "create-9")
			callThrough(over(answering(reply(502)), once(p)), request(ctx, "PUT", apiURL, "x"))
			ticket := op.Ticket()
			time.Sleep(age)

			ctx, op, _ = policy.Restore(t.Context(), ticket)
			base := answering(reply(412), reply(412, "Idempotent-Replayed", "true"))
			callThrough(over(base, p), request(ctx, "PUT", apiURL, "x"))
			if got := op.Report(nil).Outcome; got != want {
				t.Errorf("after %v: %v, want %v", age, got, want)
			}
		})
	}
}

func TestAReplayedRejectionSettlesAPutOnlyUnderItsEarlierKey(t *testing.T) {
	for key, want := range map[string]policy.Outcome{"create-9": policy.Permanent, idempotencykey.New(): policy.Unknown} {
		ctx, _ := policy.Resume(t.Context(), "job-9")
		ctx, op := policy.Begin(ctx, key)
		base := answering(reply(412), reply(412, "Idempotent-Replayed", "true"))
		callThrough(over(base, policy.Keyed()), request(ctx, "PUT", apiURL, "x"))
		if got := op.Report(nil).Outcome; got != want {
			t.Errorf("under %s: %v, want %v", key, got, want)
		}
	}
}

func TestATicketKeepsThatAPutWasRepeatedUnderANewKey(t *testing.T) {
	ctx, _ := policy.Resume(t.Context(), "job-9")
	ctx, op := policy.Begin(ctx, idempotencykey.New())
	callThrough(over(answering(reply(502)), once(policy.Keyed())), request(ctx, "PUT", apiURL, "x"))

	ctx, op, err := policy.Restore(t.Context(), op.Ticket())
	if err != nil {
		t.Fatal(err)
	}
	got := callThrough(over(answering(reply(412, "Idempotent-Replayed", "true")), policy.Keyed()), request(ctx, "PUT", apiURL, "x"))
	if outcome := op.Report(nil).Outcome; outcome != policy.Unknown || got.Status != 412 {
		t.Errorf("%v after status %d, want unknown after 412", outcome, got.Status)
	}
}

// The first PUT has created the machine. Once its key is gone, a second job fails because of that.
func TestAFailedJobSettlesAPutOnlyWhileItsKeyIsKept(t *testing.T) {
	for age, want := range map[time.Duration]policy.Outcome{time.Minute: policy.Permanent, 2 * time.Hour: policy.Unknown} {
		synctest.Test(t, func(t *testing.T) {
			p := policy.Keyed()
			p.Key.Retention, p.Key.Methods, p.Answers.FollowAccepted = time.Hour, policy.Methods("POST", "PUT"), true
			ctx, op := policy.Begin(t.Context(), "create-9")
			callThrough(over(answering(reply(502)), once(p)), request(ctx, "PUT", apiURL, "x"))
			ticket := op.Ticket()
			time.Sleep(age)

			ctx, op, _ = policy.Restore(t.Context(), ticket)
			base := baseFunc(func(req *http.Request) (*http.Response, error) {
				if req.Method == http.MethodPut {
					return answering(reply(202, "Operation-Location", "/jobs/2")).RoundTrip(req)
				}
				return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(`{"status":"Failed"}`))}, nil
			})
			callThrough(over(base, p), request(ctx, "PUT", apiURL, "x"))
			if got := op.Report(nil).Outcome; got != want {
				t.Errorf("after %v: %v, want %v", age, got, want)
			}
		})
	}
}

// The first attempt is held up on its way, and finds the key free once the job has failed.
func TestAFailedJobSettlesNoOtherAttemptIfItsKeyIsForgotten(t *testing.T) {
	for successOnly, want := range map[bool]policy.Outcome{false: policy.Permanent, true: policy.Unknown} {
		for _, method := range []string{"POST", "PUT", "DELETE"} {
			namedBubble(t, method, func(t *testing.T) {
				p := following(policy.Keyed())
				p.Key.SuccessOnly, p.Key.Methods = successOnly, policy.Methods(method)
				api, held := &jobServer{answers: []jobAnswer{atLocation, jobIs("failed")}}, false
				base := baseFunc(func(req *http.Request) (*http.Response, error) {
					if !held {
						held = true
						return nil, context.DeadlineExceeded
					}
					return api.RoundTrip(req)
				})
				got := callThrough(over(base, p), request(t.Context(), method, apiURL, "x"))
				if got.want(t, want, 2); !strings.Contains(got.Err().Error(), "failed") {
					t.Errorf("the report does not tell of the failure: %v", got.Err())
				}
			})
		}
	}
}

// The inbox has lost the record of the first job, which may have done the work.
func TestAFailedJobSettlesNoWriteThatIsOlderThanItsInboxsMemory(t *testing.T) {
	for _, status := range []int{http.StatusAccepted, http.StatusCreated} {
		namedBubble(t, http.StatusText(status), func(t *testing.T) {
			r := behindInbox(t, following(policy.Inbox()))
			r.work = func(w http.ResponseWriter) int {
				w.Header().Set("Operation-Location", "http://other.test/jobs/1")
				return status
			}
			r.network = func(n int, _ bool) passage {
				switch n {
				case 0:
					return answerLost
				case 1:
					r.restart()
				}
				return passes
			}
			ctx, op := policy.Begin(t.Context(), "")
			exchangeWith(r.client, request(ctx, "POST", apiURL, "large"))
			if err := op.Settle(policy.Failed); err == nil || op.Report(nil).Outcome != policy.Unknown {
				t.Errorf("%v after Settle returned %v", op.Report(nil).Outcome, err)
			}
		})
	}
}

func TestAJobIsFollowedAfterAConflictThatNamedAnotherRequest(t *testing.T) {
	// That request may have been an earlier delivery of this write, so a failure settles nothing.
	for status, want := range map[string]policy.Outcome{"succeeded": policy.Succeeded, "failed": policy.Unknown} {
		namedBubble(t, status, func(t *testing.T) {
			locked := jobAnswer{409, "The idempotency key is locked by a different request", nil}
			ctx, _ := policy.Resume(t.Context(), "order-9")
			api := &jobServer{answers: []jobAnswer{locked, atLocation, jobIs(status)}}
			callThrough(over(api, following(policy.Keyed())), request(ctx, "POST", apiURL, "x")).want(t, want, 2)
		})
	}
}
