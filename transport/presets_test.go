package transport_test

import (
	"cmp"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

var (
	vendorIETF     = vendorRow{header: "Idempotency-Key", quoted: true, methods: "POST PATCH", inFlight: 409, mismatch: 422, storesErrors: true}
	vendorStripe   = vendorRow{header: "Idempotency-Key", methods: "POST", inFlight: 409, mismatch: 400, marksReplays: true, storesErrors: true}
	vendorAdyen    = vendorRow{header: "Idempotency-Key", maxLength: 64, methods: "POST", inFlight: 422, mismatch: 422}
	vendorPayPal   = vendorRow{header: "PayPal-Request-Id", maxLength: 38, methods: "POST", paths: "/payments", inFlight: 409, mismatch: 422, storesErrors: true}
	vendorMollie   = vendorRow{header: "Idempotency-Key", methods: "POST", inFlight: 409, mismatch: 400, marksReplays: true}
	vendorCheckout = vendorRow{header: "Cko-Idempotency-Key", methods: "POST", paths: "/payments", inFlight: 409, mismatch: 422}
	vendorKeyless  = vendorRow{}

	vendorLost = vendorMove{lost: true}
	// It outlasts the attempt's timeout, and ends between the first retry and the last.
	vendorSlow  = vendorMove{takes: 10*time.Second + 350*time.Millisecond}
	vendorStuck = vendorMove{takes: 15 * time.Minute}
)

type vendorCase struct {
	name    string
	request string // by default "POST /payments"
	moves   []vendorMove
	outcome policy.Outcome
	sent    int // 0 if jitter decides, and then more than one
	applied int
	waits   time.Duration // at least
}

func vendorPlay(t *testing.T, p policy.Policy, row vendorRow, cases []vendorCase, options ...transport.Option) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newVendorMock(t, row, c.moves...)
				began := time.Now()
				rep, _ := vendorCall(t.Context(), t, api.client(p, options...), cmp.Or(c.request, "POST /payments"), "amount=1")
				if took := time.Since(began); took < c.waits {
					t.Errorf("took %v, want at least %v", took, c.waits)
				}
				time.Sleep(time.Hour)
				keys, applied := api.ledger()
				if rep.Outcome != c.outcome || applied != c.applied || len(keys) != cmp.Or(c.sent, max(len(keys), 2)) {
					t.Errorf("%v, sent %d, applied %d; want %v, %d, %d\n%v", rep.Outcome, len(keys), applied, c.outcome, c.sent, c.applied, rep.Err())
				}
				if len(slices.Compact(slices.Clone(keys))) != 1 || row.header == "" && keys[0] != "" {
					t.Errorf("keys %q, want one, and none for a vendor that takes none", keys)
				}
			})
		})
	}
}

// vendorKeyedCases hold wherever a vendor honours keys.
func vendorKeyedCases() []vendorCase {
	return []vendorCase{
		{name: "lost answer", moves: []vendorMove{vendorLost}, outcome: policy.Succeeded, sent: 2, applied: 1},
		{name: "in flight, then done", moves: []vendorMove{vendorSlow}, outcome: policy.Succeeded, applied: 1},
		{name: "in flight to the end", moves: []vendorMove{vendorStuck}, outcome: policy.Unknown, sent: 4, applied: 1},
		{name: "rate limited", moves: []vendorMove{vendorSays(429).fromTheEdge()}, outcome: policy.Succeeded, sent: 2, applied: 1},
		{name: "invalid", moves: []vendorMove{vendorSays(422)}, outcome: policy.Permanent, sent: 1},
		{name: "conflict on a new key", moves: []vendorMove{vendorSays(409)}, outcome: policy.Permanent, sent: 1},
		{name: "lost answer, then 401", moves: []vendorMove{vendorLost, vendorSays(401).fromTheEdge()}, outcome: policy.Unknown, sent: 2, applied: 1},
	}
}

// vendorUnkeyedCases hold for a request whose key the vendor ignores.
func vendorUnkeyedCases(request string) []vendorCase {
	return []vendorCase{
		{name: request + " lost", request: request, moves: []vendorMove{vendorLost}, outcome: policy.Unknown, sent: 1, applied: 1},
		{name: request + " 502", request: request, moves: []vendorMove{vendorSays(502).afterApplying()}, outcome: policy.Unknown, sent: 1, applied: 1},
		{name: request + " stuck", request: request, moves: []vendorMove{vendorStuck}, outcome: policy.Unknown, sent: 1, applied: 1},
	}
}

