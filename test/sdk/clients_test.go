package sdk_test

import (
	"context"
	"net/http"
	"testing"

	"resty.dev/v3"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/test/sdk/internal/orders"
)

func orderWithResty(ctx context.Context, _ *testing.T, rt http.RoundTripper, url string) policy.Report {
	order := map[string]string{"item": "tea"}

	client := resty.NewWithClient(&http.Client{Transport: rt})
	ctx, op := policy.Begin(ctx, "")
	_, err := client.R().SetContext(ctx).SetBody(order).Post(url)
	rep := op.Report(err)

	_ = client.Close()
	return rep
}

func orderWithGeneratedClient(ctx context.Context, t *testing.T, rt http.RoundTripper, url string) policy.Report {
	client, err := orders.NewClientWithResponses(url, orders.WithHTTPClient(&http.Client{Transport: rt}))
	if err != nil {
		t.Fatal(err)
	}

	ctx, op := policy.Begin(ctx, "")
	_, err = client.CreateOrderWithResponse(ctx, orders.Order{Item: "tea"})
	rep := op.Report(err)
	return rep
}

func TestGeneralClientsOrderAtMostOnce(t *testing.T) {
	placed := applied(`{"item":"tea"}`)
	for client, order := range map[string]func(context.Context, *testing.T, http.RoundTripper, string) policy.Report{
		"resty": orderWithResty, "oapi-codegen": orderWithGeneratedClient,
	} {
		for name, c := range map[string]struct {
			policy            policy.Policy
			first             reply
			want              policy.Outcome
			arrivals, applied int
		}{
			"lost answer, keyed":            {policy.Keyed(), placed.thenLost(), policy.Succeeded, 2, 1},
			"lost answer, unkeyed":          {policy.Unkeyed(), placed.thenLost(), policy.Unknown, 1, 1},
			"402, which is no error":        {policy.Keyed(), failure(402, "{}"), policy.Permanent, 1, 0},
			"a success that does not parse": {policy.Keyed(), applied("{"), policy.Succeeded, 1, 1},
		} {
			t.Run(client+"/"+name, func(t *testing.T) {
				api := newMock(t, c.first, placed)
				wantOutcome(t, order(t.Context(), t, chain(t, c.policy), api.URL), c.want)
				api.want(t, c.arrivals, c.applied)
			})
		}
	}
}
