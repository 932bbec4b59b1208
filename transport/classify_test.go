package transport_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestEachStatusIsClassifiedAndRetriedByTheTable(t *testing.T) {
	type want struct {
		outcome  policy.Outcome
		attempts int
	}
	var (
		succeeded = want{policy.Succeeded, 1}
		permanent = want{policy.Permanent, 1}
		transient = want{policy.Transient, 4}
		unknown   = want{policy.Unknown, 1}
		retried   = want{policy.Unknown, 4}
	)
	for _, row := range []struct {
		statuses               []int
		read, unsafe, harmless want
	}{
		{[]int{101, 200, 201, 202, 204, 299, 303}, succeeded, succeeded, succeeded},
		{[]int{307}, succeeded, permanent, permanent},
		{[]int{300, 301, 302, 304, 305, 308, 399}, succeeded, unknown, unknown}, // none has a Location
		{[]int{499}, permanent, unknown, retried},
		{[]int{421, 425, 429}, transient, transient, transient},
		{[]int{408, 500, 502, 503, 504, 507, 599, 600}, transient, unknown, retried},
		{[]int{400, 401, 402, 403, 404, 409, 410, 412, 422, 501, 505}, permanent, permanent, permanent},
	} {
		for _, status := range row.statuses {
			for _, c := range []struct {
				methods []string
				p       policy.Policy
				want    want
			}{
				{[]string{"GET", "HEAD", "OPTIONS", "TRACE", "QUERY"}, policy.Unkeyed(), row.read},
				{[]string{"POST", "PATCH", "PURGE"}, policy.Unkeyed(), row.unsafe},
				{[]string{"POST", "PATCH", "PURGE"}, policy.Keyed(), row.harmless},
				{[]string{"PUT", "DELETE"}, policy.Unkeyed(), row.harmless},
			} {
				c.p.Retry.Backoff = policy.Fixed(0)
				for _, method := range c.methods {
					base := answering(reply(status))
					rep := transport.ReportOf(over(base, c.p).RoundTrip(request(t.Context(), method, apiURL, "")))
					if got := (want{rep.Outcome, rep.Attempts}); got != c.want || base.sent() != rep.Attempts || rep.Status != status {
						t.Errorf("%s %d, keyed %v: got %v and %d sent, want %v", method, status, c.p.Keyed, got, base.sent(), c.want)
					}
				}
			}
		}
	}
}

func TestWhatSettlesAnUnknownAttempt(t *testing.T) {
	const replayed = "Idempotent-Replayed"
	final, deaf := policy.Keyed(), policy.Keyed()
	final.Answers.Final = policy.Statuses(402)
	deaf.Answers.IgnoreReplays = true

	for i, c := range []struct {
		method   string
		p        policy.Policy
		then     *http.Response
		outcome  policy.Outcome
		attempts int
	}{
		{"POST", policy.Keyed(), reply(201), policy.Succeeded, 2},
		{"POST", policy.Keyed(), reply(402, replayed, "true"), policy.Permanent, 2},
		{"POST", final, reply(402), policy.Permanent, 2},
		{"DELETE", policy.Unkeyed(), reply(404), policy.Succeeded, 2},
		{"DELETE", policy.Unkeyed(), reply(410), policy.Succeeded, 2},

		{"POST", policy.Keyed(), reply(500, replayed, "true"), policy.Unknown, 2},
		{"POST", policy.Keyed(), reply(402, replayed, "false"), policy.Unknown, 2},
		{"POST", deaf, reply(402, replayed, "true"), policy.Unknown, 2},
		{"PUT", policy.Keyed(), reply(402, replayed, "true"), policy.Unknown, 2}, // it carried no key
		{"POST", policy.Keyed(), reply(401), policy.Unknown, 2},
		{"POST", policy.Keyed(), reply(402), policy.Unknown, 2},
		{"POST", policy.Keyed(), reply(404), policy.Unknown, 2},
		{"POST", policy.Keyed(), reply(307), policy.Unknown, 2},
		{"PUT", policy.Unkeyed(), reply(412), policy.Unknown, 2},
		{"POST", policy.Keyed(), reply(409), policy.Unknown, 4},
		{"POST", policy.Keyed(), reply(429), policy.Unknown, 4},
	} {
		t.Run(fmt.Sprint(i, c.method, c.then.StatusCode), func(t *testing.T) {
			rt := over(answering(reply(502), c.then), briefly(c.p))
			got := ended{Report: transport.ReportOf(rt.RoundTrip(request(t.Context(), c.method, apiURL, "")))}
			got.want(t, c.outcome, c.attempts)
		})
	}
}

