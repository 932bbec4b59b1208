package transport_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestARepeatedKeyStaysWhereAnEarlierCallLeftItAtRisk(t *testing.T) {
	for name, first := range map[string]transporttest.Fault{"in doubt": transporttest.ApplyThenDrop, "applied": transporttest.Succeed} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newRegions(t).always(eu1.Host, first)
				rt := over(api, once(policy.Keyed()), payAt(eu1, us1))
				chargeWithOwnKey(t, rt, "order-9")
				if err := rt.Update(policy.Keyed()); err != nil {
					t.Fatal(err)
				}

				api.always(eu1.Host, transporttest.FailToConnect)
				ctx, _ := policy.Begin(t.Context(), "order-9")
				for _, repeat := range []ended{chargeWithOwnKey(t, rt, "order-9"), chargeThrough(ctx, rt)} {
					if repeat.Outcome != policy.Unknown {
						t.Errorf("the repeat is %v, want Unknown", repeat.Outcome)
					}
				}
				api.wantApplied(1)
				if other := chargeWithOwnKey(t, rt, "order-10"); other.Outcome != policy.Succeeded {
					t.Errorf("a new key did not fail over: %v", other.Err())
				}

				api.script(eu1.Host)
				time.Sleep(time.Minute)
				chargeWithOwnKey(t, rt, "order-9").want(t, policy.Succeeded, 1)
				api.wantApplied(2)
			})
		})
	}
}

func TestTheKeyOfAReportStaysWhereItIsInDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newRegions(t).always(eu1.Host, transporttest.ApplyThenDrop)
		rt := over(api, once(policy.Keyed()), payAt(eu1, us1))
		lost := chargeThrough(t.Context(), rt)
		api.always(eu1.Host, transporttest.FailToConnect)
		if repeat := chargeWithOwnKey(t, rt, lost.Key); repeat.Outcome != policy.Unknown {
			t.Errorf("the repeat is %v, want Unknown", repeat.Outcome)
		}
		api.wantApplied(1)
	})
}

func TestAKeyThatFailedOverDoesNotGoHomeAgain(t *testing.T) {
	for name, atUS := range map[string]transporttest.Fault{"ended": transporttest.Succeed, "in flight": transporttest.ApplyThenHang} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newRegions(t).script(eu1.Host, transporttest.FailToConnect).script(us1.Host, atUS)
				rt := over(api, policy.Keyed(), payAt(eu1, us1))
				go chargeWithOwnKey(t, rt, "order-9")
				time.Sleep(time.Second)
				chargeWithOwnKey(t, rt, "order-9")
				time.Sleep(time.Minute)
				api.wantApplied(1)
			})
		})
	}
}

func TestAKeyInDoubtDoesNotMoveToAKeyStoreThatIsAdded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newRegions(t).always(eu1.Host, transporttest.ApplyThenDrop)
		rt := over(api, policy.Keyed(), payAt(eu1))
		chargeWithOwnKey(t, rt, "order-9")
		if err := rt.SetEndpoints("pay.test", preferred(us1)); err != nil {
			t.Fatal(err)
		}
		if got := chargeWithOwnKey(t, rt, "order-9"); got.Outcome != policy.Unknown || !strings.Contains(fmt.Sprint(got.Err()), "pay.test#eu") {
			t.Errorf("the repeat is %v: %v", got.Outcome, got.Err())
		}
		api.wantApplied(1)
	})
}

func TestAKeyThatWasNotFoundMayFailOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newRegions(t).script(eu1.Host, transporttest.Drop, transporttest.FailToConnect)
		chargeWithOwnKey(t, over(api, settlingIn(time.Second), payAt(eu1, us1), neverFound), "order-9").want(t, policy.Succeeded, 3)
		api.wantVisits("eu1 eu1 us1")
	})
}

func TestNoKeyLeavesItsHomeWhileTooManyAreInDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		atEU := http.StatusBadGateway
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.URL.Host == eu1.Host {
				return reply(atEU), nil
			}
			return reply(http.StatusCreated), nil
		})
		p := policy.Unkeyed()
		p.Breaker.Disabled, p.Retry.Budget.Disabled = true, true
		rt := over(base, p, payAt(eu1, us1))
		for order := range 50_001 {
			chargeWithOwnKey(t, rt, fmt.Sprint(order))
		}

		atEU = http.StatusMisdirectedRequest
		if got := chargeWithOwnKey(t, rt, "50000"); got.Outcome == policy.Succeeded || !strings.Contains(fmt.Sprint(got.Err()), "left in doubt") {
			t.Errorf("the key that found no room is %v: %v", got.Outcome, got.Err())
		}
		time.Sleep(24 * time.Hour)
		chargeWithOwnKey(t, rt, "new").want(t, policy.Succeeded, 2)
	})
}

func TestDoubtsThatARetryHasSettledTakeNoRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent, euIsDown := 0, false
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			switch sent++; {
			case req.URL.Host == eu1.Host && euIsDown:
				return reply(http.StatusMisdirectedRequest), nil
			case req.URL.Host == eu1.Host && sent%2 == 1:
				return reply(http.StatusGatewayTimeout), nil
			}
			return reply(http.StatusCreated), nil
		})
		p := policy.Keyed()
		p.Breaker.Disabled, p.Retry.Budget.Disabled = true, true
		p.Retry.Backoff = policy.Exponential(time.Millisecond, time.Millisecond)
		rt := over(base, p, payAt(eu1))
		for range 50_001 {
			chargeThrough(t.Context(), rt).want(t, policy.Succeeded, 2)
		}
		if err := rt.SetEndpoints("pay.test", eu1, us1); err != nil {
			t.Fatal(err)
		}
		euIsDown = true
		chargeWithOwnKey(t, rt, "new").want(t, policy.Succeeded, 2)
	})
}

func TestTheAdaptiveLimitKeepsNoKeyAtAHomeThatAnswersNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newRegions(t).always(eu1.Host, transporttest.ApplyThenHang)
		p := policy.Keyed()
		p.Timeout.Attempt, p.Bulkhead.Adaptive = 500*time.Millisecond, true
		rt := over(api, p, payAt(eu1, us1))
		ends := make([]ended, 200)
		var calls sync.WaitGroup
		for order := range ends {
			calls.Go(func() { ends[order] = chargeWithOwnKey(t, rt, fmt.Sprint(order)) })
			time.Sleep(100 * time.Millisecond)
		}
		calls.Wait()

		outcomes := map[policy.Outcome]int{}
		for _, end := range ends[50:] {
			outcomes[end.Outcome]++
		}
		if outcomes[policy.Transient] > 0 || outcomes[policy.Succeeded] < 130 {
			t.Errorf("after five seconds, the writes ended as %v", outcomes)
		}
	})
}