func vendorKeyedUnder(prefix string, p policy.Policy) transport.Option {
	p.Keyed = true
	return transport.WithRoutes(policy.Route{Name: "payments", Host: "vendor.test", PathPrefix: prefix, Policy: p})
}

func TestPresetIETF(t *testing.T) {
	vendorPlay(t, policy.IETF(), vendorIETF, append(vendorKeyedCases(), []vendorCase{
		{name: "lost PATCH", request: "PATCH /payments/1", moves: []vendorMove{vendorLost}, outcome: policy.Succeeded, sent: 2, applied: 1},
		{name: "stored 500", moves: []vendorMove{vendorSays(500).afterApplying()}, outcome: policy.Unknown, sent: 4, applied: 1},
		{name: "unmarked replay of a 402", moves: []vendorMove{vendorSays(402).unheard()}, outcome: policy.Unknown, sent: 2},
	}...))
}

func TestPresetStripe(t *testing.T) {
	const advice = "Stripe-Should-Retry"
	keyed := slices.DeleteFunc(vendorKeyedCases(), func(c vendorCase) bool { return c.name == "conflict on a new key" })
	vendorPlay(t, policy.Stripe(), vendorStripe, slices.Concat(keyed, vendorUnkeyedCases("PATCH /payments/1"), []vendorCase{
		{name: "conflict that passes", moves: []vendorMove{vendorSays(409).fromTheEdge()}, outcome: policy.Succeeded, sent: 2, applied: 1},
		{name: "replayed conflict", moves: []vendorMove{vendorSays(409)}, outcome: policy.Permanent, sent: 2},
		{name: "decline", moves: []vendorMove{vendorSays(402)}, outcome: policy.Permanent, sent: 1},
		{name: "replayed decline", moves: []vendorMove{vendorSays(402).unheard()}, outcome: policy.Permanent, sent: 2},
		{name: "500 advised against", moves: []vendorMove{vendorSays(500, advice, "false").afterApplying()}, outcome: policy.Unknown, sent: 1, applied: 1},
		{name: "replayed 500", moves: []vendorMove{vendorSays(500).afterApplying()}, outcome: policy.Unknown, sent: 2, applied: 1},
		{name: "replayed 424", moves: []vendorMove{vendorSays(424).afterApplying()}, outcome: policy.Unknown, sent: 2, applied: 1},
		{name: "503 from the edge", moves: []vendorMove{vendorSays(503).fromTheEdge()}, outcome: policy.Succeeded, sent: 2, applied: 1},
		{name: "400 advised for", moves: []vendorMove{vendorSays(400, advice, "true").fromTheEdge()}, outcome: policy.Succeeded, sent: 2, applied: 1},
		{name: "429 advised against", moves: []vendorMove{vendorSays(429, advice, "false").fromTheEdge()}, outcome: policy.Transient, sent: 1},
	}))
}

func TestPresetAdyen(t *testing.T) {
	const advice = "transient-error"
	cases := slices.Concat(vendorKeyedCases(), vendorUnkeyedCases("PATCH /payments/1"), []vendorCase{
		{name: "transient 503", moves: []vendorMove{vendorSays(503, advice, "true")}, outcome: policy.Succeeded, sent: 2, applied: 1},
		{name: "plain 500", moves: []vendorMove{vendorSays(500).afterApplying()}, outcome: policy.Unknown, sent: 1, applied: 1},
		{name: "lasting 500", moves: []vendorMove{vendorSays(500, advice, "false").afterApplying()}, outcome: policy.Unknown, sent: 1, applied: 1},
	})
	for _, inFlight := range []int{409, 422} {
		row := vendorAdyen
		row.inFlight = inFlight
		t.Run(http.StatusText(inFlight), func(t *testing.T) { vendorPlay(t, policy.Adyen(), row, cases) })
	}
}

func TestPresetPayPal(t *testing.T) {
	t.Run("alone", func(t *testing.T) { vendorPlay(t, policy.PayPal(), vendorPayPal, vendorUnkeyedCases("POST /invoices")) })
	vendorPlay(t, policy.PayPal(), vendorPayPal, slices.Concat(vendorKeyedCases(), vendorUnkeyedCases("POST /invoices"), []vendorCase{
		{name: "503 from the edge", moves: []vendorMove{vendorSays(503).fromTheEdge()}, outcome: policy.Succeeded, sent: 2, applied: 1},
	}), vendorKeyedUnder("/payments", policy.PayPal()))
}

