package transport_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

var bodiesInMemory = map[string]func(string) io.Reader{
	"strings.Reader": func(text string) io.Reader { return strings.NewReader(text) },
	"bytes.Buffer":   func(text string) io.Reader { return bytes.NewBufferString(text) },
}

func TestTheSameRequestCanBeSentAgain(t *testing.T) {
	for name, body := range bodiesInMemory {
		inOperation, _ := policy.Begin(t.Context(), "")
		for _, ctx := range []context.Context{t.Context(), inOperation} {
			r := onSockets(t, once(policy.Keyed()), transporttest.Refuse(429))
			req := requestFrom(ctx, "POST", r.api.URL, body("hello"))
			first, second := exchangeWith(r.client, req), exchangeWith(r.client, req)
			if sent := r.api.Arrivals(); first.Outcome != policy.Transient || second.Outcome != policy.Succeeded || sent[1].Body != "hello" {
				t.Errorf("%s: %v, then %v: %v", name, first.Outcome, second.Err(), sent)
			}
		}
	}
}

func TestARequestThatWasCutShortIsSentWhole(t *testing.T) {
	for name, body := range bodiesInMemory {
		r := onSockets(t, once(policy.Keyed()), transporttest.Refuse(429))
		ctx, _ := policy.Begin(t.Context(), "")
		exchangeWith(r.client, request(ctx, "POST", r.api.URL, "hello"))

		req := requestFrom(ctx, "POST", r.api.URL, body("hello"))
		_, _ = req.Body.Read(make([]byte, 2))
		if got := exchangeWith(r.client, req); got.Outcome != policy.Succeeded || r.api.Arrivals()[1].Body != "hello" {
			t.Errorf("%s: %v", name, got.Err())
		}
	}
}

func TestARequestSentAgainIsNotGivenAStaleBody(t *testing.T) {
	for _, c := range []struct {
		kind, text string
		read       int
	}{{"strings.Reader", "amount=900", 10}, {"bytes.Buffer", "amount=900", 2}, {"strings.Reader", "100", 0}} {
		base := answering(reply(201))
		req := request(t.Context(), "POST", apiURL, "amount=100")
		req.Body = io.NopCloser(bodiesInMemory[c.kind](c.text))
		_, _ = req.Body.Read(make([]byte, c.read))
		got := callThrough(over(base, policy.Unkeyed()), req)
		if got.wantReason(t, policy.ReasonBody); base.sent() != 0 {
			t.Errorf("%v: it was sent", c)
		}
	}
}

func TestALayerCanSendItsRequestAgain(t *testing.T) {
	afterLogin := func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if err != nil || resp.StatusCode != http.StatusUnauthorized {
				return resp, err
			}
			resp.Body.Close()
			return next.RoundTrip(req.Clone(req.Context()))
		})
	}
	for _, option := range []transport.Option{transport.WithCallLayers(afterLogin), transport.WithAttemptLayers(afterLogin)} {
		for _, body := range []io.Reader{strings.NewReader("hello"), io.MultiReader(strings.NewReader("hello"))} {
			plan := transporttest.Plan{Script: []transporttest.Fault{transporttest.Refuse(401)}}
			r := newRig(t, transporttest.Config{Plan: plan}, policy.Unkeyed(), option)
			exchangeWith(r.client, requestFrom(t.Context(), "POST", r.api.URL, body)).want(t, policy.Succeeded, 2)
			if sent := r.api.Arrivals(); len(sent) != 2 || sent[1].Body != "hello" {
				t.Errorf("%T: %v", body, sent)
			}
		}
	}
}
