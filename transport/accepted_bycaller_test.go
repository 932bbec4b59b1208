package transport_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/saferetry/saferetry/policy"
)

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
