package transport_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

var vendorsWithKeys = map[string]struct {
	preset  policy.Policy
	row     vendorRow
	longest int
}{
	"IETF":        {policy.IETF(), vendorIETF, 253}, // the mock counts its quotes
	"Stripe":      {policy.Stripe(), vendorStripe, 255},
	"Adyen":       {policy.Adyen(), vendorAdyen, 64},
	"PayPal":      {policy.PayPal(), vendorPayPal, 38},
	"Mollie":      {policy.Mollie(), vendorMollie, 255},
	"CheckoutCom": {policy.CheckoutCom(), vendorCheckout, 255},
}

func vendorEachWithKeys(t *testing.T, test func(t *testing.T, p policy.Policy, row vendorRow, longest int)) {
	for name, v := range vendorsWithKeys {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, v.preset, v.row, v.longest) })
		})
	}
}

func TestPresetsRefuseAKeyThatTheVendorWould(t *testing.T) {
	vendorEachWithKeys(t, func(t *testing.T, p policy.Policy, row vendorRow, longest int) {
		api := newVendorMock(t, row)
		ctx, _ := policy.Begin(t.Context(), strings.Repeat("k", longest))
		if rep, _ := vendorCall(ctx, t, api.client(p), "POST /payments", ""); rep.Outcome != policy.Succeeded {
			t.Errorf("the longest key: %v", rep.Err())
		}
		if row.quoted {
			longest += 2
		}
		ctx, _ = policy.Begin(t.Context(), strings.Repeat("k", longest+1))
		rep, _ := vendorCall(ctx, t, api.client(p), "POST /payments", "")
		if keys, _ := api.ledger(); rep.Outcome != policy.Permanent || !errors.Is(rep.Cause, idempotencykey.ErrInvalid) || len(keys) != 1 {
			t.Errorf("a longer key: %d arrivals, %v", len(keys), rep.Err())
		}
	})
}

func TestPresetsDoNotTakeAMismatchForProofAfterARestart(t *testing.T) {
	vendorEachWithKeys(t, func(t *testing.T, p policy.Policy, row vendorRow, _ int) {
		api := newVendorMock(t, row)
		keyed := transport.AsKeyed(t.Context(), true)
		ctx, _ := policy.Begin(keyed, "order-9")
		vendorCall(ctx, t, api.client(p), "POST /payments", "amount=1")

		ctx, _ = policy.Resume(keyed, "order-9")
		rep, _ := vendorCall(ctx, t, api.client(p), "POST /payments", "amount=2")
		if _, applied := api.ledger(); rep.Outcome != policy.Unknown || rep.Status != row.mismatch || applied != 1 {
			t.Errorf("applied %d: %v", applied, rep.Err())
		}
	})
}

// The caller's own header may have been sent before, by a call that we never saw.
func TestPresetsReadInFlightOnTheCallersKeyAsUnknown(t *testing.T) {
	vendorEachWithKeys(t, func(t *testing.T, p policy.Policy, row vendorRow, _ int) {
		api := newVendorMock(t, row, vendorStuck)
		for range 2 {
			req, _ := http.NewRequest(http.MethodPost, "http://vendor.test/payments", nil)
			req.Header.Set(row.header, `"order-9"`)
			resp, err := api.client(p).Do(req)
			if rep := transport.ReportOf(resp, err); rep.Outcome != policy.Unknown {
				t.Errorf("got %v", rep.Err())
			}
			if err == nil {
				resp.Body.Close()
			}
		}
		time.Sleep(time.Hour)
		if keys, applied := api.ledger(); len(keys) < 2 || applied != 1 {
			t.Errorf("sent %d, applied %d", len(keys), applied)
		}
	})
}

func TestPresetsTrustAKeyOnlyOnTheVendorsMethods(t *testing.T) {
	vendorEachWithKeys(t, func(t *testing.T, p policy.Policy, row vendorRow, _ int) {
		for _, method := range []string{"POST", "PATCH", "LINK"} {
			api := newVendorMock(t, row, vendorLost)
			rep, _ := vendorCall(transport.AsKeyed(t.Context(), true), t, api.client(p), method+" /payments", "")
			if _, applied := api.ledger(); applied != 1 || (rep.Outcome == policy.Succeeded) != strings.Contains(row.methods, method) {
				t.Errorf("%s: %v, applied %d", method, rep.Outcome, applied)
			}
		}
	})
}

// This shows that the mock can tell, and why the cautious presets are not plain Keyed.
func TestPlainKeyedChargesTwiceAtAVendorThatForgetsErrors(t *testing.T) {
	vendorPlay(t, policy.Keyed(), vendorMollie, []vendorCase{
		{name: "500", moves: []vendorMove{vendorSays(500).afterApplying()}, outcome: policy.Succeeded, sent: 2, applied: 2},
	})
}

func TestPresetsThatFollowTheServerHoldBackOtherCalls(t *testing.T) {
	for name, p := range map[string]policy.Policy{"GitHub": policy.GitHub(), "OpenAI": policy.OpenAI(), "Mollie": policy.Mollie()} {
		synctest.Test(t, func(t *testing.T) {
			client := newVendorMock(t, vendorKeyless, vendorSays(200, "x-ratelimit-remaining", "0", "x-ratelimit-reset", "946684807")).client(p)
			began := time.Now()
			vendorCall(t.Context(), t, client, "GET /a", "")
			rep, _ := vendorCall(t.Context(), t, client, "GET /b", "")
			if took := time.Since(began); rep.Outcome != policy.Succeeded || took < 7*time.Second {
				t.Errorf("%s: %v after %v, want a success after the reset", name, rep.Outcome, took)
			}
		})
	}
}
