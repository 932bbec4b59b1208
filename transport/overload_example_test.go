package transport_test

import (
	"context"
	"fmt"
	"net/http"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func ExamplePrioritize() {
	p := policy.Keyed()
	p.Bulkhead.Adaptive = true
	client := &http.Client{Transport: transport.MustNew(p)}

	ctx := context.Background()
	checkout := transport.Prioritize(ctx, policy.Critical)
	export := transport.Prioritize(ctx, policy.Background)

	_, _, _ = client, checkout, export // make requests with these contexts
}

func ExampleForTenant_rate() {
	p := policy.Keyed()
	p.Rate.PerSecond, p.Rate.Burst = 100, 10
	p.Rate.PerTenant, p.Rate.TenantBurst = 0.01, 2
	client := &http.Client{Transport: over(answering(reply(200)), p)}

	for _, shopID := range []string{"acme", "acme", "acme", "globex"} {
		ctx := context.Background()
		ctx = transport.ForTenant(ctx, shopID)
		fmt.Println(shopID, exchangeWith(client, request(ctx, http.MethodGet, apiURL, "")).Outcome)
	}
	// Output:
	// acme succeeded
	// acme succeeded
	// acme transient
	// globex succeeded
}
