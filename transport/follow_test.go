package transport_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
)

func TestANamedQuotaHoldsBackOnlyItsOwnRequests(t *testing.T) {
	type answer struct {
		request string
		reply   *http.Response
	}
	reads := func(status int) *http.Response { return reply(status, "RateLimit", `"reads";r=0;t=7`) }
	var crowd []answer
	for i := range 300 {
		crowd = append(crowd, answer{"GET /r" + strings.Repeat("x", i%100) + string(rune('a'+i/100)), reply(200, "RateLimit", fmt.Sprintf(`"q%d";r=1;t=7`, i))})
	}
	for name, c := range map[string]struct {
		before     []answer
		free, held string
	}{
		"by method":   {[]answer{{"GET /v2/payments/tr_1", reads(200)}}, "POST /v2/payments", "GET /v2/payments/tr_2"},
		"after a 429": {[]answer{{"GET /v2/payments", reads(429)}}, "POST /v2/payments", "GET /v2/payments"},
		"by resource": {[]answer{{"GET /search/code", reply(200, "X-RateLimit-Resource", "search", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "7")}},
			"GET /repos/a/b", "GET /search/issues"},
		"one that spans resources": {[]answer{{"GET /a", reply(200, "RateLimit", `"reads";r=1;t=7`)}, {"GET /b", reads(200)}}, "POST /c", "GET /c"},
		"one that both share": {[]answer{{"POST /a", reply(200, "RateLimit", `"writes";r=5;t=1, "all";r=1;t=7`)}, {"GET /a", reply(200, "RateLimit", `"all";r=0;t=7`)}},
			"", "POST /a"},
		"a 429 for some other reason": {[]answer{{"GET /a", reply(429, "Retry-After", "7", "RateLimit", `"reads";r=5;t=1`)}}, "", "POST /a"},
		"too many names to keep":      {append(crowd, answer{"GET /a", reads(200)}), "", "GET /a"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var replies []*http.Response
			for _, a := range c.before {
				replies = append(replies, a.reply)
			}
			rt := over(answering(append(replies, reply(200))...), policy.Policy{Retry: policy.Retries{MaxAttempts: 1}, Rate: policy.Rate{FollowServer: true}})
			waitOf := func(line string) time.Duration {
				method, path, _ := strings.Cut(line, " ")
				began := time.Now()
				callThrough(rt, request(t.Context(), method, "http://api.test"+path, ""))
				return time.Since(began)
			}
			for _, a := range c.before {
				waitOf(a.request)
			}
			if c.free != "" && waitOf(c.free) != 0 {
				t.Errorf("%s: %s waited", name, c.free)
			}
			if wait := waitOf(c.held); wait < 7*time.Second {
				t.Errorf("%s: %s waited %v", name, c.held, wait)
			}
		})
	}
}
