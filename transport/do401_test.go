package transport_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/saferetry/saferetry/policy"
)

func TestADoWithNoOperationHidesA401ThatFollowsDoubt(t *testing.T) {
	errExpired := errors.New("the token has expired")
	for name, c := range map[string]struct {
		first         int
		inside, shown bool
	}{
		"after doubt":         {first: 504},
		"with no doubt":       {first: 429, shown: true},
		"inside an operation": {first: 504, inside: true, shown: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, rt := t.Context(), over(answering(reply(c.first), reply(401)), policy.Keyed())
			if c.inside {
				ctx, _ = policy.Begin(ctx, "")
			}
			_, err := policy.Do(ctx, policy.Keyed(), func(ctx context.Context) (int, error) {
				callThrough(rt, request(ctx, http.MethodPost, apiURL, "x"))
				return 0, errExpired
			})
			if errors.Is(err, errExpired) != c.shown || (policy.OutcomeOf(err) == policy.Unknown) != (c.first == 504) {
				t.Errorf("%s: got %v; want the function's error to match: %t", name, err, c.shown)
			}
		})
	}
}
