package saga_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy/saga"
)

func TestAnEarlierDeclineIsNotBelievedOfALaterRun(t *testing.T) {
	for name, c := range map[string]struct {
		changes changes
		status  saga.Status
	}{
		"with Settle":    {changes{settling}, saga.Compensated},
		"without Settle": {nil, saga.Halted},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api, visible := newShop(t, false, ok, rejected, rejected, lost), time.Now().Add(30*time.Second)
				lagging := func(_ *shop, c *config) {
					c.Steps[0].InquireUndo = func(context.Context, *order) (saga.Finding, error) {
						if time.Now().Before(visible) {
							return saga.Failed, nil // the refund that was declined
						}
						return saga.Applied, nil
					}
				}
				s := define(t, api.checkout(append(c.changes, lagging)...))
				rep := resolve(t, s, run(t, s), answer{Finding: saga.NotFound})
				api.want(t, rep, c.status, "pay (reserve) (refund) refund")
				if rep.Halt != nil && rep.Halt.Reason != saga.ReasonInDoubt {
					t.Errorf("the refund is not in doubt: %v", rep)
				}
			})
		})
	}
}
