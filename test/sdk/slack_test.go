package sdk_test

import (
	"net/http"
	"testing"

	"github.com/slack-go/slack"

	"github.com/saferetry/saferetry/policy"
)

func TestSlackPostsAtMostOnce(t *testing.T) {
	posted := applied(`{"ok":true,"channel":"C1","ts":"1.2"}`)
	notOK := func(code string) reply { return failure(200, `{"ok":false,"error":"`+code+`"}`) }
	for name, c := range map[string]struct {
		first             reply
		want              policy.Outcome
		arrivals, applied int
	}{
		"posted":          {posted, policy.Succeeded, 1, 1},
		"no such channel": {notOK("channel_not_found"), policy.Permanent, 1, 0},
		"fatal error":     {notOK("fatal_error").afterApplying(), policy.Unknown, 1, 1},
		"limited, by 200": {notOK("ratelimited"), policy.Succeeded, 2, 1},
		"limited, by 429": {failure(429, "").with("Retry-After", "0"), policy.Succeeded, 2, 1},
		"lost answer":     {posted.thenLost(), policy.Unknown, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			api, rt := newMock(t, c.first, posted), chain(t, policy.Slack())
			ctx, token := t.Context(), "mock"

			chat := slack.New(token, slack.OptionHTTPClient(&http.Client{Transport: rt}))
			slack.OptionAPIURL(api.URL + "/")(chat)

			ctx, op := policy.Begin(ctx, "")
			_, _, err := chat.PostMessageContext(ctx, "C1", slack.MsgOptionText("Shipped", false))
			rep := op.Report(err)

			wantOutcome(t, rep, c.want)
			api.want(t, c.arrivals, c.applied)
			if c.want == policy.Permanent && err.Error() != "channel_not_found" {
				t.Errorf("the caller got %v", err)
			}
		})
	}
}
