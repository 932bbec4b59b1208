package transport_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func chargeWithOwnKey(t *testing.T, rt http.RoundTripper, key string) ended {
	req := request(t.Context(), http.MethodPost, payURL, "amount=5")
	req.Header.Set("Idempotency-Key", key)
	return callThrough(rt, req)
}

func TestARedeliveredKeyOfTheCallersIsAppliedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, ap1 := newRegions(t), policy.Endpoint{Host: "ap1.pay.test"}
		one := over(api, policy.Keyed(), payAt(eu1, preferred(eu2), preferred(us1), ap1))
		another := over(api, policy.Unkeyed(), payAt(ap1, preferred(us1), preferred(eu2), eu1))
		const orders = 30
		for order := range orders {
			key := fmt.Sprint("order-", order)
			for _, rt := range []http.RoundTripper{one, another} {
				chargeWithOwnKey(t, rt, key).want(t, policy.Succeeded, 1)
				ctx, _ := policy.Begin(t.Context(), key)
				chargeThrough(ctx, rt).want(t, policy.Succeeded, 1)
			}
		}
		api.wantApplied(orders)
		if len(api.servers) != 3 {
			t.Errorf("the keys went to %d key stores, want all 3", len(api.servers))
		}
	})
}

// Processes of two releases must agree on a key's home.
func TestAKeysHomeNeverChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newRegions(t)
		rt := over(api, policy.Keyed(), payAt(eu1, preferred(us1)))
		for order := range 8 {
			chargeWithOwnKey(t, rt, fmt.Sprint("order-", order))
		}
		api.wantVisits("us1 eu1 eu1 us1 us1 eu1 us1 us1")
	})
}

func TestAKeyLeavesItsHomeOnlyIfNoEndpointThereCanTakeIt(t *testing.T) {
	const key = "order-1" // its home is eu
	for name, c := range map[string]struct {
		eu1, eu2 transporttest.Fault
		visits   string
	}{
		"a sibling is up": {transporttest.FailToConnect, transporttest.Succeed, "eu1 eu2"},
		"all are down":    {transporttest.FailToConnect, transporttest.Refuse(421), "eu1 eu2 us1"},
		"it is only busy": {transporttest.Refuse(429), transporttest.Refuse(429), "eu1 eu2 eu eu"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newRegions(t).always(eu1.Host, c.eu1).always(eu2.Host, c.eu2)
				chargeWithOwnKey(t, over(api, policy.Keyed(), payAt(eu1, eu2, preferred(us1))), key)
				got, want := api.visits(), strings.Fields(c.visits)
				for i := range max(len(got), len(want)) {
					if len(got) != len(want) || !strings.HasPrefix(got[i], want[i]) {
						t.Fatalf("the attempts went to %v, want %v", got, want)
					}
				}
			})
		})
	}

	synctest.Test(t, func(t *testing.T) {
		api := newRegions(t)
		rt := over(api, policy.Keyed(), payAt(eu1, preferred(us1)))
		for i, open := range []bool{true, false} {
			if err := rt.ForceBreaker("", eu1.Host, open); err != nil {
				t.Fatal(err)
			}
			chargeWithOwnKey(t, rt, fmt.Sprint("order-", 1+i)).want(t, policy.Succeeded, 1) // the home of both is eu
		}
		api.wantVisits("us1 eu1")
	})
}