func TestA409IsInProgressUnlessTheKeyIsCertainlyNew(t *testing.T) {
	rt := over(answering(reply(409)), briefly(policy.Keyed()))
	callThrough(rt, request(t.Context(), "POST", apiURL, "x")).want(t, policy.Permanent, 1)

	begun, _ := policy.Begin(t.Context(), "key-1")
	callThrough(rt, request(begun, "POST", apiURL, "x")).want(t, policy.Permanent, 1)

	resumed, _ := policy.Resume(t.Context(), "key-1")
	callThrough(rt, request(resumed, "POST", apiURL, "x")).want(t, policy.Unknown, 4)

	own := request(t.Context(), "POST", apiURL, "x")
	own.Header.Set("Idempotency-Key", "key-1")
	callThrough(rt, own).want(t, policy.Unknown, 4)
}

func TestADeclaredRefusalIsRetriedWithoutAKey(t *testing.T) {
	p := briefly(policy.Unkeyed())
	named := reply(503, "Retry-After", "0")
	callThrough(over(answering(named), p), request(t.Context(), "POST", apiURL, "x")).want(t, policy.Unknown, 1)

	p.Answers.Refusals = policy.Statuses(503)
	callThrough(over(answering(named), p), request(t.Context(), "POST", apiURL, "x")).want(t, policy.Transient, 4)
}

func TestAdviceNeverForcesAnUnsafeRetry(t *testing.T) {
	p := briefly(policy.Unkeyed())
	p.Answers.RetryHeader = "x-should-retry"
	got := callThrough(over(answering(reply(500, "X-Should-Retry", "true")), p), request(t.Context(), "POST", apiURL, "x"))
	got.want(t, policy.Unknown, 1)
	got.wantReason(t, policy.ReasonUnsafe)

	got = callThrough(over(answering(reply(429, "X-Should-Retry", "false")), p), request(t.Context(), "POST", apiURL, "x"))
	got.want(t, policy.Transient, 1)
	got.wantReason(t, policy.ReasonAdvice)
}

func TestAClassifierCannotLiftEarlierDoubt(t *testing.T) {
	permanent := transport.WithClassifier(func(resp *http.Response, verdict policy.Outcome) policy.Outcome {
		if resp.StatusCode == http.StatusOK {
			return policy.Permanent
		}
		return verdict
	})
	p := briefly(policy.Keyed())
	callThrough(over(answering(reply(200)), p, permanent), request(t.Context(), "POST", apiURL, "x")).want(t, policy.Permanent, 1)
	callThrough(over(answering(reply(502), reply(200)), p, permanent), request(t.Context(), "POST", apiURL, "x")).want(t, policy.Unknown, 2)
}

// The first PUT uses up the credit, so its own effect has the repeat declined.
func TestAFinalStatusSettlesOnlyAWriteWithAKey(t *testing.T) {
	p := briefly(policy.Keyed())
	p.Answers.Final = policy.Statuses(402)
	api := transporttest.NewServer(t, transporttest.ApplyThenDrop, transporttest.Refuse(402))
	callThrough(over(api.Base(), p), request(t.Context(), "PUT", api.URL, "x")).want(t, policy.Unknown, 2)
	if api.Applied() != 1 {
		t.Errorf("applied %d times", api.Applied())
	}

	callThrough(over(answering(reply(402)), p), request(t.Context(), "PUT", apiURL, "x")).want(t, policy.Permanent, 1)
	keyed, _ := policy.Begin(t.Context(), "key-1")
	callThrough(over(answering(reply(502), reply(402)), p), request(keyed, "PUT", apiURL, "x")).want(t, policy.Permanent, 2)
}

// A router answers 404 while it has no backend, as during a deployment.
func TestA404ThatThePolicyDistrustsDoesNotProveADelete(t *testing.T) {
	for _, answers := range []policy.Answers{{Refusals: policy.Statuses(404)}, {Doubtful: policy.Statuses(404)}} {
		p := briefly(policy.Unkeyed())
		p.Answers = answers
		callThrough(over(answering(reply(502), reply(404)), p), request(t.Context(), "DELETE", apiURL, "")).want(t, policy.Unknown, 4)
		callThrough(over(answering(reply(502), reply(404), reply(204)), p), request(t.Context(), "DELETE", apiURL, "")).want(t, policy.Succeeded, 3)

		below := over(answering(reply(502), reply(404)), briefly(policy.Unkeyed()))
		if got := callThrough(over(below, p), request(t.Context(), "DELETE", apiURL, "")); got.Outcome != policy.Unknown {
			t.Errorf("with %+v in the upper of two chains: %v", answers, got.Outcome)
		}
	}
}

func TestAFinalStatusSettlesNoWriteWhoseKeyIsIgnored(t *testing.T) {
	for name, p := range map[string]policy.Policy{"not Keyed": {}, "Keyed for other methods": policy.IETF()} {
		p.Answers.Final = policy.Statuses(402)
		api := transporttest.NewServer(t, transporttest.ApplyThenDrop, transporttest.Refuse(402))
		req := request(t.Context(), "PUT", api.URL, "x")
		req.Header.Set("Idempotency-Key", "key-1")
		if got := callThrough(over(api.Base(), briefly(p)), req); got.Outcome != policy.Unknown || api.Applied() != 1 {
			t.Errorf("%s: got %v, and applied %d times", name, got.Outcome, api.Applied())
		}
	}
}
