package transport_test

import (
	"context"
	"net/http"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestALayerThatDropsTheContextHidesNoDoubtOfTheChainBelow(t *testing.T) {
	for _, c := range []struct {
		method   string
		ownBegin bool
		first    transporttest.Fault
		second   int
		want     policy.Outcome
	}{
		{"POST", true, transporttest.ApplyThenDrop, 401, policy.Unknown},
		{"DELETE", false, transporttest.ApplyThenDrop, 404, policy.Unknown},
		{"POST", true, transporttest.Refuse(429), 401, policy.Permanent},
	} {
		api := transporttest.NewServer(t, c.first, transporttest.Refuse(c.second))
		below := over(api.Base(), briefly(policy.Keyed()))
		rt := over(baseFunc(func(req *http.Request) (*http.Response, error) {
			ctx := context.Background()
			if c.ownBegin {
				ctx, _ = policy.Begin(ctx, "")
			}
			anew := request(ctx, req.Method, api.URL, "signed")
			anew.Header = req.Header.Clone()
			return below.RoundTrip(anew)
		}), once(policy.Keyed()))

		if got := callThrough(rt, request(t.Context(), c.method, api.URL, "amount=5")); got.Outcome != c.want {
			t.Errorf("%s, %v and then %d: %v, applied %d times", c.method, c.first, c.second, got.Outcome, api.Applied())
		}
	}
}
