package transport_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func to(status int, location string) *http.Response { return reply(status, "Location", location) }

func TestTheOutcomeCoversEveryHop(t *testing.T) {
	const elsewhere = "http://other.test/charges"
	for name, c := range map[string]struct {
		replies  []*http.Response
		outcome  policy.Outcome
		attempts int
		sent     int
	}{
		"307, then applied":          {[]*http.Response{to(307, "/v2"), reply(201)}, policy.Succeeded, 2, 2},
		"308 elsewhere, then denied": {[]*http.Response{to(308, elsewhere), reply(402)}, policy.Permanent, 2, 2},
		"doubt, 307, then denied":    {[]*http.Response{reply(502), to(307, "/v2"), reply(402)}, policy.Unknown, 3, 3},
		"doubt, 307, then applied":   {[]*http.Response{reply(502), to(307, "/v2"), reply(201)}, policy.Succeeded, 3, 3},
		"doubt, then 307 elsewhere":  {[]*http.Response{reply(502), to(307, elsewhere), reply(201)}, policy.Unknown, 2, 2},
		"303, then a failed GET":     {[]*http.Response{to(303, "/receipt"), reply(404)}, policy.Succeeded, 1, 2},
		"302, then a login page":     {[]*http.Response{to(302, "/login"), reply(200)}, policy.Unknown, 1, 2},
		"302 twice, then a page":     {[]*http.Response{to(302, "/a"), to(302, "/b"), reply(200)}, policy.Unknown, 1, 3},
		"301, then a failed GET":     {[]*http.Response{to(301, "/moved"), reply(404)}, policy.Unknown, 1, 2},
	} {
		t.Run(name, func(t *testing.T) {
			for _, inOperation := range []bool{false, true} {
				ctx, op := t.Context(), (*policy.Operation)(nil)
				if inOperation {
					ctx, op = policy.Begin(ctx, "")
				}
				base := answering(c.replies...)
				got := callThrough(over(base, briefly(policy.Keyed())), request(ctx, "POST", apiURL, "x"))
				got.want(t, c.outcome, c.attempts)
				if base.sent() != c.sent || got.Key == "" || inOperation && op.Report(got.err).Outcome != c.outcome {
					t.Errorf("%d sent, key %q", base.sent(), got.Key)
				}
				for _, req := range base.requests {
					if key := req.Header.Get(idempotencykey.Header); req.Method == http.MethodPost && key != got.Key {
						t.Errorf("%s went out with key %q, want %q", req.URL, key, got.Key)
					}
				}
			}
		})
	}
}

func TestARedirectedWriteIsAppliedOnce(t *testing.T) {
	r := onSockets(t, policy.Keyed(), transporttest.ApplyThenDrop)
	front := httptest.NewServer(http.RedirectHandler(r.api.URL, http.StatusTemporaryRedirect))
	defer front.Close()
	client := &http.Client{Transport: over(front.Client().Transport, briefly(policy.Keyed()))}
	got := exchangeWith(client, request(t.Context(), "POST", front.URL, "x"))
	got.want(t, policy.Succeeded, 3)
	r.wantLedger(2, 1)
	r.wantOneKey(got.Key)
}

func TestAnErrorAfterA303KeepsTheSuccess(t *testing.T) {
	gone := errors.New("gone")
	base := baseFunc(func(req *http.Request) (*http.Response, error) {
		if req.Method == http.MethodPost {
			return to(303, "/receipt"), nil
		}
		return nil, gone
	})
	got := callThrough(over(base, briefly(policy.Unkeyed())), request(t.Context(), "POST", apiURL, "x"))
	got.want(t, policy.Succeeded, 1)
	if !errors.Is(got.err, gone) {
		t.Errorf("error: %v", got.err)
	}
}

func TestAnUnfollowedRedirectKeepsItsReport(t *testing.T) {
	for _, refusal := range []error{http.ErrUseLastResponse, errors.New("no redirects")} {
		client := &http.Client{
			Transport:     over(answering(to(307, "/v2")), policy.Keyed()),
			CheckRedirect: func(*http.Request, []*http.Request) error { return refusal },
		}
		exchangeWith(client, request(t.Context(), "POST", apiURL, "x")).want(t, policy.Permanent, 1)
	}
}

func TestAHopWhoseReportWasLostIsInDoubt(t *testing.T) {
	for _, status := range []int{302, 307} {
		base := answering(to(status, "/v2"), reply(200))
		rt := over(base, policy.Keyed())
		forgetful := baseFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := rt.RoundTrip(req)
			if err == nil && resp.StatusCode == status {
				resp.Request = req
			}
			return resp, err
		})
		got := callThrough(forgetful, request(t.Context(), "POST", apiURL, "x"))
		if got.Outcome != policy.Unknown || status == 307 && !errors.Is(got.err, transport.ErrOperation) {
			t.Errorf("after %d: %v, %v", status, got.Outcome, got.err)
		}
	}
}

func TestAnOperationThatIsBegunForARedirectsHopReportsNoFalseSuccess(t *testing.T) {
	for status, want := range map[int]policy.Outcome{201: policy.Succeeded, 402: policy.Unknown} {
		rt := over(answering(reply(307, "Location", "/moved"), reply(status)), policy.Keyed())
		var last policy.Outcome
		callThrough(baseFunc(func(req *http.Request) (*http.Response, error) {
			ctx, op := policy.Begin(req.Context(), "")
			resp, err := rt.RoundTrip(req.WithContext(ctx))
			last = op.Report(err).Outcome
			return resp, err
		}), request(t.Context(), "POST", apiURL, "x"))
		if last != want {
			t.Errorf("after %d: %v, want %v", status, last, want)
		}
	}
}
