package transport_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

var neverFound = transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
	return policy.NotFound, nil, nil
})

func TestNotFoundIsNotBelievedAfterA202ThatAnErrorFormatCannotRead(t *testing.T) {
	for _, follow := range []bool{true, false} {
		for _, body := range []string{`{"result":"` + strings.Repeat("x", 70<<10) + `"}`, `{"error":{"code":7}}`} {
			synctest.Test(t, func(t *testing.T) {
				p, s := settlingIn(time.Second), &jobServer{answers: []jobAnswer{{202, body, nil}}}
				p.Answers.FollowAccepted, p.Answers.Errors = follow, "jsonrpc"
				callThrough(over(s, p, neverFound), request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, policy.Unknown, 1)
			})
		}
	}
}

func TestAJobIsFollowedAfterA202ThatAnErrorFormatCannotRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, s := following(policy.Unkeyed()), &jobServer{answers: []jobAnswer{{202, `{"result":"`, atMonitor.header}, jobIs("Succeeded")}}
		p.Answers.Errors = "jsonrpc"
		callThrough(over(s, p), request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, policy.Succeeded, 1)
	})
}

func TestNotFoundIsNotBelievedOnceTheKeyHasBeenInProgress(t *testing.T) {
	for name, c := range map[string]struct {
		replies []*http.Response
		outcome policy.Outcome
	}{
		"to the end":            {[]*http.Response{reply(504), reply(409)}, policy.Unknown},
		"before other failures": {[]*http.Response{reply(504), reply(409), reply(504)}, policy.Unknown},
		"never":                 {[]*http.Response{reply(504)}, policy.Transient},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := settlingIn(time.Second)
				p.Keyed = true
				rt := over(answering(c.replies...), p, neverFound)
				ctx, op := policy.Begin(t.Context(), "")
				callThrough(rt, request(ctx, http.MethodPost, apiURL, "order 9")).want(t, c.outcome, 4)
				if c.outcome == policy.Unknown {
					callThrough(rt, request(restored(t, op.Ticket()), http.MethodPost, apiURL, "order 9")).want(t, policy.Unknown, 4)
				}
			})
		})
	}
}

func TestAResourceThatTheJobLeadsToDoesNotMakeTheWritePermanent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &jobServer{answers: []jobAnswer{atLocation, {303, "", []string{"Location", "/orders/9"}}, jobIs("cancelled")}}
		req := request(t.Context(), http.MethodPost, "http://api.test/orders/9/cancel", "")
		callThrough(over(s, following(policy.Keyed())), req).want(t, policy.Unknown, 1)
		if len(s.polls) != 2 {
			t.Errorf("%d polls, want none after the result", len(s.polls))
		}
	})
}
