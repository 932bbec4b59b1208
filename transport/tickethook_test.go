package transport_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestATicketsHookMayCallAnAPIDuringAClose(t *testing.T) {
	for _, method := range []string{"PUT", "GET"} {
		t.Run(method, func(t *testing.T) {
			defer func() {
				if v := recover(); v != nil {
					t.Errorf("panic: %v", v)
				}
			}()
			var closes atomic.Int32
			s := serveWith(t, func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Idempotent-Close") == "" {
					w.WriteHeader(http.StatusBadGateway)
					return
				}
				closes.Add(1)
			})
			store := serveWith(t, func(http.ResponseWriter, *http.Request) {})
			storec := quickClient(policy.Unkeyed())
			ctx, op := policy.Begin(t.Context(), "")
			op.OnTicket(func(ctx context.Context, ticket string) error {
				_, err := sendText(ctx, storec, method, store.URL+"/jobs/9/ticket", ticket)
				return err
			})
			_, _ = sendText(ctx, quickClient(policy.Inbox()), "POST", s.URL, "10")
			if rep := op.GiveUp(ctx); rep.Outcome != policy.Succeeded {
				t.Errorf("closes %d: %v; Settle: %v", closes.Load(), rep.Err(), op.Settle(policy.Applied))
			}
		})
	}
}

func TestATicketsHookDoesNotInheritAsRead(t *testing.T) {
	var n atomic.Int32
	store := serveWith(t, func(w http.ResponseWriter, _ *http.Request) { n.Add(1); w.WriteHeader(http.StatusBadGateway) })
	c := quickClient(policy.Unkeyed())
	ctx, op := policy.Begin(transport.AsRead(t.Context()), "")
	op.OnTicket(func(ctx context.Context, ticket string) error {
		_, err := sendText(ctx, c, "POST", store.URL+"/tickets", ticket)
		return err
	})
	_, _ = sendText(ctx, c, "POST", store.URL+"/pay", "10")
	if n.Load() > 1 {
		t.Errorf("the hook's unkeyed POST was sent %d times", n.Load())
	}
}
