package outbox_test

import (
	"net/http"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// Many APIs keep the keys of each path apart.
func TestAMessageInDoubtKeepsToItsPath(t *testing.T) {
	for name, c := range map[string]struct {
		second   string
		begins   bool
		want     outbox.State
		arrivals int
	}{
		"the same path":              {"/v1", false, outbox.Delivered, 2},
		"another path":               {"/v2", false, outbox.InDoubt, 1},
		"the same path, under Begin": {"/v1", true, outbox.Delivered, 2},
		"another path, under Begin":  {"/v2", true, outbox.InDoubt, 1},
	} {
		t.Run(name, func(t *testing.T) {
			server := transporttest.Config{Plan: transporttest.Plan{Script: []transporttest.Fault{transporttest.ApplyThenDrop}}}.NewServer(t)
			chain := client(t, policy.Keyed()).Transport
			versioned := roundTripperFunc(func(req *http.Request) (*http.Response, error) {
				ctx, prefix := req.Context(), "/v1"
				if len(server.Arrivals()) > 0 {
					prefix = c.second
				}
				if c.begins {
					ctx, _ = policy.Begin(ctx, "order-17")
				}
				req = req.Clone(ctx)
				req.URL.Path = prefix + req.URL.Path
				return chain.RoundTrip(req)
			})
			s := openShop(t, sqlite(t), config{Client: &http.Client{Transport: versioned}})
			id := s.add(message(server.URL+"/charges", "charge"))
			s.start()
			s.ends(id, c.want)
			if got := len(server.Arrivals()); got != c.arrivals {
				t.Errorf("%d requests arrived, want %d", got, c.arrivals)
			}
		})
	}
}
