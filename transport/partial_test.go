package transport_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/saferetry/saferetry/policy"
)

func TestARejectedRPCIsUnknownIfEarlierMessagesMayHaveRun(t *testing.T) {
	const message = "\x00\x00\x00\x00\x01a"
	for _, code := range []string{"3", "7", "9", "10", "12", "16"} {
		for name, c := range map[string]struct {
			body    io.Reader
			inDoubt bool
		}{
			"a stream":           {io.MultiReader(strings.NewReader(message + message)), true},
			"a stream in memory": {strings.NewReader(message + message), true},
			"one message":        {strings.NewReader(message), false},
		} {
			synctest.Test(t, func(t *testing.T) {
				req := requestFrom(t.Context(), http.MethodPost, apiURL, c.body)
				req.Header.Set("Content-Type", "application/grpc")
				got := callThrough(over(answering(reply(200, "Grpc-Status", code)), policy.Unkeyed()), req)
				if (got.Outcome == policy.Unknown) != c.inDoubt || got.Outcome == policy.Succeeded || got.Attempts != 1 {
					t.Errorf("%s with the code %s is %v after %d attempts", name, code, got.Outcome, got.Attempts)
				}
			})
		}
	}
}
