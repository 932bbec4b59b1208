package transport_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestGiveUpClosesTheWriteThatWasSentAndNotARepeatThatWasRefused(t *testing.T) {
	for name, repeat := range map[string]func(context.Context) *http.Request{
		"another key": func(ctx context.Context) *http.Request {
			req := request(ctx, http.MethodPost, apiURL, "order 9")
			req.Header.Set("Idempotency-Key", "another")
			return req
		},
		"another host": func(ctx context.Context) *http.Request {
			return request(ctx, http.MethodPost, "http://standby.test/charges", "order 9")
		},
		"another tenant": func(ctx context.Context) *http.Request {
			return request(transport.ForTenant(ctx, "acme"), http.MethodPost, apiURL, "order 9")
		},
	} {
		for _, key := range []string{"", "order-9"} {
			namedBubble(t, name+"/"+key, func(t *testing.T) {
				r := behindInbox(t, inboxWithAttempts(1), requestHeld)
				ctx, op := policy.Begin(t.Context(), key)
				r.charge(ctx)
				exchangeWith(r.client, repeat(ctx)).want(t, policy.Unknown, 1)

				if rep := op.GiveUp(ctx); rep.Outcome != policy.Permanent {
					t.Errorf("got %v, want Permanent", rep.Err())
				}
				r.wantAfterAll(0, 1)
			})
		}
	}
}

func TestACloseHasTheCredentialsOfTheLatestCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := answering(reply(502))
		rt := over(base, inboxWithAttempts(1))
		ctx, op := policy.Begin(t.Context(), "")
		for _, token := range []string{"old", "new"} {
			req := request(ctx, http.MethodPost, apiURL, "order 9")
			req.Header.Set("Authorization", token)
			callThrough(rt, req)
		}
		op.GiveUp(ctx)
		if got := base.requests[2].Header.Get("Authorization"); got != "new" {
			t.Errorf("the close has the token %q, want the new one", got)
		}
	})
}

func TestGiveUpClosesAWriteWhoseBytesHaveNoGetBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := behindInbox(t, inboxWithAttempts(1), answerLost)
		ctx, op := policy.Begin(t.Context(), "")
		req, buffer := request(ctx, http.MethodPost, apiURL, ""), []byte("order 9")
		req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(buffer)), int64(len(buffer))
		exchangeWith(r.client, req).want(t, policy.Unknown, 1)
		clear(buffer)

		if rep := op.GiveUp(ctx); rep.Outcome != policy.Succeeded {
			t.Errorf("got %v, want Succeeded", rep.Err())
		}
		r.wantAfterAll(1, 1)
	})
}
