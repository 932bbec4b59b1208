package transport_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestManualClassifierReadsAnErrorInA200(t *testing.T) {
	busy := transport.WithClassifierFor("ledger", func(resp *http.Response, v transport.Verdict) transport.Verdict {
		if v.Outcome != policy.Succeeded || resp.Request.Method == http.MethodGet || resp.StatusCode == http.StatusNoContent {
			return v // this API puts errors only in its answers to writes
		}
		var answer struct {
			Error       string
			WaitSeconds int
		}
		if json.NewDecoder(resp.Body).Decode(&answer) != nil {
			return transport.Verdict{Outcome: policy.Unknown} // a body that is cut short proves nothing
		}
		switch answer.Error {
		case "":
			return v
		case "busy":
			return transport.Verdict{Outcome: policy.Transient, Throttled: true, RetryAfter: time.Duration(answer.WaitSeconds) * time.Second}
		case "declined":
			return transport.Verdict{Outcome: policy.Permanent}
		}
		return transport.Verdict{Outcome: policy.Unknown}
	})

	padding := strings.Repeat(" ", 200<<10)
	for name, c := range map[string]struct {
		bodies []string
		want   policy.Outcome
		waits  time.Duration
	}{
		"done, and long": {[]string{`{}` + padding}, policy.Succeeded, 0},
		"busy at first":  {[]string{`{"error": "busy", "waitSeconds": 7}`, `{}`}, policy.Succeeded, 7 * time.Second},
		"declined":       {[]string{`{"error": "declined"}`}, policy.Permanent, 0},
		"another error":  {[]string{`{"error": "oops"}`}, policy.Unknown, 0},
		"past the limit": {[]string{padding + `{}`}, policy.Unknown, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			rt, began := over(saying(c.bodies...), policy.Unkeyed(), busy, transport.WithRoutes(policy.Route{Name: "ledger"})), time.Now()
			got := callThrough(rt, request(t.Context(), "POST", apiURL, "{}"))
			if got.want(t, c.want, len(c.bodies)); time.Since(began) < c.waits || got.body != c.bodies[len(c.bodies)-1] {
				t.Errorf("%s: the caller read %d bytes after %v", name, len(got.body), time.Since(began))
			}
		})
	}
}

func TestGoCardlessConflictMeansThatTheFirstAttemptSucceeded(t *testing.T) {
	conflict := func(reason string) vendorMove {
		return vendorMove{status: http.StatusConflict, atEdge: true, body: `{"error":{"errors":[{"reason":"` + reason + `"}]}}`}
	}
	p := policy.Policy{Keyed: true, Answers: policy.Answers{Errors: policy.GoCardlessErrors}}
	vendorPlay(t, p, vendorRow{header: "Idempotency-Key", methods: "POST"}, []vendorCase{
		{name: "the first succeeded", moves: []vendorMove{vendorLost, conflict("idempotent_creation_conflict")}, outcome: policy.Succeeded, sent: 2, applied: 1},
		{name: "another conflict", moves: []vendorMove{conflict("mandate_is_inactive")}, outcome: policy.Permanent, sent: 1},
	})
}

func TestManualKeyedOnSomeEndpoints(t *testing.T) {
	keyed := policy.PayPal()
	keyed.Keyed = true
	routes := transport.WithRoutes(
		policy.Route{Name: "paypal", Host: "api-m.paypal.com", Policy: policy.PayPal()},
		policy.Route{Name: "paypal-refunds", Host: "api-m.paypal.com", PathPrefix: "/v2/payments/captures",
			Policy: keyed, LimitsOf: "paypal"},
	)

	row := vendorPayPal
	row.paths = "/v2/payments/captures"
	for path, want := range map[string]policy.Outcome{"/v2/payments/captures/9/refund": policy.Succeeded, "/v2/invoicing/invoices": policy.Unknown} {
		synctest.Test(t, func(t *testing.T) {
			api := newVendorMock(t, row, vendorLost)
			resp, err := api.client(policy.Unkeyed(), routes).Post("http://api-m.paypal.com"+path, "", nil) // over a pipe
			if err == nil {
				resp.Body.Close()
			}
			if _, applied := api.ledger(); transport.ReportOf(resp, err).Outcome != want || applied != 1 {
				t.Errorf("%s: applied %d, %v; want %v", path, applied, transport.ReportOf(resp, err).Outcome, want)
			}
		})
	}
}

// manualSquare deduplicates by a field of the body, and loses its first answer.
type manualSquare struct {
	mu       sync.Mutex
	arrivals int
	payments map[string]bool
}

func (s *manualSquare) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var payment map[string]string
	if json.NewDecoder(r.Body).Decode(&payment) != nil || r.Header.Get("Idempotency-Key") != "" {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.payments[payment["idempotency_key"]] = true
	if s.arrivals++; s.arrivals == 1 {
		panic(http.ErrAbortHandler)
	}
}

func TestManualKeyInTheBody(t *testing.T) {
	square := policy.Keyed()
	square.Key = policy.Key{InBody: true, MaxLength: 45}

	square.Retry.Backoff = policy.Fixed(time.Millisecond)
	client := &http.Client{Transport: transport.MustNew(square)}
	start := func() (*manualSquare, func(context.Context, []byte) error) {
		api := &manualSquare{payments: map[string]bool{}}
		server := httptest.NewServer(api)
		t.Cleanup(server.Close)
		return api, func(ctx context.Context, body []byte) error {
			req, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/v2/payments", bytes.NewReader(body))
			resp, err := client.Do(req)
			if err == nil {
				resp.Body.Close()
			}
			return transport.ReportOf(resp, err).Err()
		}
	}
	check := func(api *manualSquare, got, want policy.Outcome, arrivals, payments int) {
		t.Helper()
		api.mu.Lock()
		defer api.mu.Unlock()
		if got != want || api.arrivals != arrivals || len(api.payments) != payments {
			t.Errorf("%v, %d arrivals, %d payments; want %v, %d, %d", got, api.arrivals, len(api.payments), want, arrivals, payments)
		}
	}

	api, createPayment := start()
	ctx := t.Context()
	ctx, op := policy.Resume(ctx, idempotencykey.Derive("order-9", "pay"))
	body := fmt.Appendf(nil, `{"idempotency_key": %q, "source_id": "card-1"}`, op.Key())
	rep := op.Report(createPayment(ctx, body))
	check(api, rep.Outcome, policy.Succeeded, 2, 1)

	// Without a key that the caller chose, nothing says that the body holds one.
	api, createPayment = start()
	check(api, policy.OutcomeOf(createPayment(t.Context(), body)), policy.Unknown, 1, 1)
	api, createPayment = start()
	ctx, _ = policy.Begin(t.Context(), "")
	check(api, policy.OutcomeOf(createPayment(ctx, body)), policy.Unknown, 1, 1)

	api, createPayment = start()
	ctx, _ = policy.Begin(t.Context(), strings.Repeat("k", 46))
	err := createPayment(ctx, body)
	check(api, policy.OutcomeOf(err), policy.Permanent, 0, 0)
	if !errors.Is(err, idempotencykey.ErrInvalid) {
		t.Errorf("got %v", err)
	}
}
