package transport_test

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
)

func TestAnRPCsMessageIsReadHoweverItTravels(t *testing.T) {
	frame := func(flags byte, text string) string { return string([]byte{flags, 0, 0, 0, byte(len(text))}) + text }
	for _, c := range []struct {
		code, name, message string
		want                policy.Outcome // with a lookup that finds whatever holds the key
	}{
		{"6", "already_exists", "idempotency key was used with a different request", policy.Unknown},
		{"3", "invalid_argument", "this key was already used", policy.Unknown},
		{"9", "failed_precondition", "this request is already being processed", policy.Succeeded},
		{"3", "invalid_argument", "idempotency key is missing", policy.Permanent},
		{"3", "invalid_argument", "the rate is over 100%", policy.Permanent},
	} {
		escaped := url.PathEscape(c.message)
		for way, answer := range map[string]struct {
			protocol, body string
			header         []string
		}{
			"plain":      {protocol: "grpc", header: []string{"Grpc-Status", c.code, "Grpc-Message", c.message}},
			"escaped":    {protocol: "grpc", header: []string{"Grpc-Status", c.code, "Grpc-Message", escaped}},
			"last frame": {protocol: "grpc-web", body: frame(0x80, "grpc-status: "+c.code+"\r\ngrpc-message: "+escaped+"\r\n")},
			"Connect":    {protocol: "connect", body: frame(2, fmt.Sprintf(`{"error":{"code":%q,"message":%q}}`, c.name, c.message))},
		} {
			namedBubble(t, way+", "+c.message, func(t *testing.T) {
				contentType := "application/" + answer.protocol + "+proto"
				api := baseFunc(func(*http.Request) (*http.Response, error) {
					resp := reply(http.StatusOK, append(answer.header, "Content-Type", contentType)...)
					resp.Body = io.NopCloser(strings.NewReader(answer.body))
					return resp, nil
				})
				ctx, _ := policy.Begin(t.Context(), "order-9")
				req := request(ctx, http.MethodPost, apiURL, frame(0, "a"))
				req.Header.Set("Content-Type", contentType)

				callThrough(over(api, once(policy.Keyed()), findingByKey()), req).want(t, c.want, 1)
			})
		}
	}
}