func TestPresetMollie(t *testing.T) {
	vendorPlay(t, policy.Mollie(), vendorMollie, slices.Concat(vendorKeyedCases(), vendorUnkeyedCases("PATCH /payments/1"), []vendorCase{
		{name: "500", moves: []vendorMove{vendorSays(500).afterApplying()}, outcome: policy.Unknown, sent: 1, applied: 1},
		{name: "quota at zero", moves: []vendorMove{vendorSays(429, "RateLimit", `"post";r=0;t=7`).fromTheEdge()}, outcome: policy.Succeeded, sent: 2, applied: 1, waits: 7 * time.Second},
	}))
}

func TestPresetCheckoutCom(t *testing.T) {
	p := policy.CheckoutCom()
	t.Run("alone", func(t *testing.T) { vendorPlay(t, p, vendorCheckout, vendorUnkeyedCases("POST /customers")) })
	cases := slices.Concat(vendorKeyedCases(), vendorUnkeyedCases("POST /customers"), []vendorCase{
		{name: "500", moves: []vendorMove{vendorSays(500).afterApplying()}, outcome: policy.Unknown, sent: 1, applied: 1},
	})
	vendorPlay(t, p, vendorCheckout, cases, vendorKeyedUnder("/payments", p))
}

func TestPresetGitHub(t *testing.T) {
	const inSevenSeconds, inAnHour = "946684807", "946688400" // by synctest's clock
	spent := func(status int, reset string) []vendorMove {
		return []vendorMove{vendorSays(status, "x-ratelimit-remaining", "0", "x-ratelimit-reset", reset)}
	}
	vendorPlay(t, policy.GitHub(), vendorKeyless, append(vendorUnkeyedCases("POST /issues"), []vendorCase{
		{name: "403 with retry-after", moves: []vendorMove{vendorSays(403, "retry-after", "5")}, outcome: policy.Succeeded, sent: 2, applied: 1, waits: 5 * time.Second},
		{name: "403 with no quota", moves: spent(403, inSevenSeconds), outcome: policy.Succeeded, sent: 2, applied: 1, waits: 7 * time.Second},
		{name: "429 with no quota", moves: spent(429, inSevenSeconds), outcome: policy.Succeeded, sent: 2, applied: 1, waits: 7 * time.Second},
		{name: "no quota for an hour", moves: spent(403, inAnHour), outcome: policy.Transient, sent: 1},
		{name: "429 with no time", moves: []vendorMove{vendorSays(429)}, outcome: policy.Transient, sent: 1},
		{name: "forbidden", moves: []vendorMove{vendorSays(403, "x-ratelimit-remaining", "9", "x-ratelimit-reset", inAnHour)}, outcome: policy.Permanent, sent: 1},
		{name: "read that meets a 502", request: "GET /issues", moves: []vendorMove{vendorSays(502)}, outcome: policy.Succeeded, sent: 2},
	}...))

	patient := policy.GitHub()
	patient.Timeout.Total = 2 * time.Minute
	vendorPlay(t, patient, vendorKeyless, []vendorCase{
		{name: "429 with no time, and time to wait", moves: []vendorMove{vendorSays(429)}, outcome: policy.Succeeded, sent: 2, applied: 1, waits: time.Minute},
	})
}

func TestPresetOpenAI(t *testing.T) {
	const advice = "x-should-retry"
	retried := func(name string, first vendorMove, waits time.Duration) vendorCase {
		return vendorCase{name: name, moves: []vendorMove{first}, outcome: policy.Succeeded, sent: 2, applied: 1, waits: waits}
	}
	vendorPlay(t, policy.OpenAI(), vendorKeyless, append(vendorUnkeyedCases("POST /responses"), []vendorCase{
		{name: "long thought", moves: []vendorMove{{takes: 5 * time.Minute}}, outcome: policy.Succeeded, sent: 1, applied: 1},
		{name: "500 advised for", moves: []vendorMove{vendorSays(500, advice, "true").afterApplying()}, outcome: policy.Unknown, sent: 1, applied: 1},
		{name: "429 advised against", moves: []vendorMove{vendorSays(429, advice, "false")}, outcome: policy.Transient, sent: 1},
		{name: "wait over two minutes", moves: []vendorMove{vendorSays(429, "Retry-After", "121")}, outcome: policy.Transient, sent: 1},
		retried("409 advised for", vendorSays(409, advice, "true"), 0),
		retried("milliseconds beat seconds", vendorSays(429, "retry-after-ms", "2500.5", "Retry-After", "1"), 2500*time.Millisecond),
		retried("fraction of seconds", vendorSays(429, "Retry-After", "90.5"), 90500*time.Millisecond),
		retried("tokens at zero", vendorSays(429, "x-ratelimit-remaining-tokens", "0", "x-ratelimit-reset-tokens", "1m3s"), 63*time.Second),
	}...))
}
