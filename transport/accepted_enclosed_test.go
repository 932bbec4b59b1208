package transport_test

import (
	"net/http"
	"testing"

	"github.com/saferetry/saferetry/policy"
)

func TestAPollThatEnclosesAnErrorIsNoSuccess(t *testing.T) {
	enclosing := func(response string) jobAnswer {
		return jobAnswer{200, response, []string{"Content-Type", "application/http"}}
	}
	for name, c := range map[string]struct {
		answer jobAnswer
		want   policy.Outcome
	}{
		"a header with a rejection": {jobAnswer{200, "", []string{"AsyncResult", "412"}}, policy.Unknown},
		"a header beside a message": {jobAnswer{200, `{"message":"No seats left."}`, []string{"AsyncResult", "409"}}, policy.Unknown},
		"a header with a success":   {jobAnswer{200, `{"ID":9}`, []string{"AsyncResult", "201"}}, policy.Succeeded},
		"an enclosed rejection":     {enclosing("HTTP/1.1 404 Not Found\r\n\r\n"), policy.Unknown},
		"an enclosed fault":         {enclosing("\r\nHTTP/1.1 503 Service Unavailable\r\n\r\n"), policy.Unknown},
		"an enclosed success":       {enclosing("HTTP/1.1 204 No Content\r\n\r\n"), policy.Succeeded},
	} {
		namedBubble(t, name, func(t *testing.T) {
			s := &jobServer{answers: []jobAnswer{atLocation, {202, "", nil}, c.answer}}
			callThrough(over(s, following(policy.Unkeyed())), request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, c.want, 1)
		})
	}
}
