package transport_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// This file holds the code of docs/guide.md.

func newClient() *http.Client {
	p := policy.Keyed()
	p.RequireOperation = true // refuse a write that has lost its context
	return &http.Client{Transport: transport.MustNew(p)}
}

func charge(ctx context.Context, client *http.Client, url, order string) policy.Report {
	ctx, op := policy.Resume(ctx, idempotencykey.Derive(order, "charge"))

	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(`{"amount":500}`))
	if err != nil {
		return op.Report(err)
	}
	resp, err := client.Do(req)
	if err == nil {
		defer resp.Body.Close()
	}
	return transport.ReportOf(resp, err)
}

func TestAChargeSurvivesALostAnswerAndARestart(t *testing.T) {
	api := transporttest.NewServer(t, transporttest.ApplyThenDrop) // the first answer is lost

	for range 2 { // a new client stands for a new process
		client := newClient()
		defer client.CloseIdleConnections()
		if rep := charge(t.Context(), client, api.URL, "order-9"); rep.Outcome != policy.Succeeded {
			t.Fatal(rep.Err())
		}
	}
	if api.Applied() != 1 {
		t.Errorf("charged %d times: %v", api.Applied(), api.Arrivals())
	}
}

func TestAnOrderIsCancelledOnlyIfItWasNotCharged(t *testing.T) {
	for want, replies := range map[string][]*http.Response{
		"ship":   {reply(201)},
		"cancel": {reply(402), reply(402, "Idempotent-Replayed", "true")},
		"later":  {reply(401)},
	} {
		ctx, url, client := t.Context(), apiURL, &http.Client{Transport: over(answering(replies...), policy.Keyed())}
		var did string
		ship, cancelOrder, tryAgainLater := func() { did = "ship" }, func() { did = "cancel" }, func(error) { did = "later" }

		switch rep := charge(ctx, client, url, "order-9"); rep.Outcome {
		case policy.Succeeded:
			ship()
		case policy.Transient, policy.Permanent:
			cancelOrder() // it was certainly not charged
		case policy.Unknown:
			tryAgainLater(rep.Err()) // it may have been charged, so do not cancel
		}

		if did != want {
			t.Errorf("did %q, want %q", did, want)
		}
	}
}

func TestADeclineThroughAPlainClientIsNoSuccess(t *testing.T) {
	plain := &http.Client{Transport: answering(reply(402))}
	if rep := charge(t.Context(), plain, apiURL, "order-9"); rep.Outcome != policy.Unknown {
		t.Errorf("the outcome is %v, want Unknown", rep.Outcome)
	}
}
