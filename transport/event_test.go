package transport_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestTheObserverHearsTheWholeStory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type traceID struct{}
		var story []string
		observe := func(ctx context.Context, e transport.Event) {
			if ctx.Value(traceID{}) != 7 || e.Host != "api.test" || e.Kind != transport.EventBreaker && (e.Key != "k" || e.Method != http.MethodPost) {
				t.Errorf("trace %v, event %+v", ctx.Value(traceID{}), e)
			}
			story = append(story, strings.Join(strings.Fields(fmt.Sprintln(e.Kind, e.Attempt, e.Status, e.Duration, e.Reason, e.To)), " "))
		}
		p := policy.Keyed()
		p.Retry.Backoff, p.Rate.PerSecond = policy.Fixed(100*time.Millisecond), 1
		p.Breaker.Failures, p.Breaker.FailingFor = 2, 1
		ctx, _ := policy.Begin(context.WithValue(t.Context(), traceID{}, 7), "k")
		callThrough(over(answering(reply(502)), p, transport.WithObserver(observe)), request(ctx, "POST", apiURL, "x"))

		if want := []string{
			"attempt 1 502 0s",
			"retry 1 502 100ms",
			"wait 1 0 900ms held back by the rate limit",
			"attempt 2 502 0s",
			"breaker 0 0 0s open",
			"retry 2 502 100ms",
			"refusal 2 0 0s the breaker is open",
			"call 2 502 1.1s the breaker is open",
		}; !slices.Equal(story, want) {
			t.Errorf("heard:\n%s", strings.Join(story, "\n"))
		}
	})
}

func TestTheLogHoldsNoSecretAndNoSuccess(t *testing.T) {
	var log bytes.Buffer
	echoing := baseFunc(func(req *http.Request) (*http.Response, error) {
		if req.Method == http.MethodGet {
			return reply(200), nil
		}
		return nil, fmt.Errorf("no route to %s\nlevel=INFO msg=forged", req.URL)
	})
	rt := over(echoing, briefly(policy.Keyed()), transport.WithObserver(transport.LogTo(slog.New(slog.NewTextHandler(&log, nil)))))
	if timedGet(t.Context(), rt); log.Len() != 0 {
		t.Errorf("a success logged %s", &log)
	}
	req := request(t.Context(), "POST", "http://user:hunter2@api.test/?token=hunter2", "card=hunter2")
	req.Header.Set("Authorization", "Bearer hunter2")
	callThrough(rt, req)
	lines := strings.Split(strings.TrimSpace(log.String()), "\n")
	if strings.Contains(log.String(), "hunter2") || len(lines) != 4 || !strings.Contains(lines[3], `level=ERROR msg="saferetry call"`) {
		t.Errorf("log:\n%s", &log)
	}
}

func TestARedirectedWriteIsHeardOfOnce(t *testing.T) {
	var calls []string
	rt := over(answering(to(307, "/v2"), to(302, "/login"), reply(200)), policy.Unkeyed(), transport.WithObserver(func(_ context.Context, e transport.Event) {
		if e.Kind == transport.EventCall {
			calls = append(calls, fmt.Sprintf("%s %v (%s)", e.Method, e.Outcome, e.Reason))
		}
	}))
	callThrough(rt, request(t.Context(), "POST", apiURL, "x")).wantReason(t, policy.ReasonRedirect)
	if want := []string{"POST permanent (it was redirected)", "POST unknown (it was redirected)", "GET succeeded ()"}; !slices.Equal(calls, want) {
		t.Errorf("heard %q", calls)
	}
}
