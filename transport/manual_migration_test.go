package transport_test

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func manualMigrated(t *testing.T, old *retryablehttp.Client) *http.Client {
	p := policy.Unkeyed()
	p.Retry.MaxAttempts = old.RetryMax + 1
	p.Retry.Backoff = policy.Exponential(old.RetryWaitMin, old.RetryWaitMax)
	rt, err := transport.New(p,
		transport.WithBase(old.HTTPClient.Transport),
		transport.WithCheckRetry(old.CheckRetry),
		transport.WithBackoff(old.Backoff),
	)
	if err != nil {
		t.Fatal(err)
	}
	return &http.Client{Transport: rt}
}

func manualOldClient(t *testing.T, plan transporttest.Plan) (*retryablehttp.Client, *transporttest.Server) {
	api := transporttest.Config{Plan: plan, InMemory: true, IgnoreKeys: true}.NewServer(t)
	old := retryablehttp.NewClient()
	old.Logger, old.HTTPClient.Transport = nil, api.Base()
	return old, api
}

func TestManualMigrationKeepsTheScheduleAndReturnsTheLast502(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, api := manualOldClient(t, transporttest.Plan{Mix: map[transporttest.Fault]float64{transporttest.Refuse(502): 1}})
		began := time.Now()
		if _, err := old.Get(api.URL); err == nil {
			t.Fatal("go-retryablehttp now returns the response; correct the manual")
		}
		oldTime, oldSent := time.Since(began), len(api.Arrivals())

		began = time.Now()
		resp, err := manualMigrated(t, old).Get(api.URL)
		took := time.Since(began)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		rep := transport.ReportOf(resp, err)
		if resp.StatusCode != http.StatusBadGateway || rep.Err() == nil || rep.Attempts != oldSent || took != oldTime {
			t.Errorf("%v after %v; want a 502 after %d attempts and %v", rep.Err(), took, oldSent, oldTime)
		}
	})
}

func TestManualMigrationStopsTheDoubleCharge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plan := transporttest.Plan{Script: []transporttest.Fault{transporttest.ApplyThenStatus(502)}}
		old, before := manualOldClient(t, plan)
		resp, err := old.Post(before.URL, "text/plain", []byte("pay"))
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()

		old, after := manualOldClient(t, plan)
		resp, err = manualMigrated(t, old).Post(after.URL, "text/plain", strings.NewReader("pay"))
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
		if rep := transport.ReportOf(resp, err); before.Applied() != 2 || after.Applied() != 1 || rep.Outcome != policy.Unknown {
			t.Errorf("applied %d before and %d after: %v", before.Applied(), after.Applied(), rep.Err())
		}
	})
}

func TestManualCheckRetryVetoesOrWidensButNeverForces(t *testing.T) {
	answers := func(again bool) transport.Option {
		return transport.WithCheckRetry(func(context.Context, *http.Response, error) (bool, error) { return again, io.ErrNoProgress })
	}
	p := policy.Policy{Key: policy.Key{Disabled: true}}
	notFound := slices.Repeat([]vendorMove{vendorSays(404)}, 4)

	t.Run("never", func(t *testing.T) {
		vendorPlay(t, p, vendorKeyless, []vendorCase{
			{name: "refusal", moves: []vendorMove{vendorSays(429)}, outcome: policy.Transient, sent: 1},
			{name: "lost PUT", request: "PUT /a", moves: []vendorMove{vendorLost}, outcome: policy.Unknown, sent: 1, applied: 1},
			{name: "success", outcome: policy.Succeeded, sent: 1, applied: 1},
		}, answers(false))
	})
	t.Run("always", func(t *testing.T) {
		vendorPlay(t, p, vendorKeyless, append(vendorUnkeyedCases("POST /payments"), []vendorCase{
			{name: "successful write", outcome: policy.Succeeded, sent: 1, applied: 1},
			{name: "rejected write", moves: notFound[:1], outcome: policy.Succeeded, sent: 2, applied: 1},
			{name: "rejected to the end", moves: notFound, outcome: policy.Permanent, sent: 4},
			{name: "successful read", request: "GET /job", outcome: policy.Succeeded, sent: 4},
		}...), answers(true))
	})
	for name, check := range map[string]retryablehttp.CheckRetry{
		"default": retryablehttp.DefaultRetryPolicy, "propagated": retryablehttp.ErrorPropagatedRetryPolicy,
	} {
		t.Run(name, func(t *testing.T) {
			vendorPlay(t, p, vendorKeyless, append(vendorUnkeyedCases("POST /payments"), []vendorCase{
				{name: "lost read", request: "GET /a", moves: []vendorMove{vendorLost}, outcome: policy.Succeeded, sent: 2},
				{name: "refusal", moves: []vendorMove{vendorSays(429)}, outcome: policy.Succeeded, sent: 2, applied: 1},
				{name: "425, which it does not know", moves: []vendorMove{vendorSays(425)}, outcome: policy.Transient, sent: 1},
			}...), transport.WithCheckRetry(check))
		})
	}
}

func TestManualCheckRetryMayReadTheBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newVendorMock(t, vendorKeyless, vendorMove{status: 200, body: "pending"}, vendorMove{status: 200, body: "done"})
		client := api.client(policy.Unkeyed(), transport.WithCheckRetry(func(_ context.Context, resp *http.Response, _ error) (bool, error) {
			defer resp.Body.Close()
			body, err := io.ReadAll(resp.Body)
			return string(body) == "pending", err
		}))
		if rep, body := vendorCall(t.Context(), t, client, "GET /job", ""); body != "done" || rep.Attempts != 2 {
			t.Errorf("read %q after %d attempts", body, rep.Attempts)
		}
	})
}

func TestManualBackoffSetsTheWaitAboveRetryAfter(t *testing.T) {
	p := policy.Policy{Key: policy.Key{Disabled: true}, Retry: policy.Retries{Backoff: policy.Fixed(2 * time.Second)}}
	refused := vendorSays(429)
	vendorPlay(t, p, vendorKeyless, []vendorCase{
		{name: "linear", moves: []vendorMove{refused, refused, refused}, outcome: policy.Succeeded, sent: 4, applied: 1, waits: 12 * time.Second},
		{name: "floor", moves: []vendorMove{vendorSays(429, "Retry-After", "9")}, outcome: policy.Succeeded, sent: 2, applied: 1, waits: 9 * time.Second},
	}, transport.WithBackoff(retryablehttp.LinearJitterBackoff))
	vendorPlay(t, p, vendorKeyless, []vendorCase{
		{name: "past the deadline", moves: []vendorMove{refused}, outcome: policy.Transient, sent: 1},
	}, transport.WithBackoff(func(time.Duration, time.Duration, int, *http.Response) time.Duration { return time.Hour }))
}

func TestManualARetryingBaseIsRejected(t *testing.T) {
	_, err := transport.New(policy.Keyed(), transport.WithBase(retryablehttp.NewClient().StandardClient().Transport))
	if err == nil || !strings.Contains(err.Error(), "would repeat writes") {
		t.Errorf("got %v", err)
	}
}
