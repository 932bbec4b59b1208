package sdk_test

import (
	"net/http"
	"testing"

	"github.com/anthropics/anthropic-sdk-go"
	"github.com/anthropics/anthropic-sdk-go/option"

	"github.com/saferetry/saferetry/policy"
)

func TestAnthropicIsAskedAtMostOnce(t *testing.T) {
	message := applied(`{"type":"message","content":[{"type":"text","text":"Hello"}]}`)
	question := anthropic.MessageNewParams{Model: "mock", MaxTokens: 10, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("Hi"))}}
	for name, c := range map[string]struct {
		first             reply
		want              policy.Outcome
		arrivals, applied int
	}{
		"overloaded":             {failure(529, `{"type":"error","error":{"type":"overloaded_error"}}`), policy.Succeeded, 2, 1},
		"conflict":               {failure(409, "{}"), policy.Succeeded, 2, 1},
		"rate limited":           {failure(429, "{}").with("Retry-After-Ms", "1"), policy.Succeeded, 2, 1},
		"advised against":        {failure(529, "{}").with("X-Should-Retry", "false"), policy.Transient, 1, 0},
		"invalid":                {failure(400, "{}"), policy.Permanent, 1, 0},
		"500, advised for":       {failure(500, "{}").afterApplying().with("X-Should-Retry", "true"), policy.Unknown, 1, 1},
		"lost answer":            {message.thenLost(), policy.Unknown, 1, 1},
		"tokens rounded to zero": {failure(529, "{}").with("Anthropic-Ratelimit-Tokens-Remaining", "0").with("Anthropic-Ratelimit-Tokens-Reset", "2999-01-01T00:00:00Z"), policy.Succeeded, 2, 1},
	} {
		t.Run(name, func(t *testing.T) {
			api, rt := newMock(t, c.first, message), chain(t, policy.Anthropic())
			options := []option.RequestOption{
				option.WithHTTPClient(&http.Client{Transport: rt}),
				option.WithMaxRetries(0),
			}
			client := anthropic.NewClient(append(options, option.WithoutEnvironmentDefaults(), option.WithBaseURL(api.URL), option.WithAPIKey("mock"))...)
			ctx, op := policy.Begin(t.Context(), "")
			_, err := client.Messages.New(ctx, question)
			wantOutcome(t, op.Report(err), c.want)
			api.want(t, c.arrivals, c.applied)
		})
	}
}
