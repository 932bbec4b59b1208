package transport_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func ExampleWithLookup() {
	// This server makes each charge, and its proxy loses the answer.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			w.WriteHeader(http.StatusBadGateway)
		}
		fmt.Fprint(w, "found ", r.URL.Path)
	}))
	defer server.Close()
	api, host := server.URL, server.Listener.Addr().String()

	p := policy.Unkeyed()
	p.Timeout.Settle = 5 * time.Second
	client := &http.Client{}
	lookup := func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
		order := write.Header.Get("Order-Id")
		if write.Method != http.MethodPost || write.URL.Path != "/charges" || order == "" {
			return policy.Undecided, nil, nil // not a write that this lookup can find
		}
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, api+"/charges/"+url.PathEscape(order), nil)
		if err != nil {
			return policy.Undecided, nil, err
		}
		resp, err := client.Do(req)
		switch {
		case err != nil:
			return policy.Undecided, nil, err
		case resp.StatusCode == http.StatusOK:
			return policy.Applied, resp, nil
		case resp.StatusCode == http.StatusNotFound:
			return policy.NotFound, resp, nil
		}
		return policy.Undecided, resp, nil
	}
	payments := policy.Route{Name: "payments", Host: host, Policy: p}
	client.Transport = transport.MustNew(policy.Unkeyed(), transport.WithRoutes(payments), transport.WithLookup("payments", lookup))

	req, _ := http.NewRequestWithContext(context.Background(), http.MethodPost, api+"/charges", nil)
	req.Header.Set("Order-Id", "9")
	resp, err := client.Do(req)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	report := transport.ReportOf(resp, err)
	fmt.Printf("%v by %s: %s\n", report.Outcome, report.SettledBy, body)
	// Output: succeeded by lookup: found /charges/9
}

func TestAnUnknownOperationIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ctx := behindInbox(t, inboxWithAttempts(1), requestHeld), t.Context()
		charge := func(ctx context.Context) error { return r.charge(ctx).err }

		ctx, op := policy.Begin(ctx, "")
		err := charge(ctx)
		report := op.Report(err)
		if report.Outcome == policy.Unknown {
			report = op.GiveUp(ctx)
		}

		found := func() error {
			if err := op.Settle(policy.Applied); err != nil {
				return err
			}
			return nil
		}
		if report.Outcome != policy.Permanent || found() == nil {
			t.Errorf("got %+v, want Permanent, and Applied refused after that", report)
		}
		r.wantAfterAll(0, 1)
	})
}

func TestAnAdminToolSettlesOnlyWhatItHasFound(t *testing.T) {
	for finding, want := range map[policy.Finding]policy.Outcome{
		policy.Applied: policy.Succeeded, policy.Failed: policy.Permanent,
		policy.Undecided: policy.Unknown, policy.NotFound: policy.Unknown,
	} {
		job := struct {
			Key     string
			Outcome policy.Outcome
		}{Key: "order-9"}
		settle := func(ctx context.Context) error {
			_, op := policy.Resume(ctx, job.Key) // or policy.Restore, with its ticket
			err := op.Settle(finding)
			job.Outcome = op.Report(nil).Outcome
			return err
		}
		if err := settle(t.Context()); job.Outcome != want || (err != nil) != (finding == policy.NotFound) {
			t.Errorf("%v gave %v and %v, want %v", finding, job.Outcome, err, want)
		}
	}
}

func TestOnlyWorkThatIsSeenEndsAnUndecidedSearch(t *testing.T) {
	ctx, op := policy.Resume(t.Context(), "order-9")
	err := op.Settle(policy.Undecided)
	if key := op.Key(); op.Report(err).Outcome != policy.Unknown {
		t.Errorf("%s is %v once its key has been read, want Unknown", key, op.Report(err).Outcome)
	}
	_, err = policy.Do(ctx, policy.Keyed(), func(context.Context) (int, error) { return 0, nil })
	if got := op.Report(err).Outcome; got != policy.Succeeded {
		t.Errorf("got %v after Do, want a success", got)
	}
}

func TestAJobWhoseKeyIsClosedStartsAfresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, job := behindInbox(t, inboxWithAttempts(1), requestHeld), &storedJob{}
		deliver := func(ctx context.Context) {
			ctx, op := policy.Begin(ctx, "")
			report := op.Report(r.charge(ctx).err)
			if report.Outcome == policy.Unknown {
				report = op.GiveUp(ctx)
			}
			job.Outcome = report.Outcome
			if report.Outcome == policy.Permanent && report.Status == http.StatusGone {
				job.Outcome = policy.Transient // the key is closed, so its ticket is cleared
			}
		}
		if deliver(t.Context()); job.Outcome != policy.Transient {
			t.Fatalf("got %v, want the job to start afresh", job.Outcome)
		}
		if deliver(t.Context()); job.Outcome != policy.Succeeded {
			t.Errorf("got %v, want a success", job.Outcome)
		}
		r.wantAfterAll(1, 1)
	})
}

// forgetfulBank makes each transfer, and loses its answer.
type forgetfulBank map[string]string

func (b forgetfulBank) Transfer(_ context.Context, reference string) (string, error) {
	b[reference] += "t1"
	return "", errors.New("no answer")
}

func (b forgetfulBank) Find(_ context.Context, reference string) (id string, found bool, _ error) {
	id, found = b[reference]
	return id, found, nil
}

func TestDoReturnsWhatItsLookupFound(t *testing.T) {
	ctx, p, bank := t.Context(), policy.Unkeyed(), forgetfulBank{}
	id, err := policy.Do(ctx, p, func(ctx context.Context) (string, error) {
		return bank.Transfer(ctx, policy.KeyOf(ctx))
	}, policy.Lookup(func(ctx context.Context) (policy.Finding, string, error) {
		id, found, err := bank.Find(ctx, policy.KeyOf(ctx))
		if !found {
			return policy.NotFound, "", err
		}
		return policy.Applied, id, err
	}))
	if id != "t1" || err != nil {
		t.Errorf("got %q and %v, want the one transfer", id, err)
	}
}

func TestALongJobIsFollowedWithinTheTotalTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := policy.Keyed()
		p.Answers.FollowAccepted = true
		p.Timeout.Total = 5 * time.Minute

		later := jobAnswer{202, "", []string{"Retry-After", "60"}}
		s := &jobServer{answers: []jobAnswer{atLocation, later, later, later, {200, "receipt", nil}}}
		callThrough(over(s, p), request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, policy.Succeeded, 1)
	})
}
