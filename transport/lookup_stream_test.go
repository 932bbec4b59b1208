package transport_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// slowPart is a part of a body that arrives a second after it is first asked for.
type slowPart struct {
	io.Reader
	arrived bool
}

func (s *slowPart) Read(p []byte) (int, error) {
	if !s.arrived {
		time.Sleep(time.Second)
		s.arrived = true
	}
	return s.Reader.Read(p)
}

func TestALookupFindsNothingAbsentInAStreamThatEndsInAnError(t *testing.T) {
	const message = "\x00\x00\x00\x00\x01a"
	frame := func(flags byte, text string) string { return string([]byte{flags, 0, 0, 0, byte(len(text))}) + text }
	for name, c := range map[string]struct {
		protocol, end, trailer string
		writes                 int
	}{
		"gRPC, unavailable":     {protocol: "grpc", trailer: "14", writes: 1},
		"gRPC, denied":          {protocol: "grpc", trailer: "7", writes: 1},
		"gRPC, no status":       {protocol: "grpc", writes: 1},
		"gRPC-Web, unavailable": {protocol: "grpc-web", end: frame(0x80, "grpc-status: 14\r\n"), writes: 1},
		"Connect, internal":     {protocol: "connect", end: frame(2, `{"error":{"code":"internal"}}`), writes: 1},
		"gRPC, OK":              {protocol: "grpc", trailer: "0", writes: 2},
		"gRPC, not found":       {protocol: "grpc", trailer: "5", writes: 2},
		"Connect, OK":           {protocol: "connect", end: frame(2, `{}`), writes: 2},
	} {
		for _, messages := range []int{0, 1, 3} {
			namedBubble(t, fmt.Sprint(name, ", messages: ", messages), func(t *testing.T) {
				contentType, writes := "application/"+c.protocol+"+proto", 0
				api := baseFunc(func(req *http.Request) (*http.Response, error) {
					if !strings.HasSuffix(req.URL.Path, "/List") {
						if writes++; writes == 1 {
							return reply(http.StatusBadGateway), nil
						}
						return reply(http.StatusOK), nil
					}
					resp := reply(http.StatusOK, "Content-Type", contentType)
					resp.Body = io.NopCloser(io.MultiReader(strings.NewReader(strings.Repeat(message, messages)), &slowPart{Reader: strings.NewReader(c.end)}))
					if c.trailer != "" {
						resp.Trailer = http.Header{"Grpc-Status": {c.trailer}}
					}
					return resp, nil
				})
				var rt http.RoundTripper
				rt = over(api, quickToSettle(false), transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
					list := request(transport.AsRead(ctx), http.MethodPost, apiURL+"/List", message)
					list.Header.Set("Content-Type", contentType)
					resp, err := rt.RoundTrip(list)
					if err != nil {
						return policy.Undecided, nil, err
					}
					_, err = io.ReadAll(resp.Body)
					return policy.NotFound, resp, err // it overlooks the stream's status
				}))

				e := callThrough(rt, request(t.Context(), http.MethodPost, apiURL, "amount=150"))

				if writes != c.writes || (e.Outcome == policy.Unknown) != (c.writes == 1) {
					t.Errorf("%v after %d writes, want %d", e.Outcome, writes, c.writes)
				}
			})
		}
	}
}
