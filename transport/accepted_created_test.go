package transport_test

import (
	"net/http"
	"strconv"
	"testing"

	"github.com/saferetry/saferetry/policy"
)

func TestASuccessThatNamesAMonitorWaitsForItsJob(t *testing.T) {
	const resource = `{"properties":{"provisioningState":"Creating"}}`
	for word, outcome := range map[string]policy.Outcome{"Succeeded": policy.Succeeded, "Failed": policy.Unknown, "InProgress": policy.Unknown} {
		for _, header := range []string{"Azure-AsyncOperation", "Operation-Location"} {
			for _, status := range []int{http.StatusOK, http.StatusCreated} {
				namedBubble(t, word+" "+header+" "+strconv.Itoa(status), func(t *testing.T) {
					s := &jobServer{answers: []jobAnswer{{status, resource, []string{header, "/operations/1"}}, jobIs("InProgress"), jobIs(word)}}
					p := following(policy.Unkeyed())
					p.Bulkhead.MaxInFlight = 1

					e := callThrough(over(s, p), request(t.Context(), http.MethodPut, apiURL, "machine 9"))

					e.want(t, outcome, 1)
					if e.err != nil || e.body != resource || e.Status != status {
						t.Errorf("got %d %q and %v, want the write's own answer", e.Status, e.body, e.err)
					}
				})
			}
		}
	}
}

func TestA201IsFollowedOnlyToAMonitorAndUnderTheSetting(t *testing.T) {
	for header, p := range map[string]policy.Policy{"Location": following(policy.Keyed()), "Operation-Location": policy.Keyed()} {
		s := &jobServer{answers: []jobAnswer{{201, "made", []string{header, "/jobs/1"}}, jobIs("Failed")}}
		callThrough(over(s, p), request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, policy.Succeeded, 1)
		if len(s.polls) != 0 {
			t.Errorf("%s was polled", header)
		}
	}
}
