package main

import (
	"context"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport"
)

type order struct {
	ID      string `json:"id"`
	Item    string `json:"item"`
	Address string `json:"address"`
	Charge  int64  `json:"charge,omitzero"` // set by the payment, for the refund
}

// downstreams are the services' addresses.
type downstreams struct{ Payment, Inventory, Shipping string }

func newCheckout(to downstreams, out timeline) (*saga.Saga[order], error) {
	// Keyed is true of these services, since each commits a write with its key.
	p := policy.Keyed()
	p.Retry.MaxAttempts = 3
	p.Retry.Backoff = policy.Exponential(50*time.Millisecond, time.Second)
	p.Timeout.Total = 2 * time.Second // so that the timeouts are quick to watch
	client := &http.Client{Transport: transport.MustNew(p)}

	// The chain puts the step's key on the request, and records its outcome.
	post := func(url string) func(context.Context, *order) error {
		return func(ctx context.Context, o *order) error {
			return call(ctx, client, http.MethodPost, url, o, new(entry))
		}
	}
	pay := func(ctx context.Context, o *order) error {
		var charge entry
		err := call(ctx, client, http.MethodPost, to.Payment+"/charge", o, &charge)
		o.Charge = charge.ID
		return err
	}
	findPayment := func(ctx context.Context, o *order) (saga.Finding, error) {
		var charges []entry
		err := call(ctx, client, http.MethodGet, to.Payment+"/entries/"+policy.KeyOf(ctx), nil, &charges)
		if err != nil || len(charges) == 0 {
			return saga.NotFound, err
		}
		o.Charge = charges[0].ID
		return saga.Applied, nil
	}

	return saga.New(saga.Config[order]{
		Name: "checkout",
		Steps: []saga.Step[order]{
			{Name: "pay", Do: pay, Undo: post(to.Payment + "/refund"), Inquire: findPayment, Policy: p},
			{Name: "reserve", Do: post(to.Inventory + "/reserve"), Undo: post(to.Inventory + "/release"), Policy: p},
			{Name: "ship", Do: post(to.Shipping + "/ship"), Policy: p},
		},
		OnEvent: func(e saga.Event) { out.say("saga", e.String()) },
	})
}
