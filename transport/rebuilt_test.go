package transport_test

import (
	"fmt"
	"mime/multipart"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestAKeyShowsARepeatWhoseQueryHasChanged(t *testing.T) {
	for _, key := range []string{idempotencykey.Derive("order-9"), "pay-9"} {
		for _, p := range []policy.Policy{policy.Unkeyed(), policy.Keyed()} {
			p.Retry.MaxAttempts = 1
			second := transporttest.Succeed
			if p.Keyed {
				second = transporttest.Refuse(429)
			}
			r := onSockets(t, p, transporttest.ApplyThenDrop, second)
			outer, _ := policy.Begin(t.Context(), "")
			for try := range 2 {
				ctx, op := policy.Begin(outer, key)
				sent := exchangeWith(r.client, request(ctx, "POST", fmt.Sprint(r.api.URL, "/charges?timestamp=", try), "amount=5"))
				if got := op.Report(sent.err).Outcome; got != policy.Unknown || r.api.Applied() != 1 {
					t.Errorf("%s, keyed %v: %v, applied %d times", key, p.Keyed, got, r.api.Applied())
				}
			}
		}
	}
}

func TestAMultipartBodyShowsARepeatWhateverItsBoundary(t *testing.T) {
	r := onSockets(t, policy.Unkeyed(), transporttest.ApplyThenDrop)
	outer, _ := policy.Begin(t.Context(), "")
	upload := func(invoice string) policy.Outcome {
		var body strings.Builder
		form := multipart.NewWriter(&body)
		_ = form.WriteField("invoice", invoice)
		_ = form.Close()
		ctx, op := policy.Begin(outer, "")
		req := request(ctx, "POST", r.api.URL+"/invoices", body.String())
		req.Header.Set("Content-Type", form.FormDataContentType())
		return op.Report(exchangeWith(r.client, req).err).Outcome
	}
	if first, repeat, other := upload("9"), upload("9"), upload("10"); first != policy.Unknown || repeat != policy.Unknown || other != policy.Succeeded {
		t.Errorf("got %v, then %v for its repeat and %v for another", first, repeat, other)
	}
	r.wantLedger(2, 2)
}
