package transport_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// The tests of this file run the snippets of docs/outcomes.md and docs/operations.md.

func outcomesPageClient(t *testing.T, api *transporttest.Server, p policy.Policy) *http.Client {
	p.Retry.Backoff = policy.Fixed(0)
	client := &http.Client{Transport: transport.MustNew(p, transport.WithBase(api.Base()))}
	t.Cleanup(client.CloseIdleConnections)
	return client
}

// outcomesPageSDK hides the response, and tries twice.
type outcomesPageSDK struct {
	client *http.Client
	url    string
}

func (s outcomesPageSDK) Charge(ctx context.Context, key string) (err error) {
	for range 2 {
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, s.url, strings.NewReader(`{"amount":100}`))
		req.Header.Set("Idempotency-Key", key)
		var resp *http.Response
		if resp, err = s.client.Do(req); err == nil {
			if resp.Body.Close(); resp.StatusCode < 300 {
				return nil
			}
			err = errors.New(resp.Status)
		}
	}
	return err
}

func TestOutcomesPageActsOnTheDecision(t *testing.T) {
	for fault, want := range map[transporttest.Fault]string{
		transporttest.Succeed:       "ship",
		transporttest.Refuse(402):   "release",
		transporttest.ApplyThenDrop: "hold",
	} {
		api := transporttest.NewServer(t, fault)
		client := outcomesPageClient(t, api, policy.Unkeyed())
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, api.URL, nil)
		var did string
		ship, releaseStock := func() { did = "ship" }, func() { did = "release" }
		holdForReview := func(key string, err error) {
			if key == api.Arrivals()[0].Key && err != nil {
				did = "hold"
			}
		}

		resp, err := client.Do(req)
		if err == nil {
			defer resp.Body.Close()
		}
		switch rep := transport.ReportOf(resp, err); rep.Decision() {
		case policy.Continue:
			ship()
		case policy.Compensate:
			releaseStock()
		default:
			holdForReview(rep.Key, rep.Err())
		}

		if did != want {
			t.Errorf("%v: did %q, want %q", fault, did, want)
		}
	}
}

func TestOutcomesPageBeginStopsAnSDKsRetry(t *testing.T) {
	api := transporttest.Config{IgnoreKeys: true, Plan: transporttest.Plan{Script: []transporttest.Fault{transporttest.ApplyThenStatus(502)}}}.NewServer(t)
	ctx, sdk := t.Context(), outcomesPageSDK{outcomesPageClient(t, api, policy.Unkeyed()), api.URL}

	ctx, op := policy.Begin(ctx, "")
	err := sdk.Charge(ctx, op.Key())
	rep := op.Report(err)

	if rep.Outcome != policy.Unknown || !errors.Is(err, transport.ErrOperation) || api.Applied() != 1 {
		t.Errorf("got %+v, with %d applied", rep, api.Applied())
	}
}

func TestOutcomesPageResumeAfterACrash(t *testing.T) {
	for fault, want := range map[transporttest.Fault]policy.Outcome{transporttest.Succeed: policy.Succeeded, transporttest.Refuse(401): policy.Unknown} {
		api := transporttest.NewServer(t, transporttest.Succeed, fault, fault)
		ctx, sdk := t.Context(), outcomesPageSDK{outcomesPageClient(t, api, policy.Keyed()), api.URL}
		if err := sdk.Charge(ctx, idempotencykey.Derive("order-9", "pay")); err != nil {
			t.Fatal(err)
		}

		ctx, op := policy.Resume(ctx, idempotencykey.Derive("order-9", "pay"))
		rep := op.Report(sdk.Charge(ctx, op.Key()))

		if rep.Outcome != want || api.Applied() != 1 {
			t.Errorf("%v: got %+v, with %d applied", fault, rep, api.Applied())
		}
	}
}

type storedJob struct {
	Ticket  string
	Outcome policy.Outcome
}

func (j *storedJob) Save(context.Context) error {
	if j.Outcome != policy.Unknown {
		return fmt.Errorf("a crash after the send would leave the job %v", j.Outcome)
	}
	return nil
}

func TestARedeliveredJobIsChargedOnceWithItsTicket(t *testing.T) {
	for p, want := range map[policy.Policy]policy.Outcome{policy.Keyed(): policy.Succeeded, policy.Unkeyed(): policy.Unknown} {
		lost := transporttest.ApplyThenStatus(502)
		api := transporttest.Config{IgnoreKeys: !p.Keyed, Plan: transporttest.Plan{Script: []transporttest.Fault{lost, lost}}}.NewServer(t)
		job, sdk := &storedJob{Outcome: policy.Transient}, outcomesPageSDK{outcomesPageClient(t, api, once(p)), api.URL}
		deliver := func(ctx context.Context) (err error) {
			var op *policy.Operation
			if job.Ticket == "" {
				ctx, op = policy.Begin(ctx, "") // no ticket was saved, so nothing was sent
			} else if ctx, op, err = policy.Restore(ctx, job.Ticket); err != nil {
				return err
			}
			op.OnTicket(func(ctx context.Context, ticket string) error {
				job.Ticket, job.Outcome = ticket, policy.Unknown // an earlier delivery's outcome no longer holds
				return job.Save(ctx)
			})
			report := op.Report(sdk.Charge(ctx, op.Key()))
			job.Outcome = report.Outcome // a ticket does not hold the outcome
			if job.Outcome == policy.Transient {
				job.Ticket = "" // nothing was applied, so the next delivery starts afresh
			} else if job.Ticket != "" {
				job.Ticket = op.Ticket() // an answer may have changed it since it was saved
			}
			return report.Err()
		}

		first, second := deliver(t.Context()), deliver(t.Context())
		if policy.OutcomeOf(first) != policy.Unknown || policy.OutcomeOf(second) != want || job.Outcome != want || api.Applied() != 1 {
			t.Errorf("got %v, then %v, with %d applied", first, second, api.Applied())
		}
	}
}

var errOutcomesPageFull = errors.New("the queue is full")

// outcomesPageQueue is full once, and then loses one acknowledgement.
type outcomesPageQueue struct{ keys []string }

func (q *outcomesPageQueue) Publish(_ context.Context, key, message string) (string, error) {
	switch q.keys = append(q.keys, key); len(q.keys) {
	case 1:
		return "", errOutcomesPageFull
	case 2:
		return "", errors.New("connection reset")
	}
	return fmt.Sprint(message, " #1"), nil
}

func TestOutcomesPageDoRetriesAFunction(t *testing.T) {
	ctx, queue, errQueueFull := t.Context(), &outcomesPageQueue{}, errOutcomesPageFull
	p := policy.Keyed()
	p.Retry.Backoff = policy.Fixed(time.Microsecond)

	id, err := policy.Do(ctx, p, func(ctx context.Context) (string, error) {
		id, err := queue.Publish(ctx, policy.KeyOf(ctx), "order-9 paid")
		if errors.Is(err, errQueueFull) {
			return "", policy.Mark(err, policy.Transient) // certainly not published
		}
		return id, err // any other error is Unknown
	})

	if id != "order-9 paid #1" || err != nil || len(queue.keys) != 3 || queue.keys[0] == "" || queue.keys[2] != queue.keys[0] {
		t.Errorf("got %q and %v, under the keys %q", id, err, queue.keys)
	}
}
