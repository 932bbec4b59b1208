package transport_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
)

// The server dies after the charge, and its router answers until it is back.
func TestANotFoundThatThePolicyDistrustsIsNoAnswerToALookup(t *testing.T) {
	for _, asker := range askers {
		for _, status := range []int{http.StatusNotFound, http.StatusGone} {
			for list, answers := range map[string]policy.Answers{
				"Refusals": {Refusals: policy.Statuses(status)},
				"Doubtful": {Doubtful: policy.Statuses(status)},
			} {
				namedBubble(t, fmt.Sprint(asker, ",", status, ",", list), func(t *testing.T) {
					p, charges := quickToSettle(false), 0
					if p.Answers = answers; strings.HasSuffix(asker, "Resume") {
						charges = 1
					}
					base := baseFunc(func(req *http.Request) (*http.Response, error) {
						if req.Method == http.MethodGet {
							return reply(status), nil
						} else if charges++; charges == 1 {
							return reply(http.StatusBadGateway), nil
						}
						return reply(http.StatusCreated), nil
					})
					if got := chargeAndAsk(t, asker, base, p, hastyLookupAt("a.test")); charges != 1 || !strings.Contains(got, "got an error") {
						t.Errorf("%d charges, and got %s", charges, got)
					}
				})
			}
		}
	}
}
