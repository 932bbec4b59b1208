package transport_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
)

func TestALongPollIsReadToItsEnd(t *testing.T) {
	for _, c := range []struct {
		status string
		bytes  int
		end    string
		want   policy.Outcome
	}{
		{"failed", 70 << 10, `"will_retry":true`, policy.Succeeded},
		{"failed", 70 << 10, `"will_retry":false`, policy.Permanent},
		{"completed", 70 << 10, `"error":{"code":"declined"}`, policy.Unknown},
		{"completed", 70 << 10, `"error":null`, policy.Succeeded},
		{"completed", 16 << 20, `"error":null`, policy.Unknown},
	} {
		namedBubble(t, fmt.Sprint(c), func(t *testing.T) {
			body := fmt.Sprintf(`{"id":1,"status":%q,"log":"%s",%s}`, c.status, strings.Repeat("x", c.bytes), c.end)
			s := &jobServer{answers: []jobAnswer{atLocation, {200, body, nil}, jobIs("succeeded")}}
			got := callThrough(over(s, following(policy.Unkeyed())), request(t.Context(), http.MethodPost, apiURL, "order 9"))
			if got.Outcome != c.want {
				t.Errorf("got %v, want %v", got.Outcome, c.want)
			}
			if c.status == "completed" && c.want == policy.Succeeded && got.body != body {
				t.Errorf("the caller read %d of %d bytes", len(got.body), len(body))
			}
		})
	}
}

func TestAPollThatIsNestedTooDeeplyDecidesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		log  string
		want policy.Outcome
	}{
		"deep": {strings.Repeat("[", 4<<20) + strings.Repeat("]", 4<<20), policy.Unknown},
		"wide": {"[" + strings.Repeat("[{}],", 20000) + "[]]", policy.Succeeded},
	} {
		namedBubble(t, name, func(t *testing.T) {
			s := &jobServer{answers: []jobAnswer{atLocation, {200, `{"status":"completed","log":` + c.log + `}`, nil}, {404, "", nil}}}
			callThrough(over(s, following(policy.Unkeyed())), request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, c.want, 1)
		})
	}
}
