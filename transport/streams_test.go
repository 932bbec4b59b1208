package transport_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
)

// quietStream is a Connect server stream, whose headers come with its first message.
func quietStream(ctx context.Context) *http.Request {
	req := request(ctx, "POST", "http://api.test/watch", "x")
	req.Header.Set("Content-Type", "application/connect+proto")
	return req
}

func TestAQuietStreamDoesNotKeepTheBreakerOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		status := 503
		rt := over(baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/watch" {
				<-req.Context().Done()
				return nil, req.Context().Err()
			}
			return reply(status), nil
		}), policy.Unkeyed())
		for callThrough(rt, request(t.Context(), "POST", apiURL, "x")).Reason != policy.ReasonBreaker {
			time.Sleep(10 * time.Millisecond)
		}

		time.Sleep(time.Second)
		status = 200
		go callThrough(rt, quietStream(t.Context()))
		synctest.Wait()
		callThrough(rt, request(t.Context(), "POST", apiURL, "x")).wantReason(t, policy.ReasonBreaker)
		time.Sleep(2 * time.Second)
		callThrough(rt, request(t.Context(), "POST", apiURL, "x")).want(t, policy.Succeeded, 1)
	})
}

func TestAQuietStreamIsNotASlowAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := policy.Unkeyed()
		p.Rate = policy.Rate{PerSecond: 10, Burst: 1}
		rt := over(baseFunc(func(req *http.Request) (*http.Response, error) {
			resp := reply(200)
			if req.URL.Path == "/watch" {
				time.Sleep(time.Hour)
				resp.Body = io.NopCloser(strings.NewReader("\x02\x00\x00\x00\x02{}"))
			}
			return resp, nil
		}), p)
		callThrough(rt, quietStream(t.Context())).want(t, policy.Succeeded, 1)
		for range 3 {
			callThrough(rt, request(t.Context(), "POST", apiURL, "x")).want(t, policy.Succeeded, 1)
		}
	})
}

func TestAClientsStreamIsNotSentAgainToCloseItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := answering(reply(200, "Grpc-Status", "14"))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		req := requestFrom(ctx, "POST", apiURL, &trackedBody{Reader: strings.NewReader("x")})
		req.Header.Set("Content-Type", "application/grpc")
		callThrough(over(base, policy.Inbox()), req).want(t, policy.Unknown, 1)
	})
}
