package transport_test

import (
	"context"
	"net/http"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestNoLookupSpeaksForAnRPCWhoseKeyIsAnotherRequests(t *testing.T) {
	for message, want := range map[string]policy.Outcome{
		"idempotency key was used with a different request": policy.Unknown,
		"idempotency key is in progress":                    policy.Succeeded,
	} {
		namedBubble(t, message, func(t *testing.T) {
			api := answering(reply(200, "Content-Type", "application/grpc", "Grpc-Status", "10", "Grpc-Message", message))
			rt := over(api, once(policy.Keyed()), transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
				return policy.Applied, reply(200), nil
			}))
			ctx, _ := policy.Resume(t.Context(), "order-9")
			req := request(ctx, "POST", apiURL, "x")
			req.Header.Set("Content-Type", "application/grpc")
			callThrough(rt, req).want(t, want, 1)
		})
	}
}
